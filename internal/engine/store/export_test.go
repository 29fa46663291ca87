package store

import (
	"testing"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var ErasureSteps = erasureSteps

func (s *Store) BlankPacks(shard string, entries []verdict.Range) (left, err error) {
	return s.blankPacks(shard, entries)
}

// Forge commits a record without trying it on the journal's state.
func (t *Tail) Forge(key *keys.Private, r journal.Record) error {
	drafts, err := recordDrafts([]journal.Record{r})
	if err == nil {
		_, err = t.commit(key, drafts)
	}
	return err
}
