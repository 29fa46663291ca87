package otlp

import (
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// No span is a person's message. Each call of a model repeats the history, and a sub-agent's
// task, a grader's rubric and at times a tool's output have the role of the user too. So a
// prompt is the last such message of a trace's first call. A later one in the same trace is a
// prompt only if it follows the reply to that, with nothing between.

// maxPrompts bounds those that are remembered of a trace.
const maxPrompts = 16

// The members of a prompt's metadata: which of the user's messages it is, and whether
// it was only seen in the history of a later call.
const turnMember, historyMember = "turn", "from_history"

// prompt is a message that has been taken for a person's.
type prompt struct {
	said digest
	turn int
	// isFresh says that it came with the first call of its turn.
	isFresh bool
	// trace and node are those of that call, which began then.
	trace, node string
	began       time.Time
}

// asking is the span of a model's call.
type asking struct {
	record.Past
	failed bool
}

// addPrompt adds a call's question if that is a person's, and reports whether it is.
// from is the key of the item that brought it.
func (r *run) addPrompt(x *exchange, asked *asking, from string) (isPrompt bool) {
	if x.question == "" {
		return false
	}
	p := prompt{said: digestOf([]byte(x.question)), turn: x.questions, node: asked.Node, began: asked.Began}
	p.trace, p.isFresh = r.trace, x.isFresh
	latest := r.memory.peek(r.conversationKey()).prompts
	r.memory.use(r.traceKey(), func(n *note) (grown int) {
		isSame := func(known prompt) bool {
			return known.said == p.said && (known.turn == p.turn || !x.isFresh)
		}
		switch at := slices.IndexFunc(n.prompts, isSame); {
		case at >= 0:
			p, isPrompt = n.prompts[at], true
		case len(latest) > 0 && isSame(latest[0]) && (!x.isFresh || !latest[0].isFresh && p.began.Before(latest[0].began)):
			// With no span around them, the calls of one turn are traces of their own.
			p, isPrompt = latest[0], true
		case len(n.prompts) == 0, p.began.Before(n.prompts[0].began), x.isFresh && x.previous == n.answered && x.questions > 1:
			isPrompt, grown = true, noteCost
			n.keep(p)
		}
		if n.answered = (digest{}); isPrompt && !asked.failed {
			n.answered = p.said
		}
		return grown
	})
	if !isPrompt || p.node != asked.Node && !x.isFresh {
		return isPrompt
	}
	if r.conversation != "" {
		r.memory.use(r.conversationKey(), func(n *note) int { n.prompts = []prompt{p}; return 0 })
	}
	// Its key drops it if it is there. The call that first brought it may never have been written.
	at := record.Past{Began: asked.Began, Trace: r.trace, Parent: asked.Parent}
	metadata := object{}.withCount(turnMember, uint64(p.turn))
	if !p.isFresh {
		metadata = metadata.with(historyMember, []byte("true"))
	}
	key := fmt.Sprintf("%s-prompt-%d-%x", p.trace, p.turn, p.said[:8])
	r.add(Item{Key: key, Unless: from}, at, shape.TypePrompt, object{}.withText("prompt", []byte(x.question)), metadata)
	return true
}

// keep never changes the list in place, since a copy of the note may be in use.
func (n *note) keep(p prompt) {
	n.prompts = append(slices.Clone(n.prompts[max(0, len(n.prompts)-maxPrompts):]), p)
	slices.SortStableFunc(n.prompts, func(a, b prompt) int { return a.began.Compare(b.began) })
}

// resumePrompt notes one that is in the trail.
func (r *run) resumePrompt(p prompt) {
	r.memory.use(r.traceKey(), func(n *note) int { n.keep(p); n.answered = p.said; return noteCost })
	if r.conversation != "" {
		r.memory.use(r.conversationKey(), func(n *note) int { n.prompts = []prompt{p}; return 0 })
	}
}

// noteTool says that a tool has run since the last reply.
func (r *run) noteTool() {
	if r.memory.peek(r.traceKey()).answered != (digest{}) {
		r.memory.use(r.traceKey(), func(n *note) int { n.answered = digest{}; return 0 })
	}
}
