package journal

import (
	"cmp"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Creation names a new shard's first entry, so that removing the shard shows.
type Creation struct {
	Shard string     `json:"shard"`
	First objects.ID `json:"first"`
}

// Type implements [Record].
func (*Creation) Type() string { return "shard_create" }

func (r *Creation) apply(s *State, entry *objects.Record, signer Key) error {
	if err := signer.mustCover(r.Shard); err != nil {
		return err
	}
	return s.update(r.Shard, func(shard *ShardState, history *History) error {
		if r.Shard == Shard || !shard.First.IsZero() || r.First.IsZero() {
			return fault.Damaged("the shard %q cannot be created again", r.Shard)
		}
		shard.First = r.First
		claim(shard, history, Claim{Mark: Mark{1, r.First}, Record: entry.Seq, Type: entry.Type})
		return nil
	})
}

// Recovery says that the bytes of an unfinished write were set aside.
type Recovery struct {
	Shard string `json:"shard"`
	// Size is the number of entries before the torn bytes.
	Size  uint64 `json:"size"`
	Bytes int64  `json:"bytes"`
	File  string `json:"file"`
}

// Type implements [Record].
func (*Recovery) Type() string { return "recovery" }

func (r *Recovery) apply(s *State, _ *objects.Record, signer Key) error {
	// Any writer may tear the journal, and so may recover it.
	if err := signer.mustCover(r.Shard); err != nil && r.Shard != Shard {
		return err
	}
	return s.update(r.Shard, func(_ *ShardState, history *History) error {
		history.Recoveries = append(history.Recoveries, *r)
		return nil
	})
}

// Truncation is the intent to cut a shard. It vouches for what remains and
// supersedes whatever was said of the rest. The journal's own is recorded after
// the cut, and so is never pending.
type Truncation struct {
	Shard   string     `json:"shard"`
	Old     Mark       `json:"old"`
	New     Mark       `json:"new"`
	Reason  string     `json:"reason"`
	Cleared *Clearance `json:"cleared,omitempty"`
}

// Type implements [Record].
func (*Truncation) Type() string { return "truncate" }

func (r *Truncation) apply(s *State, entry *objects.Record, signer Key) error {
	if err := cmp.Or(signer.MustBeAdmin("truncation"), s.permitsWithoutOverride(r.Shard, r.Cleared)); err != nil {
		return err
	}
	return s.update(r.Shard, func(shard *ShardState, history *History) error {
		if r.Reason == "" || (r.New.Size == 0) != r.New.Tip.IsZero() {
			return fault.Damaged("a truncation must give its reason and what it leaves")
		}
		if r.Shard != Shard {
			if err := shard.begin(entry); err != nil {
				return err
			}
		}
		shard.cutTo(r.New)
		erased := history.cutTo(r.New.Size)
		claim(shard, history, Claim{Mark: r.New, Vouches: true, Record: entry.Seq, Type: entry.Type})
		history.Cuts = append(history.Cuts, Cut{
			verdict.Cut{OldSize: r.Old.Size, NewSize: r.New.Size, Reason: r.Reason, Time: entry.Time, Pending: r.Shard != Shard}, r.New, erased, entry.Seq,
		})
		return nil
	})
}

func (shard *ShardState) begin(entry *objects.Record) error {
	if shard.Pending.Type != "" {
		return fault.Damaged("the %s of journal entry %d is still pending on %q", shard.Pending.Type, shard.Pending.Seq, shard.Name)
	}
	shard.Pending = Intent{entry.Seq, entry.Type}
	return nil
}

// Cutting reports whether a truncation is pending, in which case the shard ends
// at Vouched whatever its files still hold.
func (shard *ShardState) Cutting() bool { return shard.Pending.Type == new(Truncation).Type() }

func (shard *ShardState) cutTo(left Mark) {
	shard.Truncations++
	shard.ErasedBelow = min(shard.ErasedBelow, left.Size)
	shard.Reached, shard.Vouched, shard.Anchored = left, left, min(shard.Anchored, left.Size)
	if shard.Final = min(shard.Final, left.Size); left.Size == 0 {
		shard.First = objects.ID{}
	}
	for key, size := range shard.Cutoffs {
		shard.Cutoffs[key] = min(size, left.Size)
	}
}

// Erasure is the intent to destroy bodies. Mark is the prefix that holds them.
type Erasure struct {
	Shard string `json:"shard"`
	Mark
	Entries []verdict.Range `json:"entries"`
	Reason  string          `json:"reason"`
	Cleared *Clearance      `json:"cleared,omitempty"`
}

// Type implements [Record].
func (*Erasure) Type() string { return "erase" }

func (r *Erasure) apply(s *State, entry *objects.Record, signer Key) error {
	if err := cmp.Or(signer.MustBeAdmin("erasure"), s.Permits(r.Shard, r.Cleared)); err != nil {
		return err
	}
	if objects.Reserved(r.Shard) {
		return fault.Refused("nothing can be erased from the reserved shard %q", r.Shard)
	}
	return s.update(r.Shard, func(shard *ShardState, history *History) error {
		if r.Reason == "" || slices.ContainsFunc(r.Entries, func(e verdict.Range) bool { return e.First > e.Last || e.Last >= r.Size }) {
			return fault.Damaged("an erasure must give its reason and name entries that exist")
		}
		if err := shard.begin(entry); err != nil {
			return err
		}
		for _, e := range r.Entries {
			shard.ErasedBelow = max(shard.ErasedBelow, e.Last+1)
		}
		history.Erased = seqs.Union(history.Erased, r.Entries)
		claim(shard, history, Claim{Mark: r.Mark, Record: entry.Seq, Type: entry.Type})
		return nil
	})
}

// Done closes an intent. Finishing one is recovery, so a writer may.
type Done struct {
	Shard  string `json:"shard"`
	Intent uint64 `json:"intent"`
}

// Type implements [Record].
func (*Done) Type() string { return "done" }

func (r *Done) apply(s *State, _ *objects.Record, signer Key) error {
	if err := signer.mustCover(r.Shard); err != nil {
		return err
	}
	return s.update(r.Shard, func(shard *ShardState, history *History) error {
		if shard.Pending.Type == "" || shard.Pending.Seq != r.Intent {
			return fault.Damaged("journal entry %d is not pending on %q", r.Intent, r.Shard)
		}
		if last := len(history.Cuts) - 1; last >= 0 {
			history.Cuts[last].Pending = false
		}
		shard.Pending = Intent{}
		return nil
	})
}

// Head is a shard's size, tip and RFC 6962 root at a checkpoint.
type Head struct {
	Shard string `json:"shard"`
	Mark
	Root objects.ID `json:"root"`
}

// Type implements [Record].
func (*Head) Type() string { return "head" }

func (r *Head) apply(s *State, entry *objects.Record, signer Key) error {
	if err := signer.MustBeAdmin("a checkpoint"); !signer.Checkpoints() {
		return err
	}
	return s.update(r.Shard, func(shard *ShardState, history *History) error {
		if r.Shard == Shard || r.Size == 0 || r.Root.IsZero() || r.Size < shard.Anchored {
			return fault.Damaged("a head must have a root, and cannot be lower than the last")
		}
		shard.Anchored = r.Size
		history.Heads, history.HeadAt, history.HeadSize = history.Heads+1, entry.Seq, r.Size
		claim(shard, history, Claim{Mark: r.Mark, Root: r.Root, Record: entry.Seq, Type: entry.Type})
		return nil
	})
}
