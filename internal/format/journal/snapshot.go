package journal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/format/merkle"
)

// snapshotVersion changes whenever State, ShardState or History gains a field.
const snapshotVersion = "dsm journal state 4"

// maxHistory bounds a shard's history in a snapshot, which every writer reads.
const maxHistory = 256 << 10

// Snapshot returns the state in a form from which a replay can go on: a checksum
// line, a line for the keys, the hashes of the tree, and a line for each shard.
func (s *State) Snapshot() ([]byte, error) {
	head, all := *s, slices.Collect(s.shards.unchanged())
	for _, n := range s.shards.changed.appendTo(nil) {
		state, err := json.Marshal(n.state)
		if err != nil {
			return nil, err
		}
		history, err := json.Marshal(n.history.abridged())
		if err != nil {
			return nil, err
		}
		if len(history) > maxHistory {
			head.Forgetful, history = true, nil
		}
		all = append(all, line{name: n.state.Name, whole: fmt.Appendf(nil, "%s %s\t%s\n", n.state.Name, state, history)})
	}
	for i := range all {
		all[i].name = strings.ToLower(all[i].name)
	}
	slices.SortFunc(all, func(a, b line) int { return strings.Compare(a.name, b.name) })
	first, err := json.Marshal(head)
	if err != nil {
		return nil, err
	}
	room := snapshotHeader(nil)
	parts := [][]byte{room, []byte("\n"), first, []byte("\n"), s.tree.Encode()}
	for _, l := range all {
		parts = append(parts, l.whole)
	}
	text := slices.Concat(parts...)
	copy(text, snapshotHeader(text[len(room)+1:]))
	return text, nil
}

func snapshotHeader(text []byte) []byte {
	return fmt.Appendf(nil, "%s %08x", snapshotVersion, crc32.ChecksumIEEE(text))
}

// ParseSnapshot returns the state in a snapshot, or nil if it is damaged or of
// another version. Nothing signs a snapshot, so it must not decide a verdict.
func ParseSnapshot(snapshot []byte) *State {
	header, text, _ := bytes.Cut(snapshot, []byte("\n"))
	first, rest, _ := bytes.Cut(text, []byte("\n"))
	s := &State{owner: new(owner)}
	if !bytes.Equal(header, snapshotHeader(text)) || json.Unmarshal(first, s) != nil || s.At.Size == 0 {
		return nil
	}
	var ok bool
	if s.tree, rest, ok = merkle.DecodeTiled(s.At.Size, rest); !ok {
		return nil
	}
	s.shards.stored = &lines{text: rest}
	return s
}

// Confirms reports whether a snapshot says what this state does. It may say less of
// the shards' histories, if it admits that.
func (s *State) Confirms(claimed *State) (bool, error) {
	if claimed.Forgetful {
		s, claimed = s.withoutHistory(), claimed.withoutHistory()
	}
	ours, err := s.Snapshot()
	if err != nil {
		return false, err
	}
	theirs, err := claimed.Snapshot()
	return bytes.Equal(ours, theirs) && claimed.isOrdered(), err
}

func (s *State) withoutHistory() *State {
	bare := s.Clone()
	bare.Forgetful, bare.shards = true, table{}
	for _, name := range s.names() {
		folded := strings.ToLower(name)
		bare.shards.put(node{folded: folded, state: s.shards.state(folded)})
	}
	return bare
}

// isOrdered is false if a stored line stands where a search would miss it.
func (s *State) isOrdered() bool {
	return slices.IsSortedFunc(slices.Collect(s.shards.unchanged()), func(a, b line) int {
		return strings.Compare(strings.ToLower(a.name), strings.ToLower(b.name))
	})
}
