package plan

import (
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Commit writes what is due of the operations to a shard, or to its successor. With
// no error each is done, though the store may have refused it for good.
func Commit(s *store.Store, shard string, ops []*Operation) error {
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
			return Commit(s, shard, ops)
		}
	}
	return err
}

func commitToStages(s *store.Store, stages []view.Stage, ops []*Operation) error {
	for last := len(stages) - 1; last >= 0; last-- {
		if last == len(stages)-1 || stages[last].Draining {
			if err := commitSparing(s, stages[:last+1], undone(ops)); err != nil {
				return err
			}
		}
	}
	return nil
}

func undone(ops []*Operation) []*Operation {
	return slices.DeleteFunc(slices.Clone(ops), func(op *Operation) bool { return op.Done })
}

// commitSparing commits to the last of the stages. The store writes nothing if it
// will not take one entry, so halving finds that one and spares its neighbours.
func commitSparing(s *store.Store, stages []view.Stage, ops []*Operation) error {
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
	ops[0].Done, ops[0].Refused = true, err
	return nil
}

// Probe takes a shard's lock and checks its tip and the key, but writes nothing.
func Probe(s *store.Store, shard string) error {
	_, err := s.Transact(shard, func(store.Position) ([]store.Event, error) { return nil, nil })
	return err
}

// commitOnce reports as final a refusal of the entries themselves, or by a closed
// shard. Any other trouble, such as a bad key file, can be mended.
func commitOnce(s *store.Store, stages []view.Stage, ops []*Operation) (final bool, _ error) {
	for stage := stages[len(stages)-1]; ; {
		p, offered := newPlan(s, stages), false
		ids, err := s.Transact(p.shard, func(at store.Position) ([]store.Event, error) {
			for i, op := range ops {
				if op.Agent != "" {
					op.Refused = at.MaySign(op.Agent)
				}
				if op.Verbatim {
					op.Time = at.Now
				} else if !op.Late && !op.Tried && !op.Dated {
					op.Time = at.Now.Add(time.Duration(i+1-len(ops)) * time.Microsecond)
				}
			}
			if err := p.make(ops, at.Size); err != nil {
				return nil, err
			}
			for _, op := range ops {
				op.Tried = op.Tried || op.Agent == "" // a relayed one is known again by its key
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
			p.places[i].ID = id
		}
		for _, op := range ops {
			op.Done = !op.elsewhere
		}
		return false, nil
	}
}
