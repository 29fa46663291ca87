package record

import (
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Labels say whose event it is.
type Labels struct {
	SessionID, Source string
	// Metadata is a JSON object, or nil.
	Metadata []byte
}

// Action is something that an agent is about to do.
type Action struct {
	Labels
	Name string
	// Args is JSON as it was captured, with its secrets, or nil.
	Args []byte
	// Dir is the folder in which the call runs, if that is known.
	Dir string
	// Key is the source's own ID of the call, unique in its session. It pairs what
	// different processes record of the call, and shows what is a duplicate. It is
	// stored as a hash, so it must hold no secret.
	Key string
	// KeyRepeats marks a key that calls may share, such as a name and arguments.
	// Such a call is never a duplicate, and a result goes to the newest that is open.
	KeyRepeats bool

	repeated bool
	// project, if set, gives a redactor that knows the secrets of the project in Dir.
	project func() redact.Redactor
}

// Repeated tells a [Gate] that the call had begun before, and has not ended.
func (a Action) Repeated() bool { return a.repeated }

// Result is how an action ended.
type Result struct {
	Outcome string
	// Value and Metadata are JSON as it was captured, or nil.
	Value, Metadata []byte

	// The rest comes from [Stream.End]. The streams are redacted already.
	streams, stored jsonx.Object
	attachments     []*plan.Attachment
	redacted        int
}

// Answered is a call as a transcript tells of it.
type Answered struct {
	Action Action
	// A Result with no Outcome only makes sure that the intent is there.
	Result Result
	// OnlyIfBegun never makes up an intent.
	OnlyIfBegun bool
	// Since, if set, is when the model asked for the call. The search for it goes
	// back to a minute before, however many entries that is.
	Since time.Time
	// Ended, if set, is when the result came. What is recorded long after the fact
	// then has the times at which it happened, and is marked late.
	Ended time.Time
	// Changes are the tool's word on what it did to files.
	Changes []Change
}
