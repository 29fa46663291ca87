package view

import (
	"errors"
	"sync"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
)

// Replayed is the journal as one check saw it. The state holds the records that
// stand, even if the verdict fails.
type Replayed struct {
	*journal.State
	Check  *chain.Check
	stamps [2]disk.Stamp
	// IDs are the hashes of the entries, if the replay began at the first.
	IDs []objects.ID
	// unproven says that it rests on the snapshot file, which whoever can write the
	// repository could have forged.
	unproven bool
	// kept is the size of the journal in the copy that is kept with this user's mark.
	kept uint64
}

// Err says why the journal cannot be relied on, if it cannot.
func (r *Replayed) Err() error { return chain.AsError(r.Check.Result) }

// journalCache holds the two latest replays.
type journalCache struct {
	mu sync.Mutex
	// quick may rest on the snapshot file. full rests on nothing but the journal.
	quick, full *Replayed
	// recent is whichever of them RecentJournal gave last.
	recent *Replayed
}

// JournalStamps change whenever the journal does. The pack is needed too, since a
// crash may have kept a revocation from the pin.
func JournalStamps(files *chain.Files) (stamps [2]disk.Stamp, err error) {
	if stamps[0], err = disk.StampOf(files.FS, chain.PinsDir+"/"+journal.Shard); err == nil {
		stamps[1], err = disk.StampOf(files.FS, chain.PacksDir+"/"+journal.Shard+"/"+chain.OpenPackName)
	}
	return stamps, err
}

// Current reports whether the journal still has the stamps with which it was replayed.
func (r *Replayed) Current(stamps [2]disk.Stamp) bool {
	return r != nil && r.stamps[0].Equal(stamps[0]) && r.stamps[1].Equal(stamps[1])
}

// QuickJournal returns the journal's state in a time that does not grow with
// the journal. It must not decide a verdict, nor be asked for a history.
func (v *View) QuickJournal() (*Replayed, error) { return v.resumeJournal(true) }

// provenJournal is QuickJournal for a reader, who must know which keys count. It
// takes up only what this user has worked out, and else replays from the start.
func (v *View) provenJournal() (*Replayed, error) { return v.resumeJournal(false) }

// RecentJournal is provenJournal with each shard's history, which may be abridged.
func (v *View) RecentJournal() (*Replayed, error) {
	r, err := v.provenJournal()
	if err == nil && r.Forgetful {
		r, err = v.FullJournal()
	}
	v.journal.mu.Lock()
	defer v.journal.mu.Unlock()
	v.journal.recent = r
	return r, err
}

// keptLag is how many records a new handle replays before it renews this user's copy.
const keptLag = 16

// stride is how many records may pass between two snapshots. It grows with a snapshot's
// size, so that each record's share of the writing stays the same.
func stride(state *journal.State) uint64 { return 1 + uint64(state.Count)/32 }

func (v *View) resumeJournal(mayBeUnproven bool) (*Replayed, error) {
	stamps, err := JournalStamps(v.Files)
	if err != nil {
		return nil, err
	}
	cache := &v.journal
	cache.mu.Lock()
	defer cache.mu.Unlock()
	base, lag := cache.quick, uint64(keptLag)
	if base == nil || base.Err() != nil || base.unproven && !mayBeUnproven {
		base = v.storedJournal(mayBeUnproven)
	} else if base.Current(stamps) {
		return base, nil
	} else {
		lag += stride(base.State)
	}
	var r *Replayed
	if base != nil {
		if r, err = v.Replay(base.Clone(), seqs.Unbounded); err != nil {
			return nil, err
		}
		r.unproven, r.kept = base.unproven, base.kept
	}
	if r == nil || r.Err() != nil {
		if r, err = v.ReplaySteadily(); err != nil {
			return nil, err
		}
	}
	if r.kept == 0 || r.At.Size >= r.kept+lag {
		v.keepJournal(r, nil)
	}
	r.stamps, cache.quick = stamps, r
	return r, nil
}

// storedJournal returns a state from which a replay can go on, or nil.
func (v *View) storedJournal(mayBeUnproven bool) *Replayed {
	if keeper, _ := v.Memory.keeper(v.IsMirror()); keeper != nil {
		if state := journal.ParseSnapshot(keeper.Journal()); state != nil {
			return &Replayed{State: state, kept: state.At.Size}
		}
	}
	if mayBeUnproven {
		snapshot, _ := disk.ReadFile(v.Files.FS, chain.SnapshotFile, chain.MaxSettings)
		if state := journal.ParseSnapshot(snapshot); state != nil {
			return &Replayed{State: state, unproven: true}
		}
	}
	return nil
}

// keepJournal copies a proven state, whose snapshot may be at hand, to this user's folder.
// A failure costs only time. The caller holds the cache's lock.
func (v *View) keepJournal(r *Replayed, snapshot []byte) {
	if r.unproven || r.kept == r.At.Size || r.Err() != nil {
		return
	}
	keeper, identity := v.Memory.keeper(v.IsMirror())
	if keeper == nil || !v.IsMirror() && identity != r.Identity.ID {
		return
	}
	if snapshot == nil {
		snapshot, _ = r.Snapshot()
	}
	if snapshot != nil && keeper.KeepJournal(snapshot) == nil {
		r.kept = r.At.Size
	}
}

// FullJournal returns the journal's state and history, replayed from the start
// unless this handle has done so since the journal last changed.
func (v *View) FullJournal() (*Replayed, error) {
	stamps, err := JournalStamps(v.Files)
	if err != nil {
		return nil, err
	}
	cache := &v.journal
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !cache.full.Current(stamps) || cache.full.Err() != nil {
		r, err := v.ReplaySteadily()
		if err != nil {
			return nil, err
		}
		cache.full = r
	}
	return cache.full, nil
}

// History returns what the whole journal says of a shard.
func (v *View) History(shard string) (*journal.History, error) {
	r, err := v.FullJournal()
	if err != nil {
		return nil, err
	}
	return r.History(shard), nil
}

// MovedSince reports whether the journal has changed since it had some stamps.
func (v *View) MovedSince(before [2]disk.Stamp) (bool, error) {
	after, err := JournalStamps(v.Files)
	return err == nil && !(&Replayed{stamps: before}).Current(after), err
}

// ReplaySteadily replays the whole journal, and again if it failed while changing.
func (v *View) ReplaySteadily() (*Replayed, error) {
	for tries := 1; ; tries++ {
		before, err := JournalStamps(v.Files)
		if err != nil {
			return nil, err
		}
		r, err := v.Replay(journal.NewState(), seqs.Unbounded)
		if err != nil {
			return nil, err
		}
		if r.stamps = before; r.Err() == nil || tries == MaxLooks {
			return r, nil
		}
		if after, err := JournalStamps(v.Files); err != nil || r.Current(after) {
			return r, err
		}
	}
}

// Replay applies to state the journal's records from state.At up to a size.
func (v *View) Replay(state *journal.State, to uint64) (*Replayed, error) {
	c, ids, err := v.Files.CheckJournal(state, to)
	if err != nil {
		return nil, err
	}
	return &Replayed{State: state, Check: c, IDs: ids}, nil
}

// Identity returns what the journal's first entry says of the repository.
func (v *View) Identity() (journal.Identity, error) {
	r, err := v.QuickJournal()
	if err != nil {
		return journal.Identity{}, err
	}
	if r.Identity.ID.IsZero() {
		return journal.Identity{}, r.Err()
	}
	return r.Identity, nil
}

// SaveSnapshot spares later processes a replay, if one is due since the journal had some
// size. A snapshot is checksummed and can be lost, so it is not synced and a failure costs only time.
func (v *View) SaveSnapshot(since uint64) {
	r, err := v.QuickJournal()
	if err != nil || r.Err() != nil || since > 0 && since/stride(r.State) == r.At.Size/stride(r.State) {
		return
	}
	snapshot, err := r.Snapshot()
	if err != nil {
		return
	}
	_ = disk.WriteCache(v.Files.FS, chain.SnapshotFile, snapshot)
	v.journal.mu.Lock()
	defer v.journal.mu.Unlock()
	v.keepJournal(r, snapshot)
}

// MaxLooks bounds how often a failed check is repeated because the journal moved under it.
const MaxLooks = 5

// ErrUnsteady is the error of work that a change to the journal has overtaken.
var ErrUnsteady = errors.New("the repository kept changing meanwhile; try again")

// Steadily repeats work that found damage while the journal moved, since a new
// key, an erasure or a truncation may explain it.
func (v *View) Steadily(work func() error) error {
	for looks := 1; ; looks++ {
		before, err := JournalStamps(v.Files)
		if err != nil {
			return err
		}
		err = work()
		if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, ErrUnsteady) || looks == MaxLooks {
			return err
		}
		if moved, _ := v.MovedSince(before); !moved {
			return err
		}
	}
}

// SoundJournal is [View.QuickJournal] that fails unless the journal verifies.
func (v *View) SoundJournal() (*journal.State, error) {
	r, err := v.QuickJournal()
	if err != nil {
		return nil, err
	}
	return r.State, r.Err()
}

// JournalRecord returns the journal's record at seq.
func (v *View) JournalRecord(seq uint64) (journal.Record, error) {
	for entry, err := range v.Log(journal.Shard, chain.Query{From: seq, To: seq + 1}) {
		if err != nil {
			return nil, err
		}
		return journal.Decode(entry)
	}
	return nil, errors.New("the journal changed while it was being read")
}

// RebuildSnapshot replaces the snapshot by what a whole replay gives.
func (v *View) RebuildSnapshot() error {
	if err := disk.Remove(v.Files.FS, chain.SnapshotFile); err != nil {
		return err
	}
	r, err := v.ReplaySteadily()
	if err != nil {
		return err
	}
	v.journal.mu.Lock()
	v.journal.quick = r
	v.journal.mu.Unlock()
	v.SaveSnapshot(0)
	return nil
}

// HasStarted reports whether the journal knows of a first entry of the shard.
func (v *View) HasStarted(shard string) (bool, error) {
	state, err := v.SoundJournal()
	return err == nil && !state.Shard(shard).First.IsZero(), err
}
