package store

import (
	"sync"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// replayed is the journal as one check saw it. The state holds the records that
// stand, even if the verdict fails.
type replayed struct {
	*journal.State
	check  *check
	stamps [2]disk.Stamp
	// ids are the hashes of the entries, if the replay began at the first.
	ids []objects.ID
	// unproven says that it rests on the snapshot file, which whoever can write the
	// repository could have forged.
	unproven bool
	// kept is the size of the journal in the copy that is kept with this user's mark.
	kept uint64
}

// err says why the journal cannot be relied on, if it cannot.
func (r *replayed) err() error { return asError(r.check.result) }

// journalCache holds the two latest replays.
type journalCache struct {
	mu sync.Mutex
	// quick may rest on the snapshot file. full rests on nothing but the journal.
	quick, full *replayed
}

// journalStamps change whenever the journal does. The pack is needed too, since a
// crash may have kept a revocation from the pin.
func (s *View) journalStamps() (stamps [2]disk.Stamp, err error) {
	if stamps[0], err = disk.StampOf(s.FS, pinsDir+"/"+journal.Shard); err == nil {
		stamps[1], err = disk.StampOf(s.FS, packsDir+"/"+journal.Shard+"/"+openPackName)
	}
	return stamps, err
}

func (r *replayed) current(stamps [2]disk.Stamp) bool {
	return r != nil && r.stamps[0].Equal(stamps[0]) && r.stamps[1].Equal(stamps[1])
}

// quickJournal returns the journal's state in a time that does not grow with
// the journal. It keeps no history and must not decide a verdict.
func (s *View) quickJournal() (*replayed, error) { return s.resumeJournal(true) }

// provenJournal is quickJournal for a reader, who must know which keys count. It
// takes up only what this user has worked out, and else replays from the start.
func (s *View) provenJournal() (*replayed, error) { return s.resumeJournal(false) }

// keptLag is how many records a handle replays before it renews this user's copy.
const keptLag = 16

func (s *View) resumeJournal(mayBeUnproven bool) (*replayed, error) {
	stamps, err := s.journalStamps()
	if err != nil {
		return nil, err
	}
	cache := &s.journal
	cache.mu.Lock()
	defer cache.mu.Unlock()
	base := cache.quick
	if base == nil || base.err() != nil || base.unproven && !mayBeUnproven {
		base = s.storedJournal(mayBeUnproven)
	} else if base.current(stamps) {
		return base, nil
	}
	var r *replayed
	if base != nil {
		if r, err = s.replay(base.Clone(), unbounded); err != nil {
			return nil, err
		}
		r.unproven, r.kept = base.unproven, base.kept
	}
	if r == nil || r.err() != nil {
		if r, err = s.replaySteadily(); err != nil {
			return nil, err
		}
	}
	if r.kept == 0 || r.At.Size >= r.kept+keptLag {
		s.keepJournal(r)
	}
	r.stamps, cache.quick = stamps, r
	return r, nil
}

// storedJournal returns a state from which a replay can go on, or nil.
func (s *View) storedJournal(mayBeUnproven bool) *replayed {
	if mark, _ := s.memory.own(); mark != nil {
		if state := journal.ParseSnapshot(mark.Journal()); state != nil {
			return &replayed{State: state, kept: state.At.Size}
		}
	}
	if mayBeUnproven {
		snapshot, _ := disk.ReadFile(s.FS, snapshotFile, maxSettings)
		if state := journal.ParseSnapshot(snapshot); state != nil {
			return &replayed{State: state, unproven: true}
		}
	}
	return nil
}

// keepJournal copies a proven state to this user's mark, if there is one. A failure
// costs only time. The caller holds the cache's lock.
func (s *View) keepJournal(r *replayed) {
	if r.unproven || r.kept == r.At.Size || r.err() != nil {
		return
	}
	if mark, identity := s.memory.own(); mark != nil && identity == r.Identity.ID {
		if snapshot, err := r.Snapshot(); err == nil && mark.KeepJournal(snapshot) == nil {
			r.kept = r.At.Size
		}
	}
}

// fullJournal returns the journal's state and history, replayed from the start
// unless this handle has done so since the journal last changed.
func (s *View) fullJournal() (*replayed, error) {
	stamps, err := s.journalStamps()
	if err != nil {
		return nil, err
	}
	cache := &s.journal
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !cache.full.current(stamps) || cache.full.err() != nil {
		r, err := s.replaySteadily()
		if err != nil {
			return nil, err
		}
		cache.full = r
	}
	return cache.full, nil
}

// History returns what the whole journal says of a shard.
func (s *View) History(shard string) (*journal.History, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	return r.History(shard), nil
}

// movedSince reports whether the journal has changed since it had some stamps.
func (s *View) movedSince(before [2]disk.Stamp) (bool, error) {
	after, err := s.journalStamps()
	return err == nil && !(&replayed{stamps: before}).current(after), err
}

// replaySteadily replays the whole journal, and again if it failed while changing.
func (s *View) replaySteadily() (*replayed, error) {
	for tries := 1; ; tries++ {
		before, err := s.journalStamps()
		if err != nil {
			return nil, err
		}
		r, err := s.replay(journal.NewState(), unbounded)
		if err != nil {
			return nil, err
		}
		if r.stamps = before; r.err() == nil || tries == maxLooks {
			return r, nil
		}
		if after, err := s.journalStamps(); err != nil || r.current(after) {
			return r, err
		}
	}
}

// replay applies to state the journal's records from state.At up to a size.
func (s *View) replay(state *journal.State, to uint64) (*replayed, error) {
	c, ids, err := s.checkJournal(state, to)
	if err != nil {
		return nil, err
	}
	return &replayed{State: state, check: c, ids: ids}, nil
}

// firstEntry returns what the journal's signatures are bound to, before any is checked.
func (s *Files) firstEntry() (journal.Identity, error) {
	for f := range decode(journal.Shard, nil, s.fetch(journal.Shard, whole(seqRange{0, 1}), false)) {
		if f.err != nil || f.damage != "" || f.links[0].defects&malformed != 0 {
			return journal.Identity{}, f.err
		}
		return journal.Identity{ID: f.links[0].id, Signed: f.links[0].key != ""}, nil
	}
	return journal.Identity{}, nil
}

// Identity returns what the journal's first entry says of the repository.
func (s *View) Identity() (journal.Identity, error) {
	r, err := s.quickJournal()
	if err != nil {
		return journal.Identity{}, err
	}
	if r.Identity.ID.IsZero() {
		return journal.Identity{}, r.err()
	}
	return r.Identity, nil
}

// writersJournal returns a state that a writer may act on: one that verifies and
// is durable. The caller holds the repository's lock, and not the journal's.
func (s *Store) writersJournal(read func() (*replayed, error)) (*journal.State, error) {
	r, err := read()
	if err == nil && r.err() != nil {
		if _, err = s.mendBeforeCheck(journal.Shard); err == nil {
			r, err = read()
		}
	}
	if err != nil {
		return nil, err
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	// Records past the pin may never have been synced, and a key may rest on them.
	if r.check.result.PinStatus == verdict.AheadOfPin {
		if _, err := s.record(nil, nil); err != nil {
			return nil, err
		}
		if r, err = read(); err != nil {
			return nil, err
		}
		return r.State, r.err()
	}
	return r.State, nil
}

// saveSnapshot spares later processes a replay. A snapshot is checksummed and
// can be lost, so it is not synced and a failure costs only time.
func (s *View) saveSnapshot() {
	r, err := s.quickJournal()
	if err != nil || r.err() != nil {
		return
	}
	if snapshot, err := r.Snapshot(); err == nil {
		_ = disk.WriteCache(s.FS, snapshotFile, snapshot)
	}
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	s.keepJournal(r)
}
