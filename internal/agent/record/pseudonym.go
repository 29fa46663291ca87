package record

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Addresses leave the labels only as an operation is written, since that takes the
// repository's key and an event may be spooled while the repository is away.

// pseudonymize can be repeated.
func (op *operation) pseudonymize(s *store.Store) error {
	if op.verbatim {
		return nil
	}
	session, err := s.Pseudonym(op.Session)
	if err != nil {
		return err
	}
	op.Session = session
	for _, e := range []*entry{op.intent, op.entry} {
		if e == nil || e.compose != nil && !e.addressed {
			continue
		}
		if err := e.composed().pseudonymize(s); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) pseudonymize(s *store.Store) error {
	for _, label := range []*string{&e.Type, &e.SessionID, &e.Source} {
		keyed, err := s.Pseudonym(*label)
		if err != nil {
			return err
		}
		*label = keyed
	}
	return nil
}

// unkeyed is the same for a label before and after it is written.
func unkeyed(label string) string {
	if view.IsPseudonym(label) || view.HoldsAddress(label) {
		return "@"
	}
	return label
}
