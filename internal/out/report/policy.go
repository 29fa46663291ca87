package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

// rulings gathers the recorded decisions of policies.
type rulings struct {
	Allowed, Denied, Held int
	listed                shortlist
}

// Total counts them all.
func (p *rulings) Total() int { return p.Allowed + p.Denied + p.Held }

// add takes a record if it is a decision. In an ordinary shard, where any writer
// could put one, it is not.
func (p *rulings) add(r *objects.Record) bool {
	agent, reserved := strings.CutPrefix(r.Shard, govern.DecisionsPrefix)
	if !reserved {
		return false
	}
	d, err := govern.ParseDecision(r)
	if err != nil {
		return false
	}
	s := &step{Step: &draw.Step{Entry: draw.Entry{ID: r.ID, Shard: r.Shard, Seq: r.Seq, Time: r.Time}, Session: r.SessionID, Source: agent, Title: d.Action},
		shard: r.Shard, seq: r.Seq, order: r.Time, size: 1}
	switch d.Verdict {
	case govern.Allow:
		p.Allowed++
	case govern.Deny:
		p.Denied++
	case govern.Pending:
		p.Held++
	default:
		return false
	}
	s.Class, s.Outcome, s.Why = draw.Ruling(d)
	s.Title, s.subject = text.Shorten(cmp.Or(s.Title, d.Type), maxPreview), d.Entry
	s.class = s.Class
	p.listed.offer(s, draw.MaxRows)
	return true
}

// rows returns the listed decisions, oldest first, and notes each in the step that it judged.
func (p *rulings) rows(steps map[objects.ID]*step) []*step {
	for _, s := range p.listed.steps {
		if s.Judged = steps[s.subject]; s.Judged != nil {
			s.Judged.Why = "Policy " + s.Outcome + " it: " + s.Why
		}
	}
	return slices.SortedFunc(slices.Values(p.listed.steps), inOrder)
}
