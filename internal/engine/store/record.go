package store

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Record appends to the journal, in one commit, what build makes of its latest
// state. The caller holds the repository's lock. With no build it only recovers
// the journal from a crash.
func (s *Store) Record(key *keys.Private, build func(*journal.State) ([]journal.Record, error)) ([]objects.ID, error) {
	lock := s.shardLock(journal.Shard)
	defer lock.Close()
	if err := lock.Acquire(true, s.Patience()); err != nil {
		return nil, err
	}
	state, err := s.reader.SoundJournal()
	if err != nil {
		return nil, err
	}
	t, err := s.LoadTail(state, journal.Shard)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	if build == nil {
		return nil, nil
	}
	if t.At != state.At { // recovery added a record
		if state, err = s.reader.SoundJournal(); err != nil {
			return nil, err
		}
	}
	records, err := build(state)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	ids, err := t.record(state, key, records...)
	if err == nil {
		s.reader.SaveSnapshot(state.At.Size)
	}
	return ids, err
}

// RecordOne is record for a record that does not depend on the state.
func (s *Store) RecordOne(key *keys.Private, r journal.Record) (objects.ID, error) {
	ids, err := s.Record(key, func(*journal.State) ([]journal.Record, error) { return []journal.Record{r}, nil })
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}

// record commits to the journal's tail, after trying the records on a copy of
// the state: one that a verifier would reject could never be taken back.
func (t *Tail) record(state *journal.State, key *keys.Private, records ...journal.Record) ([]objects.ID, error) {
	drafts, err := recordDrafts(records)
	if err != nil {
		return nil, err
	}
	trial := state.Clone()
	for i, d := range drafts {
		r := &objects.Record{Entry: d.entry}
		if r.Seq, r.Prev = t.At.Size+uint64(i), t.At.Tip; key != nil {
			r.Key = key.Public().String()
		}
		if err := r.Body.Parse(d.body); err != nil {
			return nil, err
		}
		if err := trial.Apply(r); err != nil {
			return nil, err
		}
	}
	return t.commit(key, drafts)
}

func recordDrafts(records []journal.Record) ([]draft, error) {
	events := make([]Event, len(records))
	for i, r := range records {
		content, err := json.Marshal(r)
		if err != nil {
			return nil, err
		}
		events[i] = Event{Type: r.Type(), Source: "dsm", Body: objects.Body{Content: content}}
	}
	return prepareAll(events)
}

// WritersJournal returns a state that a writer may act on: one that verifies and
// is durable. The caller holds the repository's lock, and not the journal's.
func (s *Store) WritersJournal(read func() (*view.Replayed, error)) (*journal.State, error) {
	r, err := read()
	if err == nil && r.Err() != nil {
		if _, err = s.MendBeforeCheck(journal.Shard); err == nil {
			r, err = read()
		}
	}
	if err != nil {
		return nil, err
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	// Records past the pin may never have been synced, and a key may rest on them.
	if r.Check.Result.PinStatus == verdict.AheadOfPin {
		if _, err := s.Record(nil, nil); err != nil {
			return nil, err
		}
		if r, err = read(); err != nil {
			return nil, err
		}
		return r.State, r.Err()
	}
	return r.State, nil
}

// Pseudonym returns a label as it is, or its keyed hash if it holds an e-mail
// address. The first such label makes the key, so no lock may be held.
func (s *Store) Pseudonym(label string) (string, error) {
	if !view.HoldsAddress(label) {
		return label, nil
	}
	key, err := view.ReadLabelKey(s.files)
	if err == nil && key == nil {
		err = s.Locked(Exclusive, "", func() (err error) {
			if key, err = view.ReadLabelKey(s.files); err != nil || key != nil {
				return err
			}
			key = make(view.LabelKey, sha256.Size)
			_, _ = rand.Read(key) // never fails
			return s.files.WriteUnshared(view.LabelKeyFile, key)
		})
	}
	if err == nil && !s.labelKeySynced.Load() { // its maker may have died before doing so
		err = disk.SyncDir(s.fs, chain.UnsharedDir)
		s.labelKeySynced.Store(err == nil)
	}
	if err != nil {
		return "", err
	}
	return key.Pseudonym(label), nil
}
