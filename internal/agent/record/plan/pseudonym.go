package plan

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// Addresses leave the labels only as an operation is written, since that takes the
// repository's key and an event may be spooled while the repository is away.

// pseudonymize can be repeated.
func (op *Operation) pseudonymize(s *store.Store) error {
	if op.Verbatim {
		return nil
	}
	session, err := s.Pseudonym(op.Session)
	if err != nil {
		return err
	}
	op.Session = session
	for _, e := range []*Entry{op.Intent, op.Entry} {
		if e == nil || e.Compose != nil && !e.Addressed {
			continue
		}
		if err := e.Composed().pseudonymize(s); err != nil {
			return err
		}
	}
	return nil
}

func (e *Entry) pseudonymize(s *store.Store) error {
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
