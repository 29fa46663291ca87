package journal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
)

// snapshotVersion changes whenever State or ShardState gains a field.
const snapshotVersion = "dsm journal state 3"

// Snapshot returns the state as text, so that a writer need not replay the
// journal: a checksum line, a line for the keys, and a line for each shard.
func (s *State) Snapshot() ([]byte, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(s.shards)) {
		encoded := s.shards[name].encoded
		if encoded == nil {
			if encoded, err = json.Marshal(s.shards[name].state); err != nil {
				return nil, err
			}
		}
		text = fmt.Appendf(text, "\n%s %s", name, encoded)
	}
	return slices.Concat(snapshotHeader(text), []byte("\n"), text), nil
}

func snapshotHeader(text []byte) []byte {
	return fmt.Appendf(nil, "%s %08x", snapshotVersion, crc32.ChecksumIEEE(text))
}

// ParseSnapshot returns the state in a snapshot, or nil if it is damaged or of
// another version. Nothing signs a snapshot, so it must not decide a verdict.
func ParseSnapshot(snapshot []byte) *State {
	header, text, _ := bytes.Cut(snapshot, []byte("\n"))
	first, rest, _ := bytes.Cut(text, []byte("\n"))
	s := &State{shards: make(map[string]slot, bytes.Count(rest, []byte("\n"))+1)}
	if !bytes.Equal(header, snapshotHeader(text)) || json.Unmarshal(first, s) != nil || s.At.Size == 0 {
		return nil
	}
	for line := range bytes.Lines(rest) {
		name, encoded, _ := bytes.Cut(bytes.TrimSuffix(line, []byte("\n")), []byte(" "))
		s.shards[string(name)] = slot{encoded: encoded}
	}
	return s
}
