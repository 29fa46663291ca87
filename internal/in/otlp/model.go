package otlp

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// addModel makes a model_call, after the prompt that it brings and before its error.
// The tools that the model asks for are no actions until they have spans.
func (r *run) addModel(s *span, past record.Past) {
	failure := s.failure()
	asked := &asking{Past: past, failed: failure != nil}
	x := s.takeExchange()
	s.attributes.takeRepetitions(r.conversation)
	if !x.hasInput && !x.hasReply {
		x = r.overheard(asked)
	}
	var metadata object
	if !r.addPrompt(&x, asked, past.Node) && x.isFresh {
		metadata = metadata.withText("input", []byte(x.question))
	}
	call := shape.ModelCall{Model: validText(s.attributes.take(modelKeys...).text()), Text: x.reply, Usage: takeUsage(s.attributes)}
	seen := seenOfModel(call, asked.failed)
	unsaid := r.unsaid(past, seen&^r.saidBeside(past, string(s.scopeName()), call, seen))
	if unsaid&^sawFailure == 0 {
		s.giveBack()
		r.addSpan(s, past)
	} else {
		if unsaid&sawCall == 0 {
			metadata = metadata.with(shape.RepeatsMember, []byte("true"))
		}
		metadata = r.withRest(metadata, s).withEvents(s)
		event, secrets := r.teller.ModelCall(past, r.secrets, r.labels(metadata), unsaid.of(call))
		r.items = append(r.items, Item{Key: past.Node, Event: event})
		r.learn(secrets, len(call.Text)+len(metadata))
	}
	if unsaid&sawFailure != 0 {
		at := record.Past{Began: s.end, Trace: r.trace, Parent: past.Node}
		r.add(Item{Key: past.Node + "-error", Unless: past.Node}, at, shape.TypeError, object{}.withText("message", failure), nil)
	}
}

func validText(text []byte) string { return strings.ToValidUTF8(string(text), "\uFFFD") }

func (s *span) takeExchange() (x exchange) {
	x.readAttributes(s.attributes)
	if s.droppedAttributes > 0 && !x.hasReply && slices.ContainsFunc(s.attributes, isFlatInput) {
		x.input = input{hasInput: true} // the last message that is left may be an old one
	}
	var told exchange
	for i := range s.events {
		s.events[i].taken = told.readEvent(&s.events[i])
	}
	if !x.hasReply {
		x.answer = told.answer
	}
	if !x.hasInput {
		x.input = told.input
	}
	return x
}

func isFlatInput(a attribute) bool {
	return hasPrefix(a.key, "llm.input_messages.") || hasPrefix(a.key, "gen_ai.prompt.")
}

// takeUsage takes one spelling of each count, since a span may have several.
func takeUsage(as attributes) shape.Usage {
	take := func(keys []string) (first *int64) {
		for _, key := range keys {
			if a := as.find(key); a != nil {
				if n := a.count(); n != nil && (first == nil || *first == *n) {
					first, a.taken = n, true
				}
			}
		}
		return first
	}
	u := shape.Usage{
		InputTokens: take(inputTokenKeys), OutputTokens: take(outputTokenKeys),
		CacheReadTokens: take(cacheReadKeys), CacheWriteTokens: take(cacheWriteKeys),
	}
	// The conventions count cached tokens as input. Anthropic's and Bedrock's own numbers,
	// which some instrumentations pass on, do not.
	if cached := shape.Sum(u.CacheReadTokens, u.CacheWriteTokens); cached != nil && u.InputTokens != nil && *u.InputTokens < *cached {
		u.InputTokens = shape.Sum(u.InputTokens, cached)
	}
	return u
}
