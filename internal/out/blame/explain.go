package blame

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// turnReach is how many of a shard's entries may lie between a change and the prompt or the reply behind it.
const turnReach = 1 << 17

// sessionWeight is about the memory that reading one session takes.
const sessionWeight = 2 << 20

// Explain gives each author that is not nil its model and prompt.
func Explain(ctx context.Context, r verify.Source, all []*Author, doubts *view.Doubts) error {
	type place struct{ shard, session string }
	var order []place
	authors, seen := map[place][]*Author{}, map[*Author]bool{nil: true}
	for _, a := range all {
		if !seen[a] && a.Session != "" {
			at := place{a.shard, a.Session}
			if len(authors[at]) == 0 {
				order = append(order, at)
			}
			authors[at], seen[a] = append(authors[at], a), true
		}
	}
	type outcome struct {
		doubts view.Doubts
		err    error
	}
	explain := func(at place) (o outcome) {
		o.err = history{reader: r, doubts: &o.doubts}.explainSession(ctx, authors[at])
		return o
	}
	for o := range parallel.Map(slices.Values(order), func(place) int { return sessionWeight }, explain) {
		if doubts.Join(o.doubts); o.err != nil {
			return o.err
		}
	}
	return nil
}

// moment is a prompt, a reply or an intent.
type moment struct {
	time time.Time
	// text is the prompt, or else the model.
	text, parent string
}

// turns is what has been read of a session.
type turns struct {
	prompts, replies []moment
	// intents has a member, at first nil, for each that is sought.
	intents map[objects.ID]*moment
}

func (t *turns) take(r *objects.Record) {
	switch _, sought := t.intents[r.ID]; {
	case r.Type == shape.TypePrompt:
		t.prompts = append(t.prompts, moment{time: shape.TimeOf(r), text: shape.PromptText(r.Content)})
	case r.Type == shape.TypeModelCall:
		t.replies = append(t.replies, moment{shape.TimeOf(r), shape.ParseModelCall(r.Content).Model, shape.ParentOf(r)})
	case sought:
		t.intents[r.ID] = &moment{shape.TimeOf(r), jsonx.Text(jsonx.Member(r.Metadata, "hook"), "model"), shape.ParentOf(r)}
	}
}

// callOf returns an author's intent, or with none the change itself.
func (t *turns) callOf(a *Author) moment { return *cmp.Or(t.intents[a.Intent], &moment{time: a.Time}) }

// latest returns the last of some moments that comes before another and passes a test.
func latest(moments []moment, before moment, test func(moment) bool) (found moment) {
	for _, m := range moments {
		if !m.time.After(before.time) && m.time.After(found.time) && test(m) {
			found = m
		}
	}
	return found
}

func (h history) explainSession(ctx context.Context, authors []*Author) error {
	slices.SortFunc(authors, func(a, b *Author) int { return cmp.Compare(a.seq, b.seq) })
	first, last := authors[0], authors[len(authors)-1]
	t := turns{intents: map[objects.ID]*moment{}}
	for _, a := range authors {
		t.intents[a.Intent] = nil
	}
	read := func(q chain.Query, isLast func(*objects.Record) bool) error {
		q.Session, q.Types = first.Session, []string{shape.TypePrompt, shape.TypeModelCall, shape.TypeIntent, shape.TypeEnd}
		for r, err := range h.doubts.Withheld(h.reader.Log(first.shard, q)) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if t.take(r); isLast(r) {
				break
			}
		}
		return nil
	}
	err := read(chain.Query{NewestFirst: true, From: first.seq - min(first.seq, turnReach), To: last.seq + 1}, func(r *objects.Record) bool {
		return r.Type == shape.TypePrompt && r.Seq < first.seq && !slices.ContainsFunc(authors, func(a *Author) bool {
			return t.intents[a.Intent] == nil || t.callOf(a).time.Before(shape.TimeOf(r))
		})
	})
	// A hook may not name the model. The replies come from the transcript, at the turn's end.
	if err == nil && slices.ContainsFunc(authors, func(a *Author) bool { return t.callOf(a).text == "" }) {
		err = read(chain.Query{From: last.seq + 1, To: last.seq + turnReach}, func(r *objects.Record) bool {
			return (r.Type == shape.TypePrompt || r.Type == shape.TypeEnd) && shape.TimeOf(r).After(last.Time)
		})
	}
	for _, a := range authors {
		call := t.callOf(a)
		prompt := latest(t.prompts, call, func(moment) bool { return true })
		reply := latest(t.replies, call, func(m moment) bool { return m.parent == call.parent && !m.time.Before(prompt.time) })
		a.Prompt, a.Model = prompt.text, cmp.Or(call.text, reply.text)
	}
	return err
}
