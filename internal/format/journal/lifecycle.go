package journal

import (
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

// Phase is where a shard stands in its life. It only moves forward, and is
// empty while the shard is active.
type Phase string

// The phases after the first.
const (
	Draining Phase = "draining"
	Sealed   Phase = "sealed"
	Archived Phase = "archived"
)

// Reached reports whether a shard in phase p has come as far as other.
func (p Phase) Reached(other Phase) bool {
	order := []Phase{"", Draining, Sealed, Archived}
	return slices.Index(order, p) >= slices.Index(order, other)
}

func (p Phase) String() string {
	if p == "" {
		return "active"
	}
	return string(p)
}

// advance applies a lifecycle record to a shard whose phase is one of from.
func (s *State) advance(name, verb string, signer Key, from []Phase, change func(*ShardState, *History) error) error {
	if err := signer.MustBeAdmin("a change to a shard's lifecycle"); err != nil {
		return err
	}
	return s.update(name, func(shard *ShardState, history *History) error {
		switch {
		case objects.Reserved(name):
			return fault.Refused("the reserved shard %q cannot be %s", name, verb)
		case !slices.Contains(from, shard.Phase):
			return fault.Refused("shard %q is %s, so it cannot be %s", name, shard.Phase, verb)
		}
		return change(shard, history)
	})
}

// Drain lets a shard take only what closes the work under way.
type Drain struct {
	Shard string `json:"shard"`
	Mark
	Reason string `json:"reason,omitempty"`
}

// Type implements [Record].
func (*Drain) Type() string { return "drain" }

func (r *Drain) apply(s *State, entry *objects.Record, signer Key) error {
	return s.advance(r.Shard, "drained", signer, []Phase{""}, func(shard *ShardState, history *History) error {
		shard.Phase = Draining
		claim(shard, history, Claim{Mark: r.Mark, Record: entry.Seq, Type: entry.Type})
		return nil
	})
}

// Seal ends a shard, and is its tombstone manifest. It commits to entries and
// not to stored bytes, so a repack or an erasure leaves it valid.
type Seal struct {
	Shard string `json:"shard"`
	Mark
	First     objects.ID   `json:"first"`
	FirstTime time.Time    `json:"first_timestamp"`
	LastTime  time.Time    `json:"last_timestamp"`
	Root      objects.ID   `json:"root"`
	Blobs     []objects.ID `json:"blobs,omitempty"`
	Reason    string       `json:"reason,omitempty"`
}

// Type implements [Record].
func (*Seal) Type() string { return "seal" }

// Tombstone is a seal and the journal entry that holds it.
type Tombstone struct {
	Seal
	ID   objects.ID
	Time time.Time
}

func (r *Seal) apply(s *State, entry *objects.Record, signer Key) error {
	return s.advance(r.Shard, "sealed", signer, []Phase{"", Draining}, func(shard *ShardState, history *History) error {
		if r.Size == 0 || r.Size < shard.Reached.Size || r.Root.IsZero() || r.First != shard.First {
			return fault.Damaged("a seal must cover the whole shard, from its journaled first entry, and give its root")
		}
		shard.Phase, shard.Final, history.Tombstone = Sealed, r.Size, &Tombstone{*r, entry.ID, entry.Time}
		claim(shard, history, Claim{Mark: r.Mark, Root: r.Root, Record: entry.Seq, Type: entry.Type})
		return nil
	})
}

// Archive says that an archive of a sealed shard was written and read back.
type Archive struct {
	Shard string `json:"shard"`
	File  string `json:"file"`
}

// Type implements [Record].
func (*Archive) Type() string { return "archive" }

func (r *Archive) apply(s *State, _ *objects.Record, signer Key) error {
	return s.advance(r.Shard, "archived", signer, []Phase{Sealed, Archived}, func(shard *ShardState, history *History) error {
		if shard.Phase = Archived; !slices.Contains(history.Archives, r.File) {
			history.Archives = append(history.Archives, r.File)
		}
		return nil
	})
}

// Prune is the intent to remove an archived shard's packs and blobs.
type Prune struct {
	Shard   string     `json:"shard"`
	Cleared *Clearance `json:"cleared,omitempty"`
}

// Type implements [Record].
func (*Prune) Type() string { return "prune" }

func (r *Prune) apply(s *State, entry *objects.Record, signer Key) error {
	return s.advance(r.Shard, "pruned", signer, []Phase{Archived}, func(shard *ShardState, _ *History) error {
		if err := s.permitsWithoutOverride(r.Shard, r.Cleared); err != nil {
			return err
		}
		shard.Pruned = true
		return shard.begin(entry)
	})
}

// Pruning reports whether a prune is pending.
func (shard *ShardState) Pruning() bool { return shard.Pending.Type == new(Prune).Type() }

// Restore says that a pruned shard's data is back, so that losing it shows again.
type Restore struct {
	Shard string `json:"shard"`
}

// Type implements [Record].
func (*Restore) Type() string { return "restore" }

func (r *Restore) apply(s *State, _ *objects.Record, signer Key) error {
	return s.advance(r.Shard, "restored", signer, []Phase{Sealed, Archived}, func(shard *ShardState, _ *History) error {
		if shard.Pending.Type != "" {
			return fault.Damaged("the %s of %q is still pending", shard.Pending.Type, r.Shard)
		}
		shard.Pruned = false
		return nil
	})
}
