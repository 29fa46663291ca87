// Package shape knows what each type of entry holds, which intent a result
// answers, and whether it closes it. It does no I/O.
package shape

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// The types of entry.
const (
	TypeStart    = "session_start"
	TypeIntent   = "intent"
	TypeResult   = "result"
	TypeSnapshot = "snapshot"
	TypeUnparsed = "unparsed"
	TypeEnd      = "session_end"
	// TypePrompt is what a person sent to the agent.
	TypePrompt = "prompt"
	// TypeError is a failure of the run and of no one action, such as a turn that
	// the model's API ended. Its content is an object with a "message".
	TypeError = "error"
)

// The outcomes of an action.
const (
	OK            = "ok"
	ToolError     = "tool_error"
	ProtocolError = "protocol_error"
	Denied        = "denied"
	Cancelled     = "cancelled"
	Paused        = "paused"
	Unknown       = "unknown"
)

var outcomes = [...]string{OK, ToolError, ProtocolError, Denied, Cancelled, Paused, Unknown}

// CheckOutcome refuses a word that is not an outcome.
func CheckOutcome(outcome string) error {
	if !slices.Contains(outcomes[:], outcome) {
		return fault.Invalid("unknown outcome %.80q", outcome).WithHint("use one of: %s", strings.Join(outcomes[:], ", "))
	}
	return nil
}

// Failed reports whether an outcome is an error of the tool or of the protocol.
func Failed(outcome string) bool { return outcome == ToolError || outcome == ProtocolError }

// MayHaveRun reports whether an outcome leaves open what the action did. Calling
// an action off does not undo it, and a tool is free to go on.
func MayHaveRun(outcome string) bool { return outcome == Cancelled || outcome == Unknown }

// ErrorMessage returns the message in the content of a [TypeError] entry, or "".
func ErrorMessage(content []byte) string { return jsonx.Text(content, "message") }

// Intent is the content of an intent.
type Intent struct {
	Action string
	Args   json.RawMessage
	// Refused names the session's limit that kept the action from running, if one did.
	Refused string
}

// Content returns the stored form. Args must be valid JSON, or empty for null.
func (i Intent) Content() json.RawMessage {
	out := jsonx.Quote(append(make([]byte, 0, len(i.Action)+len(i.Args)+32), `{"action":`...), i.Action)
	out = appendValue(append(out, `,"args":`...), i.Args)
	if i.Refused != "" {
		out = jsonx.Quote(append(out, `,"refused":`...), i.Refused)
	}
	return append(out, '}')
}

// ParseIntent reads what it can of an intent's content. Args is a slice of it.
func ParseIntent(content []byte) (i Intent) {
	err := jsonx.Members(content, func(name, value []byte) {
		switch string(name) {
		case "action":
			i.Action, _ = jsonx.String(value)
		case "args":
			i.Args = value
		case "refused":
			i.Refused, _ = jsonx.String(value)
		}
	})
	if err != nil {
		return Intent{}
	}
	return i
}

// Result is the content of a result.
type Result struct {
	Outcome string
	Value   json.RawMessage
}

// Content returns the stored form. Value must be valid JSON, or empty for null.
func (r Result) Content() json.RawMessage {
	out := jsonx.Quote(append(make([]byte, 0, len(r.Value)+48), `{"outcome":`...), r.Outcome)
	return append(appendValue(append(out, `,"result":`...), r.Value), '}')
}

// ParseResult reads a result's content. Value is a slice of it. An outcome that
// is erased, absent or none of the known ones is [Unknown].
func ParseResult(content []byte) Result {
	r := Result{Outcome: Unknown}
	err := jsonx.Members(content, func(name, value []byte) {
		switch string(name) {
		case "outcome":
			text, _ := jsonx.String(value)
			if i := slices.Index(outcomes[:], text); i >= 0 {
				r.Outcome = outcomes[i]
			}
		case "result":
			r.Value = value
		}
	})
	if err != nil {
		return Result{Outcome: Unknown}
	}
	return r
}

func appendValue(dst, value []byte) []byte {
	if len(value) == 0 {
		return append(dst, "null"...)
	}
	return append(dst, value...)
}

// IntentOf returns the ID of the intent that a record answers, if it is a result
// that names one. Only its first link counts.
func IntentOf(r *objects.Record) (intent objects.ID, ok bool) {
	if r.Type != TypeResult || len(r.Links) == 0 {
		return intent, false
	}
	return r.Links[0], true
}

// Closes reports whether a result with an outcome is final. After a pause another is due.
func Closes(outcome string) bool { return outcome != Paused }

// Closed returns the intent of which a record is a final result, or else the zero ID.
func Closed(r *objects.Record) objects.ID {
	if intent, ok := IntentOf(r); ok && Closes(ParseResult(r.Content).Outcome) {
		return intent
	}
	return objects.ID{}
}

// SetsPhase reports whether an entry's type shows if its session is open. A
// recorder that resumes a session writes one of these after its end.
func SetsPhase(r *objects.Record) bool {
	return r.Type == TypeIntent || r.Type == TypeStart || r.Type == TypeSnapshot || r.Type == TypeEnd
}

// AloneMember is true in the metadata of an intent that is its session's only action.
const AloneMember = "alone"

// IsAlone reports whether a record is such an intent. Its final result ends the session.
func IsAlone(r *objects.Record) bool { return r.Type == TypeIntent && isTrue(r.Metadata, AloneMember) }

// LateMember is true in the metadata of an entry that was written after the fact.
const LateMember = "late"

// AskedMember is the member of a late intent's metadata that says when the model asked for the call.
const AskedMember = "asked_at"

// IsLate reports whether an entry says that it was written after the fact.
func IsLate(r *objects.Record) bool {
	return string(jsonx.Member(r.Metadata, LateMember)) == "true" || jsonx.Member(r.Metadata, AskedMember) != nil
}

// TimeOf returns when an intent's call was made, which for one from a transcript is before its entry.
func TimeOf(intent *objects.Record) time.Time {
	if text := jsonx.Text(intent.Metadata, AskedMember); text != "" { // or each entry would cost an error
		if asked, err := time.Parse(time.RFC3339Nano, text); err == nil && asked.Before(intent.Time) {
			return asked
		}
	}
	return intent.Time
}

// AsLabel returns text if an entry can hold it as a label, and otherwise "".
func AsLabel(text string) string {
	if objects.CheckLabel("", text) != nil {
		return ""
	}
	return text
}
