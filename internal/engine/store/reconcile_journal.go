package store

import (
	"os"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// reconcileJournal holds the journal to the mark only if it was named, since being
// behind that does not keep another shard from being mended.
func (s *Store) reconcileJournal(leave Truncation, named bool) (repairs []Repair, err error) {
	err = s.locked(exclusive, "", func() error {
		if repairs, err = s.mendBeforeCheck(journal.Shard); err != nil {
			return err
		}
		r, err := s.replaySteadily()
		if err != nil {
			return err
		}
		c := r.check
		if named {
			if err := s.holdToMark(c, r.State, s.recollect(journal.Shard).tips[journal.Shard]); err != nil {
				return err
			}
		}
		switch {
		case c.result.Status == verdict.OK:
			t, err := s.loadTail(r.State, journal.Shard)
			if err != nil {
				return err
			}
			t.close()
			repairs = append(repairs, t.repairs...)
		case c.result.Status == verdict.Unsupported || c.clean == 0:
			return r.err()
		case !leave.Allow:
			return refuseLoss(c, c.clean)
		default:
			repair, err := s.truncateJournal(c, leave.Reason)
			if err != nil {
				return err
			}
			repairs = append(repairs, repair)
		}
		return s.rebuildSnapshot()
	})
	return repairs, err
}

// truncateJournal cannot journal its intent first. It leaves the pin as it is
// until the record is durable, so that after a crash the journal still fails.
func (s *Store) truncateJournal(c *check, reason string) (Repair, error) {
	kept, err := s.replay(journal.NewState(), c.clean)
	if err != nil {
		return Repair{}, err
	}
	admin, err := s.admin(kept.State, "truncation")
	if err != nil {
		return Repair{}, err
	}
	r, err := s.truncationOf(c, journal.Mark{}, c.clean, reason)
	if err != nil {
		return Repair{}, err
	}
	if err := s.cutPacks(journal.Shard, r.New.Size, s.cutLabel()); err != nil {
		return Repair{}, err
	}
	t := &tail{s: s, shard: journal.Shard, identity: kept.Identity.ID, at: r.New}
	t.cuts, t.loaded = kept.Shard(journal.Shard).Truncations+1, r.New
	defer t.close()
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
	if err := s.resetPin(r.Shard, r.New, pin.Truncate, r.Reason); err != nil {
		return Repair{}, err
	}
	if err := t.openPin(); err != nil {
		return Repair{}, err
	}
	t.at = journal.Mark{Size: r.New.Size + uint64(len(records)), Tip: id}
	return repairOf(r, c), t.publish(pin.Append)
}

// appendUnpinned makes records durable at the end of the open pack, whatever the
// pin says, and returns the ID of the last.
func (t *tail) appendUnpinned(key *keys.Private, records []journal.Record) (objects.ID, error) {
	drafts, err := recordDrafts(records)
	if err != nil {
		return objects.ID{}, err
	}
	if err := t.openPack(os.O_RDWR | os.O_CREATE); err != nil {
		return objects.ID{}, err
	}
	t.packSize = t.packStamp.Size()
	c := t.encode(key, drafts)
	if err := t.write(c); err != nil {
		return objects.ID{}, err
	}
	return c.ids[len(c.ids)-1], disk.SyncDir(t.s.fs, packDir(t.shard))
}

// rebuildSnapshot replaces the snapshot by what a whole replay gives.
func (s *View) rebuildSnapshot() error {
	if err := disk.Remove(s.FS, snapshotFile); err != nil {
		return err
	}
	r, err := s.replaySteadily()
	if err != nil {
		return err
	}
	s.journal.mu.Lock()
	s.journal.quick = r
	s.journal.mu.Unlock()
	s.saveSnapshot()
	return nil
}
