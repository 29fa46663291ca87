package otlp

import (
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// A framework that traces by callbacks does not make its span the current one, so a client's
// span of the same call lands beside it and not in it. Calls that run at once are side by side
// too, but each instrumentation sees a call once, and only spans of one call agree in all else.

const (
	// maxSiblings is how many of a span's calls are remembered. Spans of one call end together.
	maxSiblings = 32
	// siblingCost is about what each takes at most, with names of up to maxName bytes.
	siblingCost, maxName = 448, 100
)

// sibling is a model call under some span, as its spans have told of it.
type sibling struct {
	model         string
	input, output int64
	began, ended  time.Time
	said          sights
	// nodes are its spans, and scopes their instrumentations.
	nodes, scopes []string
}

// takes reports whether another call's span is one more of this call.
func (s *sibling) takes(other *sibling) bool {
	return s.input == other.input && s.output == other.output && !slices.Contains(s.scopes, other.scopes[0]) &&
		// One may give the model that was asked for, and the other its version.
		(strings.Contains(s.model, other.model) || strings.Contains(other.model, s.model)) &&
		(s.encloses(other) || other.encloses(s))
}

func (s *sibling) encloses(other *sibling) bool {
	return !s.began.After(other.began) && !s.ended.Before(other.ended)
}

// saidBeside returns what the spans beside a model's have said of its call, and notes what it has seen.
func (r *run) saidBeside(past record.Past, scope string, call shape.ModelCall, seen sights) (said sights) {
	u := call.Usage
	if past.Parent == "" || scope == "" || u.InputTokens == nil || u.OutputTokens == nil {
		return 0
	}
	own := &sibling{
		model: strings.Clone(text.Clip(call.Model, maxName)), input: *u.InputTokens, output: *u.OutputTokens, began: past.Began, ended: past.Ended,
		said: seen, nodes: []string{past.Node}, scopes: []string{strings.Clone(text.Clip(scope, maxName))},
	}
	r.memory.use(r.spanKey(past.Parent), func(n *note) int {
		// What a span that is sent again has said is in its own note.
		if slices.ContainsFunc(n.calls, func(s *sibling) bool { return slices.Contains(s.nodes, past.Node) }) {
			return 0
		}
		if at := slices.IndexFunc(n.calls, func(s *sibling) bool { return s.takes(own) }); at >= 0 {
			s := n.calls[at]
			said, s.said, s.nodes, s.scopes = s.said, s.said|seen, append(s.nodes, past.Node), append(s.scopes, scope)
			return siblingCost
		}
		if n.calls = append(n.calls, own); len(n.calls) > maxSiblings {
			n.calls = slices.Delete(n.calls, 0, 1)
			return 0
		}
		return siblingCost
	})
	return said
}
