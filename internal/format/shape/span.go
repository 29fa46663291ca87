package shape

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
)
