package view

var (
	ProvenJournal = (*View).provenJournal
	Checking      = (*View).checking
	Scopes        = (*View).scopes
)

func (v *View) HasReplayedAll() bool { return v.journal.full != nil }
