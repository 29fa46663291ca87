package otlp

import (
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Two instrumentations may wrap one call, a framework's span around a client's. Neither need
// have seen all: one has the text and the cache's counts, the other perhaps only totals. So
// whichever comes first is the call, and the other says only what is still unsaid. Any sum
// over the entries is then right, and no reader has to resolve a tree to count.

// sights are the things that a span has seen of a call.
type sights uint8

const (
	sawCall sights = 1 << iota
	sawFailure
	// sawText is a model's reply, or a tool's result.
	sawText
	sawInput
	sawOutput
	sawCacheRead
	sawCacheWrite
)

func (s sights) plus(sight sights, seen bool) sights {
	if seen {
		return s | sight
	}
	return s
}

func seenOfModel(call shape.ModelCall, failed bool) sights {
	u := call.Usage
	return sawCall.plus(sawFailure, failed).plus(sawText, call.Text != "").plus(sawInput, u.InputTokens != nil).
		plus(sawOutput, u.OutputTokens != nil).plus(sawCacheRead, u.CacheReadTokens != nil).plus(sawCacheWrite, u.CacheWriteTokens != nil)
}

// of returns only these parts of a call.
func (s sights) of(call shape.ModelCall) shape.ModelCall {
	if s&sawText == 0 {
		call.Text = ""
	}
	u := &call.Usage
	for i, count := range [...]**int64{&u.InputTokens, &u.OutputTokens, &u.CacheReadTokens, &u.CacheWriteTokens} {
		if s&(sawInput<<i) == 0 {
			*count = nil
		}
	}
	return call
}

// wrapping is what the entries of a span, and of those around it and in it, have said.
type wrapping struct {
	// own is set once the span has come, so that it comes to the same if it is sent again.
	own *sights
	// around is said by the span or by one that it is in, and lasts until it has ended.
	around sights
	ended  time.Time
	// within is said by spans in it, the first of which began then.
	within sights
	began  time.Time
}

// overlaps tells a span in another from one that was only started under its context, later.
func overlaps(began, outerEnded time.Time) bool { return !began.After(outerEnded) }

// unsaid returns what a model's span has seen that no entry has said, and notes it as said.
func (r *run) unsaid(past record.Past, seen sights) (own sights) {
	r.wrap(past, "", func(w *wrapping, said sights) {
		if w.own == nil {
			w.own = new(seen &^ said)
		}
		own = *w.own
	})
	return own
}

// passOn lets a span that is no call stand between two that are the same one.
func (r *run) passOn(past record.Past) {
	if r.memory.peek(r.spanKey(past.Node)).within != 0 || r.memory.peek(r.spanKey(past.Parent)).around != 0 {
		r.unsaid(past, 0)
	}
}

// wrap has decide set a span's own sights, given what its relatives have said of the subject.
func (r *run) wrap(past record.Past, subject string, decide func(w *wrapping, said sights)) {
	r.memory.useBoth(r.spanKey(past.Node+subject), r.spanKey(past.Parent+subject), past.Parent != "", func(span, parent *note) {
		var around, within sights
		if overlaps(past.Began, parent.ended) {
			around = parent.around
		}
		if overlaps(span.began, past.Ended) {
			within = span.within
		}
		decide(&span.wrapping, around|within)
		span.around, span.ended = around|*span.own, past.Ended
		if said := within | *span.own; said != 0 {
			if parent.within == 0 || past.Began.Before(parent.began) {
				parent.began = past.Began
			}
			parent.within |= said
		}
	})
}

// toolCall is what tells one from another.
type toolCall struct {
	// called stands for the name and the arguments, and is zero if those were not captured.
	named, called digest
	seen          sights
}

func toolCallOf(name string, args []byte, result record.Result) toolCall {
	call := toolCall{named: digestOf([]byte(name)), seen: sawCall.plus(sawFailure, result.Outcome != shape.OK).plus(sawText, result.Value != nil)}
	if args != nil {
		call.called = digestOf([]byte(name), jsonx.Sorted(args))
	}
	return call
}

// repeatsTool reports whether a tool's span says nothing that the span directly around it
// or in it has not, as with an MCP client's and its server's. Other arguments make it
// another call, as when a tool calls itself.
func (r *run) repeatsTool(past record.Past, call toolCall) (repeats bool) {
	settle := func(w *wrapping, said sights) { repeats = w.settle(call.seen, said) }
	r.wrap(past, string(call.named[:]), settle)
	if call.called != (digest{}) {
		r.wrap(past, string(call.called[:]), settle)
	}
	return repeats
}

// settle is for an action, which is said whole or not at all.
func (w *wrapping) settle(seen, said sights) (repeats bool) {
	if w.own == nil {
		if w.own = &seen; seen&^said == 0 {
			w.own = new(sights)
		}
	}
	return *w.own == 0
}

// giveBack undoes the taking, for a span that is kept as it came.
func (s *span) giveBack() {
	for i := range s.attributes {
		s.attributes[i].taken = false
	}
	for i := range s.events {
		s.events[i].taken = false
	}
}
