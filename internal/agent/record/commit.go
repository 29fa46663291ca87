package record

import (
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// commit writes what is due of the operations to a shard, or to its successor. With
// no error each is done, though the store may have refused it for good.
func commit(s *store.Store, shard string, ops []*operation) error {
	stages, err := s.Reader().Succession(shard)
	if err != nil {
		return err
	}
	for _, op := range ops {
		if err := op.pseudonymize(s); err != nil {
			return err
		}
	}
	if err = commitToStages(s, stages, ops); errors.Is(err, fault.ErrRefused) {
		if now, _ := s.Reader().Succession(shard); now != nil && !slices.Equal(now, stages) { // it was closed meanwhile
			return commit(s, shard, ops)
		}
	}
	return err
}

func commitToStages(s *store.Store, stages []view.Stage, ops []*operation) error {
	for last := len(stages) - 1; last >= 0; last-- {
		if last == len(stages)-1 || stages[last].Draining {
			if err := commitSparing(s, stages[:last+1], undone(ops)); err != nil {
				return err
			}
		}
	}
	return nil
}

func undone(ops []*operation) []*operation {
	return slices.DeleteFunc(slices.Clone(ops), func(op *operation) bool { return op.done })
}

// commitSparing commits to the last of the stages. The store writes nothing if it
// will not take one entry, so halving finds that one and spares its neighbours.
func commitSparing(s *store.Store, stages []view.Stage, ops []*operation) error {
	if len(ops) == 0 {
		return nil
	}
	final, err := commitOnce(s, stages, ops)
	if !final {
		return err
	}
	if half := len(ops) / 2; half > 0 {
		if err := commitSparing(s, stages, ops[:half]); err != nil {
			return err
		}
		return commitSparing(s, stages, ops[half:])
	}
	ops[0].done, ops[0].refused = true, err
	return nil
}

// probe takes a shard's lock and checks its tip and the key, but writes nothing.
func probe(s *store.Store, shard string) error {
	_, err := s.Transact(shard, func(store.Position) ([]store.Event, error) { return nil, nil })
	return err
}

// commitOnce reports as final a refusal of the entries themselves, or by a closed
// shard. Any other trouble, such as a bad key file, can be mended.
func commitOnce(s *store.Store, stages []view.Stage, ops []*operation) (final bool, _ error) {
	for stage := stages[len(stages)-1]; ; {
		p, offered := newPlan(s, stages), false
		ids, err := s.Transact(p.shard, func(at store.Position) ([]store.Event, error) {
			for i, op := range ops {
				if op.agent != "" {
					op.refused = at.MaySign(op.agent)
				}
				if op.verbatim {
					op.Time = at.Now
				} else if !op.late && !op.tried && !op.Dated {
					op.Time = at.Now.Add(time.Duration(i+1-len(ops)) * time.Microsecond)
				}
			}
			if err := p.make(ops, at.Size); err != nil {
				return nil, err
			}
			for _, op := range ops {
				op.tried = op.tried || op.agent == "" // a relayed one is known again by its key
			}
			offered = true
			return p.events, nil
		})
		if errors.Is(err, errUnprepared) {
			if err = p.prepare(); err == nil {
				continue
			}
		}
		if err != nil {
			closed := stage.Closed && (offered || !stage.Draining)
			return offered && errors.Is(err, fault.ErrInvalid) || closed && errors.Is(err, fault.ErrRefused), err
		}
		for i, id := range ids {
			p.places[i].id = id
		}
		for _, op := range ops {
			op.done = !op.elsewhere
		}
		return false, nil
	}
}
