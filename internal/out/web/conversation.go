package web

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

type sessionKey struct{ id, history string }

func keyOf(s *trail.Session) sessionKey { return sessionKey{s.ID, trail.HistoryOf(s.Shard)} }

// conversation is a session's steps, with those that a reader may want to jump to, each in order.
type conversation struct {
	*trail.Conversation
	turns, troubles []landmark
}

type landmark struct {
	trail.Place
	index int
	class draw.Class
}

// maxSteps bounds the conversations that are kept, all together.
const maxSteps = 400_000

func (st *state) conversation(ctx context.Context, s *trail.Session) (*conversation, error) {
	if c := st.conversations[keyOf(s)]; c != nil {
		return c, nil
	}
	c, outline := new(conversation), trail.Outline{Session: chain.Query{Session: s.ID}}
	if traces := st.atlas.traces[s.ID]; traces != nil {
		joined := map[string]bool{}
		for _, trace := range traces {
			joined[trace] = true
		}
		outline.Session.Join(joined)
	}
	var actions trail.Actions[landmark]
	add := func(r *objects.Record) error {
		mark := landmark{Place: trail.Place{Shard: r.Shard, Seq: r.Seq}}
		switch action := actions.Answered(r); {
		case action != nil:
			action.class = draw.ClassOfResult(r)
		case !outline.Session.InSession(&r.Entry):
		case r.Type == shape.TypeIntent:
			mark.class = draw.Orphaned
			actions.Begin(r, mark)
		case r.Type == shape.TypeError:
			mark.class = draw.Failed
			c.troubles = append(c.troubles, mark)
		case r.Type == shape.TypePrompt:
			c.turns = append(c.turns, mark)
		}
		return cmp.Or(outline.Add(r), ctx.Err())
	}
	for _, shard := range st.Verdict.Shards { // which has a shard before its successors
		if trail.HistoryOf(shard.ID) != trail.HistoryOf(s.Shard) || shard.Pruned || shard.Total == 0 {
			continue
		} else if err := st.readSession(shard.ID, outline.Session, add); err != nil {
			return nil, err
		}
	}
	c.Conversation = outline.Conversation(st.source)
	c.troubles = append(c.troubles, slices.DeleteFunc(actions.All, func(l landmark) bool { return l.class < draw.Refused })...)
	c.locate(c.turns)
	c.locate(c.troubles)
	kept := c.Len()
	for _, other := range st.conversations {
		kept += other.Len()
	}
	if kept > maxSteps {
		clear(st.conversations)
	}
	st.conversations[keyOf(s)] = c
	return c, nil
}

// readSession shows add, in order, a shard's entries that have the session's label and those that may belong to it without.
func (st *state) readSession(shard string, session chain.Query, add func(*objects.Record) error) error {
	var others []*objects.Record
	for r, err := range new(view.Doubts).Marked(verify.Pick(st.source, shard, st.atlas.unlabelled(session.Session, shard))) {
		if err != nil {
			return err
		} else if !session.InSession(&r.Entry) {
			others = append(others, chain.Detach(r))
		}
	}
	for r, err := range new(view.Doubts).Marked(st.source.Log(shard, session)) {
		for ; err == nil && len(others) > 0 && others[0].Seq < r.Seq; others = others[1:] {
			err = add(others[0])
		}
		if err == nil {
			err = add(r)
		}
		if err != nil {
			return err
		}
	}
	for _, r := range others {
		if err := add(r); err != nil {
			return err
		}
	}
	return nil
}

func (c *conversation) locate(marks []landmark) {
	places := make([]trail.Place, len(marks))
	for i := range marks {
		places[i] = marks[i].Place
	}
	indexes, _ := c.Find(places...)
	for i := range marks {
		marks[i].index = indexes[i]
	}
	slices.SortFunc(marks, func(a, b landmark) int { return cmp.Compare(a.index, b.index) })
}

// forget drops the conversations that a new entry may belong to.
func (st *state) forget(r *objects.Record) {
	sessions := []string{st.atlas.home(r.SessionID)}
	if owner := st.atlas.intents.Owner(r); owner != nil {
		sessions = append(sessions, st.atlas.home(*owner))
	}
	maps.DeleteFunc(st.conversations, func(key sessionKey, _ *conversation) bool { return slices.Contains(sessions, key.id) })
}

// How many bytes of a value a step shows, and the one that a link led to.
const stepLimit, currentLimit = 8 << 10, 256 << 10

// steps draws some of a conversation.
func (q *request) steps(c *conversation, from, count, current int) (drawn []*draw.Step, _ error) {
	const atOnce = 50 // since each may have megabytes
	var replies trail.Replies
	for end := min(from+count, c.Len()); from < end; from += atOnce {
		window, err := c.Window(q.ctx, from, min(atOnce, end-from))
		if err != nil {
			return nil, err
		}
		for i, step := range window {
			pen, g := draw.Pen{Limit: stepLimit, Linked: true}, trail.GistOf(step.Entry)
			if from+i == current {
				pen.Limit = currentLimit
			} else if replies.Repeats(g) {
				g.Text = ""
			}
			s := pen.Step(step.Entry, g)
			for _, result := range step.Results {
				pen.Answer(s, result)
			}
			for _, change := range step.Changes {
				pen.Change(s, change)
			}
			q.Mark(s)
			s.Depth, s.Current = step.Depth, from+i == current
			s.Open = s.Open || s.Current || s.Notable() || s.Absent != "" || len(s.Changes) > 0 || strings.Contains("command edit task", s.Kind)
			drawn = append(drawn, s)
		}
	}
	return drawn, nil
}
