package shape

import (
	"bytes"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// The types of entry for OpenTelemetry's data that is neither an action nor a model's reply.
const (
	// TypeSpan is a part of a run. Its content is an object with a "name".
	TypeSpan = "span"
	// TypeLog is a log record. Its content is an object, as a rule with a "body".
	TypeLog = "log"
)

// The members of metadata that an entry has from its span.
const (
	// TraceMember is the ID of the trace, which is also the session's while no conversation is known.
	TraceMember = "trace"
	// EndedMember is when the span ended.
	EndedMember = "ended_at"
	// JoinsMember and RepeatsMember are true or absent: see [Joins] and [Repeats].
	JoinsMember   = "joins"
	RepeatsMember = "repeats"
)

// Joins returns the ID of a session whose entries belong to this entry's, or "". A span
// may be written before another of its trace names the conversation, and its label stays.
func Joins(r *objects.Record) string {
	if !isTrue(r.Metadata, JoinsMember) {
		return ""
	}
	// Only a trace's ID, which nobody can guess: else any writer could draw another's session into a bundle or an erasure.
	if trace := jsonx.Text(r.Metadata, TraceMember); IsTrace(trace) {
		return trace
	}
	return ""
}

// IsTrace reports whether a label has the form of a trace's ID.
func IsTrace(label string) bool {
	return len(label) == 32 && strings.Trim(label, "0123456789abcdef") == ""
}

// AwaitsSession reports whether an entry has its trace's ID for want of a conversation's.
func AwaitsSession(r *objects.Record) bool {
	return r.SessionID != "" && r.SessionID == jsonx.Text(r.Metadata, TraceMember)
}

// MayJoin reports whether a stored body is worth parsing for [Joins].
func MayJoin(body []byte) bool { return bytes.Contains(body, []byte(JoinsMember+`":true`)) }

// Repeats reports whether a model call only adds to another what a second instrumentation
// has seen of it. Its counts are in no other entry, but it is no further call.
func Repeats(r *objects.Record) bool {
	return r.Type == TypeModelCall && isTrue(r.Metadata, RepeatsMember)
}

// isTrue spares nearly every entry the parsing.
func isTrue(object []byte, name string) bool {
	return bytes.Contains(object, []byte(name+`":true`)) && string(jsonx.Member(object, name)) == "true"
}
