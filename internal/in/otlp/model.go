package otlp

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// addModel makes a model_call, after the prompt that it brings and before its error.
// The tools that the model asks for are no actions until they have spans.
func (r *run) addModel(s *span) {
	past, failure := r.pastOf(s), s.failure()
	asked := &asking{Past: past, failed: failure != nil}
	x := s.takeExchange()
	if !x.hasInput && !x.hasReply {
		x = r.overheard(asked)
	}
	var metadata object
	if !r.addPrompt(&x, asked, past.Node) && x.isFresh {
		metadata = metadata.withText("input", []byte(x.question))
	}
	call := shape.ModelCall{
		Model: strings.ToValidUTF8(string(s.attributes.take(modelKeys...).text()), "\uFFFD"),
		Text:  strings.ToValidUTF8(x.reply, "\uFFFD"), Usage: takeUsage(s.attributes),
	}
	r.add(Item{Key: past.Node}, past, shape.TypeModelCall, call.Content(), r.withRest(metadata, s).withEvents(s))
	if failure != nil {
		at := record.Past{Began: s.end, Trace: r.trace, Parent: past.Node}
		r.add(Item{Key: past.Node + "-error"}, at, shape.TypeError, jsonx.Object{}.With("message", jsonx.Quote(nil, failure)), nil)
	}
}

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
	for i := range s.attributes {
		if a := &s.attributes[i]; isRepetition(a.key) {
			a.taken = true
		}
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
	u := shape.Usage{Input: take(inputTokenKeys), Output: take(outputTokenKeys), CacheRead: take(cacheReadKeys), CacheWrite: take(cacheWriteKeys)}
	var cached int64
	for _, count := range [...]*int64{u.CacheRead, u.CacheWrite} {
		if count != nil {
			cached += *count
		}
	}
	// The conventions count cached tokens as input. Anthropic's and Bedrock's own numbers,
	// which some instrumentations pass on, do not.
	if u.Input != nil && *u.Input < cached {
		*u.Input += cached
	}
	return u
}
