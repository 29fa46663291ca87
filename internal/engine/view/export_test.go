package view

import (
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var (
	ProvenJournal = (*View).provenJournal
	Checking      = (*View).checking
	Scopes        = (*View).scopes
)

func (v *View) HasReplayedAll() bool { return v.journal.full != nil }
