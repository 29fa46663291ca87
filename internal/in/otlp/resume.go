package otlp

import (
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// resumeEntries is how far back a sender's entries are read after a start.
const resumeEntries = 4096

// resume fills the memory from a sender's latest entries, newest first, so that a restart
// in the middle of a trace neither counts a call twice nor takes a task for a prompt.
func (rc *Receiver) resume(sender string, recent iter.Seq[*objects.Record]) {
	var steps []func()
	m, read := &mapping{Receiver: rc, sender: sender}, 0
	ends := endings{results: map[objects.ID]record.Result{}, failed: map[string]bool{}}
	for e := range recent {
		if read++; read > resumeEntries {
			break
		}
		metadata := jsonx.FieldsOf(e.Metadata)
		r := &run{mapping: m, trace: metadata.Text(shape.TraceMember)}
		if r.trace == "" {
			continue
		} else if e.SessionID != r.trace {
			r.conversation = e.SessionID
		}
		if shape.Joins(e) != "" {
			steps = append(steps, func() { r.name("") })
		}
		past := record.Past{Node: metadata.Text(shape.NodeMember), Parent: metadata.Text(shape.ParentMember)}
		past.Began, _ = time.Parse(time.RFC3339Nano, metadata.Text(shape.AskedMember)) // none is zero, as in a span
		past.Ended, _ = time.Parse(time.RFC3339Nano, metadata.Text(shape.EndedMember))
		if step := r.stepOf(e, past, ends); step != nil {
			steps = append(steps, step)
		}
	}
	for _, step := range slices.Backward(steps) {
		step()
	}
}

// endings are those of the calls whose first entries are yet to be read.
type endings struct {
	results map[objects.ID]record.Result
	// failed has the nodes of models' calls.
	failed map[string]bool
}

// stepOf returns what an entry does to the memory, which keeps nothing large of it.
func (r *run) stepOf(e *objects.Record, past record.Past, ends endings) func() {
	switch e.Type {
	case shape.TypePrompt:
		metadata := jsonx.FieldsOf(e.Metadata)
		p := prompt{said: digestOf([]byte(jsonx.Text(e.Content, "prompt"))), isFresh: !metadata.True(historyMember), trace: r.trace, began: past.Began}
		p.turn, _ = strconv.Atoi(string(metadata[turnMember])) // it is always there
		return func() { r.resumePrompt(p) }
	case shape.TypeError:
		ends.failed[past.Parent] = true
	case shape.TypeModelCall:
		call, scope := shape.ParseModelCall(e.Content), jsonx.Text(e.Metadata, "scope")
		seen := seenOfModel(call, ends.failed[past.Node])
		call.Text = ""
		return func() { r.saidBeside(past, scope, call, seen); r.unsaid(past, seen) }
	case shape.TypeResult:
		if intent, ok := shape.IntentOf(e); ok {
			given := shape.ParseResult(e.Content)
			ends.results[intent] = record.Result{Outcome: given.Outcome, Value: captured(given.Value, []byte{})}
		}
	case shape.TypeIntent:
		intent := shape.ParseIntent(e.Content)
		call := toolCallOf(intent.Action, captured(intent.Args, intent.Args), ends.results[e.ID])
		return func() { r.noteTool(); r.repeatsTool(past, call) }
	case shape.TypeSpan:
		return func() { r.passOn(past) }
	}
	return nil
}

// captured returns nil for a stored value that is null, and otherwise what stands for it.
func captured(stored, value []byte) []byte {
	if string(stored) == "null" {
		return nil
	}
	return value
}
