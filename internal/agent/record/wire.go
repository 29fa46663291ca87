package record

import (
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/objects"
)

// A recorder sends a collector its operations in the form that they have in the spool, so
// they are weighed there as they would be here. The reply is a [Receipt].

// The limits of one request, besides the collector's on its bytes.
const (
	maxSentOps    = 512
	maxSentHeader = 1 << 20
	// maxSentBlobs bounds what its attachments come to once they are decoded.
	maxSentBlobs = 256 << 20
)

// sending is what a request says of an operation, and the spool does not keep.
type sending struct {
	Late     bool `json:"late,omitempty"`
	Verbatim bool `json:"verbatim,omitempty"`
	// Unredacted says that its recorder was told to keep secrets.
	Unredacted bool           `json:"unredacted,omitempty"`
	Imported   *plan.Imported `json:"imported,omitempty"`
	// Asks says that an action waits for it, and Requires that this needs a policy.
	Asks     bool `json:"asks,omitempty"`
	Requires bool `json:"requires,omitempty"`
	// Judged has the sizes of that action's name, arguments and metadata, which follow the
	// entries as they were captured. They are sent only where a policy binds.
	Judged *[3]int64 `json:"judged,omitempty"`
}

// Standing is what a collector tells a token's bearer of itself.
type Standing struct {
	Repository string `json:"repository"`
	Agent      string `json:"agent"`
	// Bound says that a policy decides on the agent's actions.
	Bound bool `json:"bound"`
}

// Receipt is a collector's answer, once all that it took of a request is durable.
type Receipt struct {
	Standing
	Time time.Time `json:"time"`
	// Operations are in the request's order.
	Operations []receipt `json:"operations"`
}

type receipt struct {
	// Call is the intent that the operation began or belongs to, and Entry its own.
	Call     objects.ID `json:"call,omitzero"`
	Entry    objects.ID `json:"entry,omitzero"`
	Added    int        `json:"added,omitempty"`
	Withheld bool       `json:"withheld,omitempty"`
	// Refused is why it will never be taken.
	Refused string `json:"refused,omitempty"`
	Hint    string `json:"hint,omitempty"`
	// Decision is absent if the policy must see more of the action first.
	Decision *ruling `json:"decision,omitempty"`
}

// ruling is a [Decision], whose result the collector has written if it stops the action.
type ruling struct {
	Outcome string `json:"outcome,omitempty"`
	Reason  string `json:"reason,omitempty"`
}
