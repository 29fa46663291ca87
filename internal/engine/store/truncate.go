package store

import (
	"fmt"
	"os"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

const maxReason = 1024

// CheckReason refuses a reason that the journal should not keep.
func CheckReason(reason string) error {
	if len(reason) > maxReason || !utf8.ValidString(reason) {
		return fault.Invalid("a reason must be UTF-8 text within the limit of %d bytes", maxReason)
	}
	return nil
}

// Undoes warns of what goes with the entries that are cut from a shard.
func Undoes(shard string) string {
	if shard != journal.Shard {
		return ""
	}
	return "; cutting a revocation, rotation, seal, hold or another user's erasure undoes it, so check dsm key list and repeat what is missing"
}

// truncationOf returns the record for cutting a checked shard to a size.
func (s *Store) truncationOf(c *chain.Check, reached journal.Mark, size uint64, reason string) (r *journal.Truncation, err error) {
	r = &journal.Truncation{Shard: c.Shard, Old: journal.Mark{Size: c.Pin.Size, Tip: c.Pin.Tip}, New: journal.Mark{Size: size}, Reason: reason}
	for _, mark := range []journal.Mark{reached, {Size: c.Next, Tip: c.Result.Tip}} {
		if mark.Size > r.Old.Size {
			r.Old = mark
		}
	}
	// After a fork nothing need be cut, and the record is of the tip that was lost.
	if c.Lost.Size > r.Old.Size || c.Lost.Size > 0 && r.Old.Size == size {
		r.Old = journal.Mark{Size: c.Lost.Size, Tip: c.Lost.ID}
	}
	if size > 0 {
		r.New.Tip, err = s.files.IDAt(c.Shard, size-1)
	}
	return r, err
}

func repairOf(r *journal.Truncation, c *chain.Check) Repair {
	if c.Lost.Size > 0 && r.New.Size == c.Next {
		return Repair{r.Shard, "truncated", fmt.Sprintf("put on record that what ended with entry %d is lost; the %d entries that are here stay%s",
			c.Lost.Size-1, r.New.Size, Undoes(r.Shard))}
	}
	return Repair{r.Shard, "truncated", fmt.Sprintf("cut from %d entries to %d, on the record; what was cut is under %s/%s%s",
		r.Old.Size, r.New.Size, chain.QuarantineDir, r.Shard, Undoes(r.Shard))}
}

// Truncate journals the intent and then carries it out.
func (s *Store) Truncate(state *journal.State, c *chain.Check, size uint64, reason string) (Repair, error) {
	admin, err := s.Admin(state, "truncation")
	if err != nil {
		return Repair{}, err
	}
	known := state.Shard(c.Shard)
	r, err := s.truncationOf(c, known.Reached, size, reason)
	if err != nil {
		return Repair{}, err
	}
	// What the record vouches for must be durable first.
	if size > c.Pin.Size && c.Open.Unpinned >= 0 {
		if err := s.SyncOpenPack(c); err != nil {
			return Repair{}, err
		}
	}
	return repairOf(r, c), s.RecordTruncation(state, admin, r, func() (objects.ID, error) { return s.files.IDAt(c.Shard, 0) })
}

// RecordTruncation journals a truncation and carries it out. firstID is asked if the shard's creation is not on record.
func (s *Store) RecordTruncation(state *journal.State, admin *keys.Private, r *journal.Truncation, firstID func() (objects.ID, error)) error {
	records := []journal.Record{r}
	_, err := s.Record(admin, func(state *journal.State) (_ []journal.Record, err error) {
		if r.Cleared, err = Clear(s.reader.View, state, r.Shard, r.New.Size); err != nil {
			return nil, err
		}
		if r.New.Size == 0 || !state.Shard(r.Shard).First.IsZero() {
			return records, nil
		}
		// The creation comes second, so that a crash cannot adopt a shard silently.
		first, err := firstID()
		return append(records, &journal.Creation{Shard: r.Shard, First: first}), err
	})
	if err == nil {
		s.lowerMark(state, r)
		_, err = s.FinishIntent(r.Shard)
	}
	return err
}

// SyncOpenPack makes durable what a check has seen past the pin.
func (s *Store) SyncOpenPack(c *chain.Check) error {
	t := &Tail{s: s, Shard: c.Shard, PackSize: c.Open.End}
	defer t.Close()
	if err := t.openPack(os.O_RDWR); err != nil {
		return err
	}
	return t.syncAgain(c.Open.Unpinned)
}

// TruncateJournal cannot journal its intent first. It leaves the pin as it is
// until the record is durable, so that after a crash the journal still fails.
func (s *Store) TruncateJournal(c *chain.Check, reason string) (Repair, error) {
	kept, err := s.reader.Replay(journal.NewState(), c.Clean)
	if err != nil {
		return Repair{}, err
	}
	admin, err := s.Admin(kept.State, "truncation")
	if err != nil {
		return Repair{}, err
	}
	r, err := s.truncationOf(c, journal.Mark{}, c.Clean, reason)
	if err != nil {
		return Repair{}, err
	}
	if err := s.files.CutPacks(journal.Shard, r.New.Size, s.files.CutLabel()); err != nil {
		return Repair{}, err
	}
	t := &Tail{s: s, Shard: journal.Shard, identity: kept.Identity.ID, At: r.New}
	t.cuts, t.loaded = kept.Shard(journal.Shard).Truncations+1, r.New
	defer t.Close()
	// An intent whose end was cut off must not be carried out again, on entries that came since.
	records := []journal.Record{r}
	for _, name := range kept.Shards() {
		if pending := kept.Shard(name).Pending; pending.Type != "" {
			records = append(records, &journal.Done{Shard: name, Intent: pending.Seq})
		}
	}
	id, err := t.appendUnpinned(admin, records)
	if err != nil {
		return Repair{}, err
	}
	s.lowerMark(kept.State, r)
	if err := s.files.ResetPin(r.Shard, r.New, pin.Truncate, r.Reason); err != nil {
		return Repair{}, err
	}
	if err := t.openPin(); err != nil {
		return Repair{}, err
	}
	t.At = journal.Mark{Size: r.New.Size + uint64(len(records)), Tip: id}
	return repairOf(r, c), t.publish(pin.Append)
}

// appendUnpinned makes records durable at the end of the open pack, whatever the
// pin says, and returns the ID of the last.
func (t *Tail) appendUnpinned(key *keys.Private, records []journal.Record) (objects.ID, error) {
	drafts, err := recordDrafts(records)
	if err != nil {
		return objects.ID{}, err
	}
	if err := t.openPack(os.O_RDWR | os.O_CREATE); err != nil {
		return objects.ID{}, err
	}
	t.PackSize = t.packStamp.Size()
	c := t.s.encode(t.footing(key), drafts)
	t.run = c.to.run
	if err := t.write(c, func() {}); err != nil {
		return objects.ID{}, err
	}
	return c.ids[len(c.ids)-1], disk.SyncDir(t.s.fs, chain.PackDir(t.Shard))
}
