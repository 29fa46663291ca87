package collector

import (
	"errors"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// sought is an idempotency key of an agent.
type sought struct {
	agent string
	tag   plan.Tag
}

// earlier returns the labels of the durable entries that keys have made.
func (l *lane) earlier(keys []sought) (map[sought]*objects.Record, error) {
	if err := l.catchUp(); err != nil {
		return nil, err
	}
	type candidate struct {
		sought
		hint
	}
	bySeq := map[uint64][]candidate{}
	for _, key := range keys {
		hints, err := l.window.find(key.tag)
		if err != nil {
			return nil, err
		}
		for _, h := range hints {
			bySeq[h.seq] = append(bySeq[h.seq], candidate{key, h})
		}
	}
	if len(bySeq) == 0 {
		return nil, nil
	}
	stages, err := l.settledStages()
	if err != nil {
		return nil, err
	}
	found, owners := map[sought]*objects.Record{}, map[string]func(*objects.Record) bool{}
	for _, stage := range slices.Backward(stages) {
		if stage.Pruned || len(bySeq) == 0 {
			continue
		}
		q := chain.Picking(slices.Sorted(maps.Keys(bySeq)))
		q.NeedsBody = func([]byte) bool { return false }
		for r, err := range l.store.Log(stage.Shard, q) {
			if isUnreadable(err) {
				continue
			} else if err != nil {
				return nil, err
			}
			for _, c := range bySeq[r.Seq] {
				if owners[c.agent] == nil {
					if owners[c.agent], err = plan.SignedBy(l.store, c.agent); err != nil {
						return nil, err
					}
				}
				if c.id == [8]byte(r.ID[:]) && owners[c.agent](r) {
					found[c.sought] = &objects.Record{ID: r.ID, Entry: r.Entry}
				}
			}
		}
	}
	return found, nil
}

// isUnreadable reports a shard that is new, or an entry that is lost and so is better written again.
func isUnreadable(err error) bool {
	return errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged)
}

// settledStages has the shards recovered first. What a crash or a failed commit left past the pin
// can be read, but is not durable until then.
func (l *lane) settledStages() ([]view.Stage, error) {
	stages, err := l.store.Reader().Succession(l.shard)
	if err != nil {
		return nil, err
	}
	for i, stage := range stages {
		if stage.Closed && !stage.Draining {
			continue
		}
		if _, err := l.store.Transact(stage.Shard, func(at store.Position) ([]store.Event, error) {
			stages[i].Size = at.Size
			return nil, nil
		}); err != nil {
			return nil, err
		}
	}
	return stages, nil
}

// catchUp gives the window the keys that a power cut or the loss of its file took, once.
func (l *lane) catchUp() error {
	l.catchingUp.Lock()
	defer l.catchingUp.Unlock()
	if l.caughtUp {
		return nil
	}
	stages, err := l.settledStages()
	for i := 0; i < len(stages) && err == nil; i++ {
		if !stages[i].Pruned && stages[i].Size > 0 {
			err = l.readKeys(stages[i])
		}
	}
	l.caughtUp = err == nil
	return err
}

func (l *lane) readKeys(stage view.Stage) error {
	// A key may stand for two entries, an intent and its result.
	most := 2 * l.window.size
	from, known := l.window.atStart.Reached[stage.Shard]
	if !known {
		from = stage.Size - min(stage.Size, most)
	}
	var missing []hint
	if to := min(stage.Size, from+most); from < to { // what was lost comes first
		q := chain.Query{From: from, To: to, NewestSignature: true, Match: func(r *objects.Record) bool { return plan.TagIn(r.Metadata) != plan.Tag{} }}
		for r, err := range l.store.Log(stage.Shard, q) {
			if isUnreadable(err) {
				continue
			} else if err != nil {
				return err
			}
			h := hint{plan.TagIn(r.Metadata), [8]byte(r.ID[:]), r.Seq}
			if has, err := l.window.find(h.tag); err != nil {
				return err
			} else if !slices.Contains(has, h) {
				missing = append(missing, h)
			}
			if len(missing) == 4096 {
				if _, err := l.window.add(missing, stage.Shard, r.Seq); err != nil {
					return err
				}
				missing = missing[:0]
			}
		}
	}
	_, err := l.window.add(missing, stage.Shard, stage.Size)
	return err
}
