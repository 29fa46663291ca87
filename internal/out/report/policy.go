package report

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/govern"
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
	s := &step{entry: entry{ID: r.ID, Shard: r.Shard, Seq: r.Seq, Time: r.Time}, Session: r.SessionID, Source: agent, Title: d.Action, order: r.Time}
	switch d.Verdict {
	case govern.Allow:
		s.Class, s.Outcome, p.Allowed = succeeded, "allowed", p.Allowed+1
	case govern.Deny:
		s.Class, s.Outcome, p.Denied = refused, "denied", p.Denied+1
	case govern.Pending:
		s.Class, s.Outcome, p.Held = refused, "held", p.Held+1
	default:
		return false
	}
	if s.Title == "" {
		s.Title = d.Type
	}
	s.Title, s.Why, s.subject = text.Shorten(s.Title, maxPreview), text.Shorten(d.Explain(), maxText), d.Entry
	if d.Verdict == govern.Pending {
		s.Why = "it needs the owner's approval" // Explain speaks to the agent
	}
	p.listed.offer(s, maxRows)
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
