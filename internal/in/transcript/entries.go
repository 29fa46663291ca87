package transcript

import (
	"cmp"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Thread makes the events to record from what one transcript tells.
type Thread struct {
	record.Labels
	// Parent is the ID of the call that started its sub-agent, if it is one's.
	Path, Dir, Parent string
}

// From returns the metadata that names a transcript as an entry's source.
func From(path string) jsonx.Object { return jsonx.Object{}.WithText("transcript", path) }

// Nested adds to an intent's metadata its call's ID, and that of the call which it is under.
func Nested(metadata jsonx.Object, id, parent string) jsonx.Object {
	return metadata.WithText(shape.NodeMember, id).WithText(shape.ParentMember, parent)
}

// Details adds to a result's metadata what only a transcript tells of the call.
func (c Call) Details(metadata jsonx.Object) jsonx.Object {
	return metadata.With("exit_code", c.ExitCode).With("options", c.Options)
}

func (t Thread) labels(session, id string) record.Labels {
	return record.Labels{SessionID: cmp.Or(session, t.SessionID), Source: t.Source, Metadata: Nested(From(t.Path), id, t.Parent)}
}

func (t Thread) answered(c Call) record.Answered {
	return record.Answered{
		Action:      record.Action{Labels: t.labels(c.Session, c.ID), Name: c.Name, Args: c.Args, Key: c.ID, Dir: cmp.Or(c.Dir, t.Dir)},
		Result:      record.Result{Outcome: c.Outcome, Value: c.Result, Metadata: c.Details(From(t.Path))},
		OnlyIfBegun: c.Name == "" || c.again,
		Since:       c.Asked,
		Ended:       c.Ended,
	}
}

// told keys what has no ID by its time, which is the same at each reading.
func (t Thread) told(kind, session, id string, at time.Time, content []byte) record.Told {
	return record.Told{
		Labels: t.labels(session, ""), Type: kind, Key: cmp.Or(id, at.UTC().Format(time.RFC3339Nano)),
		At: at, Dir: t.Dir, Content: content,
	}
}

// Reply returns the event for a model call.
func (t Thread) Reply(r Reply) record.Told {
	event := t.told(shape.TypeModelCall, r.Session, r.ID, r.At, nil)
	event.Call = r.ModelCall
	return event
}

// Failure returns the event for an error.
func (t Thread) Failure(f Failure) record.Told {
	return t.told(shape.TypeError, "", f.Turn, f.Time, jsonx.Object{}.With("message", jsonx.Quote(nil, f.Message)))
}

func (t Thread) prompt(p Prompt) record.Told {
	return t.told(shape.TypePrompt, p.Session, p.ID, p.At, jsonx.Object{}.With("prompt", jsonx.Quote(nil, p.Text)))
}
