package store

import (
	"errors"
	"fmt"
	"io"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// Repair is one thing that was done to mend a shard.
type Repair struct {
	Shard  string `json:"shard_id"`
	Action string `json:"action"`
	Detail string `json:"detail"`
}

func (t *tail) repaired(action, format string, args ...any) {
	r := Repair{t.shard, action, fmt.Sprintf(format, args...)}
	t.repairs = append(t.repairs, r)
	if action != "rebuilt_ref" {
		t.s.notify("shard %s: %s", r.Shard, r.Detail)
	}
}

// recover rolls whole commits past the pin forward, and sets a torn rest aside.
func (t *tail) recover(state *journal.State, c *check) error {
	ahead := t.at.Size - c.pin.Size
	if ahead > 0 {
		if err := t.syncAgain(c.open.unpinned); err != nil {
			return err
		}
	}
	if c.torn != nil {
		if err := t.setAside(state, c.torn); err != nil {
			return err
		}
	}
	if t.at.Size == 0 || ahead == 0 && c.ref == t.at.Tip {
		return nil
	}
	if !t.journaled {
		key, err := t.s.signer(state, t.shard)
		if err != nil {
			return err
		}
		first, err := t.s.idAt(t.shard, 0)
		if err == nil {
			err = t.journalCreation(key, first)
		}
		if err != nil {
			return err
		}
	}
	if ahead > 0 {
		t.repaired("rolled_forward", "moved the pin over %s, left whole by a crash", describe(seqRange{c.pin.Size, c.pin.Size + ahead}))
	} else if c.torn == nil {
		t.repaired("rebuilt_ref", "rebuilt the ref from the pin")
	}
	return t.publish(pin.Recover)
}

// syncAgain writes the unpinned blocks over themselves first. After a failed
// fsync the kernel may hold pages as clean that never reached the disk.
func (t *tail) syncAgain(from int64) error {
	if from >= 0 {
		buffer := make([]byte, min(t.packSize-from, 1<<20))
		for ; from < t.packSize; from += int64(len(buffer)) {
			buffer = buffer[:min(t.packSize-from, int64(len(buffer)))]
			if _, err := t.pack.ReadAt(buffer, from); err != nil {
				return err
			}
			if err := disk.WriteAt(t.pack, buffer, from); err != nil {
				return err
			}
		}
		if err := disk.Sync(t.pack); err != nil {
			return err
		}
	}
	return disk.SyncDir(t.s.fs, packDir(t.shard))
}

func (t *tail) setAside(state *journal.State, torn *piece) error {
	key, err := t.s.signer(state, t.shard)
	if err != nil {
		return err
	}
	// The journal's size tells apart two tears at one place, and lets a repeat overwrite.
	record := &journal.Recovery{Shard: t.shard, Size: t.at.Size, Bytes: torn.size,
		File: path.Join(quarantineDir, t.shard, fmt.Sprintf("torn-%d-%d", t.at.Size, state.At.Size))}
	if err := t.s.quarantine(record.File, io.NewSectionReader(t.pack, torn.offset, torn.size)); err != nil {
		return err
	}
	if t.shard != journal.Shard {
		if _, err := t.s.recordOne(key, record); err != nil {
			return err
		}
	}
	t.packSize = torn.offset
	if err := t.pack.Truncate(t.packSize); err != nil {
		return err
	}
	if err := disk.Sync(t.pack); err != nil {
		return err
	}
	if t.shard == journal.Shard { // it can take the record only once the tear is gone
		if _, err := t.record(state, key, record); err != nil {
			return err
		}
	}
	t.repaired("set_aside", "moved %d bytes of an unfinished write to %s", torn.size, record.File)
	return nil
}

func (s *Files) quarantine(name string, data io.Reader) error {
	if err := disk.MakeDir(s.FS, path.Dir(name)); err != nil {
		return err
	}
	return disk.Replace(s.FS, name, func(w io.Writer) error {
		_, err := io.Copy(w, data)
		return err
	})
}

func (t *tail) journalCreation(key *keys.Private, first objects.ID) error {
	_, err := t.s.recordOne(key, &journal.Creation{Shard: t.shard, First: first})
	t.journaled = err == nil
	return err
}

// finishIntent does the work of a shard's pending record and returns the state
// after it. It moves data, so it takes the journal's word and not the snapshot's.
func (s *Store) finishIntent(shard string) (*journal.State, error) {
	state, err := s.writersJournal(s.fullJournal)
	if err != nil {
		return nil, err
	}
	intent := state.Shard(shard).Pending
	if intent.Type == "" {
		return state, nil
	}
	key, err := s.signer(state, shard)
	if err != nil {
		return nil, err
	}
	record, err := s.journalRecord(intent.Seq)
	if err != nil {
		return nil, err
	}
	switch r := record.(type) {
	case *journal.Truncation:
		// The tip keeps names apart when a truncation of the journal lets a seq come again.
		label := fmt.Sprintf("cut-%d-%s", intent.Seq, r.Old.Tip.Short())
		if err = s.keepOneHistory(state, shard, r.New, label, s.MaybeErased(state, shard)); err == nil {
			err = s.cut(r, label)
		}
	case *journal.Erasure:
		var left error
		if id, err := s.idAt(journal.Shard, intent.Seq); err == nil {
			s.rememberErasure(state, r, id)
		}
		if left, err = s.destroy(state, r, nil); left != nil {
			s.notify("shard %s: %v", shard, left)
		}
	case *journal.Prune:
		err = s.prune(state, shard)
	default:
		err = fault.Unsupported("this version of dsm cannot finish a pending %s", intent.Type)
	}
	if err != nil {
		return nil, fmt.Errorf("finishing the %s of shard %q: %w", intent.Type, shard, err)
	}
	if _, err := s.recordOne(key, &journal.Done{Shard: shard, Intent: intent.Seq}); err != nil {
		return nil, err
	}
	return s.soundJournal()
}

func (s *View) journalRecord(seq uint64) (journal.Record, error) {
	for entry, err := range s.Log(journal.Shard, Query{From: seq, To: seq + 1}) {
		if err != nil {
			return nil, err
		}
		return journal.Decode(entry)
	}
	return nil, errors.New("the journal changed while it was being read")
}
