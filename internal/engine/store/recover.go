package store

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/internal/format/seqs"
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

func (t *Tail) repaired(action, format string, args ...any) {
	r := Repair{t.Shard, action, fmt.Sprintf(format, args...)}
	t.Repairs = append(t.Repairs, r)
	if action != "rebuilt_ref" {
		t.s.Notify("shard %s: %s", r.Shard, r.Detail)
	}
}

// recover rolls whole commits past the pin forward, and sets a torn rest aside.
func (t *Tail) recover(state *journal.State, c *chain.Check) error {
	ahead := t.At.Size - c.Pin.Size
	if ahead > 0 {
		if err := t.syncAgain(c.Open.Unpinned); err != nil {
			return err
		}
	}
	if c.Torn != nil {
		if err := t.setAside(state, c.Torn); err != nil {
			return err
		}
	}
	if t.At.Size == 0 || ahead == 0 && c.Ref == t.At.Tip {
		return nil
	}
	if !t.journaled {
		key, err := t.s.signer(state, t.Shard)
		if err != nil {
			return err
		}
		first, err := t.s.files.IDAt(t.Shard, 0)
		if err == nil {
			err = t.journalCreation(key, first)
		}
		if err != nil {
			return err
		}
	}
	if ahead > 0 {
		t.repaired("rolled_forward", "moved the pin over %s, left whole by a crash", seqs.Describe(seqs.Span{From: c.Pin.Size, To: c.Pin.Size + ahead}))
	} else if c.Torn == nil {
		t.repaired("rebuilt_ref", "rebuilt the ref from the pin")
	}
	return t.publish(pin.Recover)
}

// syncAgain writes the unpinned blocks over themselves first. After a failed
// fsync the kernel may hold pages as clean that never reached the disk.
func (t *Tail) syncAgain(from int64) error {
	if from >= 0 {
		buffer := make([]byte, min(t.PackSize-from, 1<<20))
		for ; from < t.PackSize; from += int64(len(buffer)) {
			buffer = buffer[:min(t.PackSize-from, int64(len(buffer)))]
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
	return disk.SyncDir(t.s.fs, chain.PackDir(t.Shard))
}

func (t *Tail) setAside(state *journal.State, torn *chain.Piece) error {
	key, err := t.s.signer(state, t.Shard)
	if err != nil {
		return err
	}
	// The journal's size tells apart two tears at one place, and lets a repeat overwrite.
	record := &journal.Recovery{Shard: t.Shard, Size: t.At.Size, Bytes: torn.Size,
		File: path.Join(chain.QuarantineDir, t.Shard, fmt.Sprintf("torn-%d-%d", t.At.Size, state.At.Size))}
	if err := t.s.files.Quarantine(record.File, io.NewSectionReader(t.pack, torn.Offset, torn.Size)); err != nil {
		return err
	}
	if t.Shard != journal.Shard {
		if _, err := t.s.RecordOne(key, record); err != nil {
			return err
		}
	}
	t.PackSize = torn.Offset
	if err := t.pack.Truncate(t.PackSize); err != nil {
		return err
	}
	if err := disk.Sync(t.pack); err != nil {
		return err
	}
	if t.Shard == journal.Shard { // it can take the record only once the tear is gone
		if _, err := t.record(state, key, record); err != nil {
			return err
		}
	}
	t.repaired("set_aside", "moved %d bytes of an unfinished write to %s", torn.Size, record.File)
	return nil
}

func (t *Tail) journalCreation(key *keys.Private, first objects.ID) error {
	_, err := t.s.RecordOne(key, &journal.Creation{Shard: t.Shard, First: first})
	t.journaled = err == nil
	return err
}

// FinishIntent does the work of a shard's pending record and returns the state
// after it. It moves data, so it takes the journal's word and not the snapshot's.
func (s *Store) FinishIntent(shard string) (*journal.State, error) {
	state, err := s.WritersJournal(s.reader.FullJournal)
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
	record, err := s.reader.JournalRecord(intent.Seq)
	if err != nil {
		return nil, err
	}
	switch r := record.(type) {
	case *journal.Truncation:
		// The tip keeps names apart when a truncation of the journal lets a seq come again.
		label := fmt.Sprintf("cut-%d-%s", intent.Seq, r.Old.Tip.Short())
		if err = s.files.KeepOneHistory(state, shard, r.New, label, s.reader.MaybeErased(state, shard)); err == nil {
			err = s.files.Cut(r, label)
		}
	case *journal.Erasure:
		var left error
		if id, err := s.files.IDAt(journal.Shard, intent.Seq); err == nil {
			s.rememberErasure(state, r, id)
		}
		if left, err = s.Destroy(state, r, nil); left != nil {
			s.Notify("shard %s: %v", shard, left)
		}
	case *journal.Prune:
		err = s.prune(state, shard)
	default:
		err = fault.Unsupported("this version of dsm cannot finish a pending %s", intent.Type)
	}
	if err != nil {
		return nil, fmt.Errorf("finishing the %s of shard %q: %w", intent.Type, shard, err)
	}
	if _, err := s.RecordOne(key, &journal.Done{Shard: shard, Intent: intent.Seq}); err != nil {
		return nil, err
	}
	return s.reader.SoundJournal()
}

// prune does the work of a journaled prune. It can be repeated from any point.
func (s *Store) prune(state *journal.State, shard string) error {
	if _, err := s.RemoveUnusedBlobs(state, state.History(shard).Tombstone.Blobs, shard); err != nil {
		return err
	}
	defer s.files.Relist(chain.PackDir(shard))
	if err := disk.Walk(s.fs, chain.PackDir(shard), func(name string, _ int64) error { return disk.Remove(s.fs, name) }); err != nil {
		return err
	}
	return s.files.DropStrayParts(shard)
}

// mendStalePack takes a stale open pack out of the way, if that loses no entry and
// brings back none that was cut. Otherwise it fails, as damage. The caller holds
// the shard's lock.
func (s *Store) mendStalePack(shard string) ([]Repair, error) {
	p, err := s.files.OpenOpenPack(shard)
	if errors.Is(err, fault.ErrDamaged) { // for the check to report
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if overtaken, err := p.Overtaken(); err != nil || !overtaken {
		p.Close()
		return nil, err
	}
	l, err := s.files.ListPacks(shard)
	var stale chain.StalePack
	if err == nil {
		stale, err = s.files.CompareStale(p, l.From(p.First), s.reader.History)
	}
	if p.Close(); err != nil {
		return nil, err
	}
	repair := Repair{Shard: shard, Action: "stale_pack"}
	switch {
	case stale.Agrees && stale.End == stale.Shared && !stale.Needed:
		repair.Detail = fmt.Sprintf("removed an older copy's open pack: a closed one holds its %s", seqs.Describe(seqs.Span{From: stale.First, To: stale.End}))
		if err := s.dropErasedBlobsOf(stale.PackName, p.Path); err != nil {
			return nil, err
		}
		// The closed pack's name may not be durable yet.
		if err = disk.SyncDir(s.fs, chain.PackDir(shard)); err == nil {
			err = disk.Remove(s.fs, p.Path)
		}
	case stale.Agrees && stale.Current && stale.First == l.From(stale.First)[0].First:
		repair.Detail = fmt.Sprintf("closed an older copy's open pack, which alone holds %s", seqs.Describe(seqs.Span{From: stale.Shared, To: stale.End}))
		err = s.files.CloseStale(stale.PackName)
	default:
		return nil, fault.Damaged("%s starts inside a closed pack, and differs from it: %s", p.Path, chain.StalePackCause).WithHint("%s", chain.RepairHint(shard))
	}
	if err != nil {
		return nil, err
	}
	s.Notify("shard %s: %s", shard, repair.Detail)
	return []Repair{repair}, nil
}

// MendBeforeCheck is mendStalePack for a caller whose own check will find what is left.
func (s *Store) MendBeforeCheck(shard string) (repairs []Repair, err error) {
	if shard == journal.Shard {
		lock := s.shardLock(shard)
		defer lock.Close()
		if err := lock.Acquire(true, s.Patience()); err != nil {
			return nil, err
		}
	}
	if repairs, err = s.mendStalePack(shard); errors.Is(err, fault.ErrDamaged) {
		return nil, nil
	}
	return repairs, err
}

// RemoveLeftovers removes the packs that a larger, sound one has replaced, and
// indexes without a pack.
func (s *Store) RemoveLeftovers(shard string) error {
	l, err := s.files.ListPacks(shard)
	if err != nil {
		return err
	}
	// The larger pack's name may not be durable yet.
	if err := disk.SyncDir(s.fs, chain.PackDir(shard)); err != nil && !disk.Missing(err) {
		return err
	}
	for _, p := range l.Leftover {
		if err := s.dropErasedBlobsOf(p, p.Path()); err != nil {
			return err
		}
		if err := s.files.RemovePack(p); err != nil {
			return err
		}
	}
	for _, name := range l.Strays() {
		if strings.HasSuffix(name, ".idx") {
			if err := disk.Remove(s.fs, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// SweepTemp removes the temporary files that nobody is writing. The caller holds
// the repository's lock exclusively.
func (s *Store) SweepTemp() error {
	if err := s.sweepOutgoing(); err != nil {
		return err
	}
	entries, err := disk.List(s.fs, disk.TempDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !disk.IsTempName(entry.Name()) {
			continue
		}
		name := path.Join(disk.TempDir, entry.Name())
		file, err := disk.Open(s.fs, name, os.O_RDWR) // on NFS an exclusive lock takes that
		if disk.ReadOnly(err) {                       // another account's, which a local disk still lets us lock
			file, err = disk.Open(s.fs, name, os.O_RDONLY)
		}
		if disk.Missing(err) {
			continue
		} else if err != nil {
			return err
		}
		idle, err := disk.TryLock(file, true)
		if disk.Close(file); idle {
			err = disk.Remove(s.fs, name)
		}
		if err != nil {
			return fmt.Errorf("sweeping %s: %w", name, err)
		}
	}
	return nil
}

// sweepOutgoing removes what a killed push staged. A push that is running does so itself.
func (s *Store) sweepOutgoing() error {
	if staged, err := disk.StampOf(s.fs, chain.OutgoingDir); err != nil || !staged.Exists() {
		return err
	}
	lock, err := disk.Open(s.fs, chain.PushLock, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	defer disk.Close(lock)
	if idle, err := disk.TryLock(lock, true); !idle {
		return err
	}
	return overlay.RemoveTree(s.fs, chain.OutgoingDir)
}
