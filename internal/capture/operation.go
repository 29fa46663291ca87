package capture

import (
	"time"

	"github.com/dsmlog/dsm/objects"
)

// rule says on what in the trail an operation depends.
type rule string

const (
	// always appends the entry, after the intent if there is one.
	always rule = "always"
	// begin appends the intent unless the call has one.
	begin rule = "begin"
	// answer appends the result unless the call has it, and the intent if that is missing.
	answer rule = "answer"
	// settle is answer for what is told after the fact, and perhaps more than once.
	settle rule = "settle"
	// closeOpen appends the result once for each call of the session that has none.
	closeOpen rule = "close"
	// once appends the entry unless the session has it.
	once rule = "once"
)

// operation is one event, as a wish that is weighed under the shard's lock. It
// holds all that this takes, so it means the same now and later, from the spool.
type operation struct {
	Rule rule `json:"rule"`
	// Session is the label, and Key the hash, that entries have.
	Session     string    `json:"session,omitempty"`
	Key         string    `json:"key,omitempty"`
	KeyRepeats  bool      `json:"key_repeats,omitempty"`
	OnlyIfBegun bool      `json:"only_if_begun,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	// Outcome is that of the entry, if it is a result.
	Outcome string `json:"outcome,omitempty"`
	// Refusal says that the result is dsm's own, for a call that it stopped.
	Refusal bool         `json:"refusal,omitempty"`
	Links   []objects.ID `json:"links,omitempty"`

	// Either may be nil.
	intent, entry *entry

	effect
}

// effect is what came of an operation.
type effect struct {
	// call is the one that it began or belongs to, and written is its entry, if that was due.
	call    *callState
	written *place
	// repeated says that a call was open already.
	repeated bool
}

// place is where an entry is. One that is only planned has an index and no ID yet.
type place struct {
	id    objects.ID
	index int
}

// kind names the operation in a warning.
func (op *operation) kind() string {
	switch {
	case op.Outcome != "":
		return "result"
	case op.entry == nil:
		return "intent"
	}
	return op.entry.Type
}
