package store

import (
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/verdict"
)

// MaybeErased returns the seqs at which this user erased a body, in whichever chain, and the journal does not say so.
func (s *Store) MaybeErased(state *journal.State, shard string) []verdict.Range {
	return view.EntriesOf(s.reader.Unrecorded(state, shard))
}
