package otlp

import (
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// No span is a person's message. Each call of a model repeats the history, and a sub-agent's
// task, a grader's rubric and at times a tool's output have the role of the user too. So a
// prompt is the last such message of a trace's first call. A later one in the same trace is a
// prompt only if it follows the reply to that, with nothing between.

// maxPrompts bounds those that are remembered of a trace.
const maxPrompts = 16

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
	p.key = fmt.Sprintf("%s-prompt-%d-%x", r.trace, p.turn, p.said[:8])
	latest := r.memory.peek(r.conversationKey()).prompts
	r.memory.use(r.traceKey(), func(n *note) (grown int) {
		isSame := func(known prompt) bool { return known.said == p.said && (known.turn == p.turn || !x.isFresh) }
		switch at := slices.IndexFunc(n.prompts, isSame); {
		case at >= 0:
			p, isPrompt = n.prompts[at], true
		case len(latest) > 0 && isSame(latest[0]) && (!x.isFresh || !latest[0].isFresh && p.began.Before(latest[0].began)):
			// With no span around them, the calls of one turn are traces of their own.
			p, isPrompt = latest[0], true
		case len(n.prompts) == 0, p.began.Before(n.prompts[0].began), x.isFresh && x.previous == n.answered && x.questions > 1:
			p.isFresh, isPrompt, grown = x.isFresh, true, noteCost
			n.prompts = append(slices.Clone(n.prompts[max(0, len(n.prompts)-maxPrompts):]), p)
			slices.SortStableFunc(n.prompts, func(a, b prompt) int { return a.began.Compare(b.began) })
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
	r.add(Item{Key: p.key, Unless: from}, at, shape.TypePrompt, object{}.withText("prompt", []byte(x.question)), nil)
	return true
}

// noteTool says that a tool has run since the last reply.
func (r *run) noteTool() {
	if r.memory.peek(r.traceKey()).answered != (digest{}) {
		r.memory.use(r.traceKey(), func(n *note) int { n.answered = digest{}; return 0 })
	}
}

// overhear takes a log record that may hold a part of a call's exchange. These travel
// apart from their span, and whichever comes last brings the prompt.
func (r *run) overhear(l *logRecord, node, key string) {
	var x exchange
	var asked *asking
	r.memory.use(r.spanKey(node), func(n *note) (grown int) {
		if !n.heard[key] {
			if n.heard == nil {
				n.heard = map[string]bool{}
			}
			before := len(n.logged.question) + len(n.logged.reply)
			n.logged.readEvent(&l.event)
			n.heard[key], grown = true, 2*len(key)+max(0, len(n.logged.question)+len(n.logged.reply)-before)
		}
		x, asked = n.logged, n.awaits
		return grown
	})
	if name := string(l.name); asked != nil && (name == choiceEvent || name == detailsEvent) {
		r.addPrompt(&x, asked, key)
	}
}

// overheard returns what log records have told of a call whose span has no messages.
func (r *run) overheard(asked *asking) (x exchange) {
	r.memory.use(r.spanKey(asked.Node), func(n *note) int {
		if n.awaits = asked; n.logged.hasReply || asked.failed { // else more of the input may be on its way
			x = n.logged
		}
		return 0
	})
	return x
}
