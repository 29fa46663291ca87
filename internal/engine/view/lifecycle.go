package view

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
)

// PrunedAway reports whether a shard stands on its tombstone alone. The pack with
// its first entry decides, so a restore puts that one in place last.
func (v *View) PrunedAway(known journal.ShardState) (bool, error) {
	if known.Pruned && v.MirrorFS != nil {
		kept, err := keptShard(v.Files, known.Name)
		return err == nil && !kept, err
	}
	if !known.Pruned || known.Pruning() {
		return known.Pruned, nil
	}
	// A web server may hide that this is a mirror, and a part then counts for nothing.
	if !v.keepsParts() && !v.IsHome() {
		if part, err := PinnedPart(v.Files, known); err != nil || part > 0 {
			return err == nil, err
		}
	}
	started, err := v.Files.HasFirstPack(known.Name)
	return err == nil && !started, err
}

// keptShard reports whether a mirror has declined a shard's prune, and so must still
// hold what it had. The first release made no list, so any pack says so too.
func keptShard(files *chain.Files, shard string) (bool, error) {
	l, err := files.ListPacks(shard)
	if err != nil || len(l.Closed) > 0 {
		return err == nil, err
	}
	settings, err := ReadMirror(files.FS)
	return slices.Contains(settings.KeptShards, shard), err
}

// isPruned is for a reader that misses something: a prune may have overtaken it.
// If that cannot be told, the reader's own finding stands.
func (v *View) isPruned(shard string) bool {
	r, err := v.provenJournal()
	if err != nil {
		return false
	}
	gone, _ := v.PrunedAway(r.Shard(shard))
	return gone
}

// prunedShard is the cause of the error for a shard of which only the tombstone is left.
type prunedShard string

func (p prunedShard) Error() string {
	return fmt.Sprintf("shard %q was pruned: only its tombstone is here", string(p))
}

// PrunedError is the error for a shard of which only the tombstone is here.
func PrunedError(shard string) error {
	return fault.NotFound("%w", prunedShard(shard)).
		WithHint("find its archive with: dsm sealed, and bring it back with: dsm restore ARCHIVE")
}

// A copy that was behind when its origin pruned a shard keeps the part that it has.
// Signatures and the journal's earlier claims vouch for those entries, but no link
// leads from them to the seal. So only that copy reads them, and it passes none on.

// PartAction ends the pin of a part, where a reader by any transport sees it.
const PartAction = "part"

// PinnedPart returns the size of the part that a shard's pin declares, or 0.
func PinnedPart(files *chain.Files, known journal.ShardState) (uint64, error) {
	if !known.Pruned {
		return 0, nil
	}
	line, err := pin.Last(files.FS, known.Name)
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) { // for the check to report
		return 0, nil
	} else if err != nil || line.Action != PartAction || line.Size >= known.Final {
		return 0, err
	}
	return line.Size, nil
}

// keepsParts is true of a mirror and of a transfer's stage. A home is held to the seal.
func (v *View) keepsParts() bool { return v.MirrorFS != nil || v.Earlier != nil }

// keptPart is [Store.PinnedPart] where such a part is read.
func (v *View) keptPart(known journal.ShardState) (uint64, error) {
	if !v.keepsParts() {
		return 0, nil
	}
	return PinnedPart(v.Files, known)
}

// SessionShard is where recorders write unless they are told otherwise. Once it is
// closed they go on in "sessions-2", then "sessions-3", and so on.
const SessionShard = "sessions"

// Stage is one shard of a [View.Succession].
type Stage struct {
	Shard string
	// Closed means draining or sealed.
	Closed, Draining, Pruned bool
	// Size is how many entries a closed shard has at least.
	Size uint64
}

// Succession returns the shards that a name stands for, oldest first. New entries
// go to the last. Only [SessionShard] has successors, so any other name stands for
// itself, closed or not.
func (v *View) Succession(shard string) ([]Stage, error) {
	r, err := v.QuickJournal()
	if err != nil {
		return nil, err
	}
	return v.SuccessionIn(r.State, shard)
}

// SuccessionIn is [View.Succession] under a given state.
func (v *View) SuccessionIn(state *journal.State, shard string) (stages []Stage, err error) {
	for name := shard; ; name = Successor(len(stages)) {
		known := state.Shard(name)
		stage := Stage{Shard: name, Closed: known.Phase != "", Draining: known.Phase == journal.Draining, Size: known.Reached.Size}
		if stage.Pruned, err = v.PrunedAway(known); err != nil {
			return nil, err
		}
		if stages = append(stages, stage); !stage.Closed || shard != SessionShard {
			return stages, nil
		}
	}
}

// CompareShards orders shards by name, but the successors by number: a result in
// "sessions-10" may answer an intent in "sessions-9".
func CompareShards(a, b string) int {
	key := func(name string) string {
		if n, ok := strings.CutPrefix(name, SessionShard+"-"); ok && n != "" && strings.Trim(n, "0123456789") == "" {
			return fmt.Sprintf("%s-%020s", SessionShard, n)
		}
		return name
	}
	return cmp.Or(cmp.Compare(key(a), key(b)), cmp.Compare(a, b))
}

// Successor returns the name of the shard that follows so many closed ones.
func Successor(closed int) string { return SessionShard + "-" + strconv.Itoa(closed+1) }
