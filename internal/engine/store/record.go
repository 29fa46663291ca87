package store

import (
	"encoding/json"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// record appends to the journal, in one commit, what build makes of its latest
// state. The caller holds the repository's lock. With no build it only recovers
// the journal from a crash.
func (s *Store) record(key *keys.Private, build func(*journal.State) ([]journal.Record, error)) ([]objects.ID, error) {
	lock := s.shardLock(journal.Shard)
	defer lock.Close()
	if err := lock.Acquire(true, s.patience()); err != nil {
		return nil, err
	}
	state, err := s.soundJournal()
	if err != nil {
		return nil, err
	}
	t, err := s.loadTail(state, journal.Shard)
	if err != nil {
		return nil, err
	}
	defer t.close()
	if build == nil {
		return nil, nil
	}
	if t.at != state.At { // recovery added a record
		if state, err = s.soundJournal(); err != nil {
			return nil, err
		}
	}
	records, err := build(state)
	if err != nil || len(records) == 0 {
		return nil, err
	}
	ids, err := t.record(state, key, records...)
	if err == nil {
		s.saveSnapshot()
	}
	return ids, err
}

// recordOne is record for a record that does not depend on the state.
func (s *Store) recordOne(key *keys.Private, r journal.Record) (objects.ID, error) {
	ids, err := s.record(key, func(*journal.State) ([]journal.Record, error) { return []journal.Record{r}, nil })
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}

func (s *View) soundJournal() (*journal.State, error) {
	r, err := s.quickJournal()
	if err != nil {
		return nil, err
	}
	return r.State, r.err()
}

// record commits to the journal's tail, after trying the records on a copy of
// the state: one that a verifier would reject could never be taken back.
func (t *tail) record(state *journal.State, key *keys.Private, records ...journal.Record) ([]objects.ID, error) {
	drafts, err := recordDrafts(records)
	if err != nil {
		return nil, err
	}
	trial := state.Clone()
	for i, d := range drafts {
		r := &objects.Record{Entry: d.entry}
		if r.Seq, r.Prev = t.at.Size+uint64(i), t.at.Tip; key != nil {
			r.Key = key.Public().String()
		}
		if err := r.Body.Parse(d.body); err != nil {
			return nil, err
		}
		if err := trial.Apply(r); err != nil {
			return nil, err
		}
	}
	return t.commit(key, drafts, false)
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
