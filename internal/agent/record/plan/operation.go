// Package plan decides, under a shard's lock, which entries are due for a recorder's
// operations, and commits them. It pairs calls and drops duplicates by reading the trail
// back. It knows nothing of redaction, the spool or the gate.
package plan

import (
	"time"

	"github.com/dsmlog/dsm/objects"
)

// Rule says on what in the trail an operation depends.
type Rule string

const (
	// Always appends the entry, after the intent if there is one.
	Always Rule = "always"
	// Begin appends the intent unless the call has one.
	Begin Rule = "begin"
	// Resume appends the entry if the call is paused, and otherwise the intent.
	Resume Rule = "resume"
	// Answer appends the result unless the call has it, and the intent if that is missing.
	Answer Rule = "answer"
	// Settle is Answer for what is told after the fact, and perhaps more than once.
	Settle Rule = "settle"
	// CloseOpen appends the result once for each call of the session that has none.
	CloseOpen Rule = "close"
	// Once appends the entry unless the session has it.
	Once Rule = "once"
	// Caused appends a file change, linked to the call's intent.
	Caused Rule = "caused"
	// Told is Once for what a transcript tells of, at the time that it happened.
	Told Rule = "told"
)

// Operation is one event, as a wish that is weighed under the shard's lock. It
// holds all that this takes, so it means the same now and later, from the spool.
// Its JSON is what the spool keeps and a collector believes, so the rest must stay out of it.
type Operation struct {
	Rule Rule `json:"rule"`
	// Time is that of its entries. No other operation of the process has the same.
	Time time.Time `json:"time"`
	// Dated says that Time is when it happened, as its source tells.
	Dated bool `json:"dated,omitempty"`
	// Session is the label, and Key the hash, that entries have.
	Session     string    `json:"session,omitempty"`
	Key         string    `json:"key,omitempty"`
	KeyRepeats  bool      `json:"key_repeats,omitempty"`
	OnlyIfBegun bool      `json:"only_if_begun,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	// Outcome is that of the entry, if it is a result.
	Outcome string `json:"outcome,omitempty"`
	// Refusal says that the result is dsm's own, for a call that it stopped.
	Refusal bool  `json:"refusal,omitempty"`
	Links   []Ref `json:"links,omitempty"`

	// Intent and Entry may each be nil.
	Intent, Entry *Entry `json:"-"`

	// Imported is set on a call from an import, and Reach on all of its operations.
	Imported *Imported `json:"-"`
	Reach    *Reach    `json:"-"`
	// Late is set on one that comes from the spool, and Tried on any whose entries
	// may be in the trail already, because a commit failed halfway or a process died.
	Late, Tried bool `json:"-"`
	// Done says that nothing more is due. With Refused set, the store will never take it.
	Done    bool  `json:"-"`
	Refused error `json:"-"`

	// Agent is set if it is written for one elsewhere, and Tag if that gave it a key.
	Agent string `json:"-"`
	Tag   Tag    `json:"-"`
	// Verbatim keeps the labels as they are, and lets links lead to other shards.
	Verbatim bool `json:"-"`

	Effect `json:"-"`
}

// Effect is what came of weighing an operation.
type Effect struct {
	// Call is the one that it began or belongs to, and Written is its entry, if that was due.
	Call    *Call
	Written *Place
	// Repeated says that a call was open already.
	Repeated bool
	// elsewhere says that a result is due in an earlier shard, which is draining.
	elsewhere bool
	// Added counts its entries, up to the last. Withheld says that one was due, but may have been removed on purpose.
	Added    int
	last     *Place
	Withheld bool
}

// Place is where an entry is. One that is only planned has an index and no ID yet.
type Place struct {
	ID    objects.ID
	Shard string
	index int
	// seq is known only of one that this process has planned.
	seq uint64
}

func (p *Place) is(other *Place) bool { return p == other || !p.ID.IsZero() && p.ID == other.ID }
