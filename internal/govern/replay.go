package govern

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// Finding is a governance entry that does not hold up. Code is stable.
type Finding struct {
	Code    string     `json:"code"`
	Shard   string     `json:"shard_id"`
	Seq     uint64     `json:"seq"`
	ID      objects.ID `json:"entry_id"`
	Message string     `json:"message"`
}

func findingOn(entry *objects.Record, code, format string, args ...any) Finding {
	return Finding{code, entry.Shard, entry.Seq, entry.ID, fmt.Sprintf(format, args...)}
}

// Decisions verifies an agent's decisions, makes each again from the rules, and
// fails unless all come out the same. What visit saw counts only if it does not fail.
func (r *Rules) Decisions(ctx context.Context, s *store.Store, agent string, visit func(*Decision)) error {
	findings, err := r.replay(ctx, s, agent, visit)
	if err == nil && len(findings) > 0 {
		f := findings[0]
		return fault.Damaged("%s@%d: %s", f.Shard, f.Seq, f.Message).WithHint("see all that is wrong with: dsm policy verify")
	}
	return err
}

// replayer follows one agent's decisions.
type replayer struct {
	agent string
	all   *Rules
	// then is the rules as the latest decision saw them.
	then *Rules
	// bounds are the steps that marked the agent's decisions and are not reached yet.
	bounds []step
	// missed are those whose mark named other decisions than the shard holds.
	missed []step
	// needed is how much of the rules the next decision must have seen.
	needed   uint64
	at       journal.Mark
	last     *Decision
	findings []Finding
	settled  bool
}

func (r *Rules) replay(ctx context.Context, s *store.Store, agent string, visit func(*Decision)) ([]Finding, error) {
	p := &replayer{agent: agent, all: r, then: newRules(r.keys)}
	for _, step := range r.steps {
		if _, marked := step.record.marks().After[agent]; marked && step.void == nil {
			p.bounds = append(p.bounds, step)
		}
	}
	slices.SortStableFunc(p.bounds, func(a, b step) int { return cmp.Compare(p.markOf(a).Size, p.markOf(b).Size) })
	shard := DecisionsPrefix + agent
	verdicts, err := Verified(ctx, s, []string{shard}, nil, func(entry *objects.Record) error {
		d, err := ParseDecision(entry)
		if p.passBounds(); err != nil {
			p.findings = append(p.findings, findingOn(entry, "decision_forged", "%v", err))
			p.at = journal.Mark{Size: entry.Seq + 1, Tip: entry.ID}
			return nil
		}
		// The rules may have grown since they were read.
		if d.Rules.Size > p.all.mark().Size || p.all.AgentOf(entry) == "" {
			if err := p.reload(ctx, s); err != nil {
				return err
			}
		}
		p.check(entry, d)
		p.at, p.last = journal.Mark{Size: entry.Seq + 1, Tip: entry.ID}, d
		visit(d)
		return nil
	})
	if err != nil {
		return nil, err
	}
	p.passBounds()
	for _, step := range slices.Concat(p.missed, p.bounds) {
		if mark := p.markOf(step); !WasCut(verdicts[shard].Cuts, mark, step.entry.Time) {
			p.findings = append(p.findings, findingOn(step.entry, "decisions_rolled_back",
				"it saw %d decisions of %q, ending with %s, and they have since been cut or rewritten", mark.Size, agent, mark.Tip))
		}
	}
	return p.findings, nil
}

// reload reads the rules again, until that brings nothing new.
func (p *replayer) reload(ctx context.Context, s *store.Store) error {
	if p.settled {
		return nil
	}
	fresh, err := Load(ctx, s)
	if err != nil {
		return err
	}
	p.settled = fresh.mark() == p.all.mark() && len(fresh.keys) == len(p.all.keys)
	p.all, p.then.keys = fresh, fresh.keys
	return nil
}

// passBounds takes in the records that were made at this point of the decisions.
func (p *replayer) passBounds() {
	for ; len(p.bounds) > 0 && p.markOf(p.bounds[0]).Size <= p.at.Size; p.bounds = p.bounds[1:] {
		if step := p.bounds[0]; p.markOf(step) == p.at {
			p.needed = max(p.needed, step.entry.Seq+1)
		} else {
			p.missed = append(p.missed, step)
		}
	}
}

func (p *replayer) markOf(s step) journal.Mark { return s.record.marks().After[p.agent] }

func (p *replayer) check(entry *objects.Record, d *Decision) {
	fail := func(code, format string, args ...any) {
		p.findings = append(p.findings, findingOn(entry, code, format, args...))
	}
	switch signer := p.all.keys[entry.Key]; {
	case d.Agent != p.agent || signer.Agent != p.agent && p.all.identities[signer.Agent] != nil:
		fail("decision_forged", "a decision on %q, signed by %q, is among those of %q", d.Agent, signer.Agent, p.agent)
		return
	case !p.all.holds(d.Rules):
		if !WasCut(p.all.cuts, d.Rules, d.Time) {
			fail("rules_rolled_back", "it saw %d entries of the rules, ending with %s, and %s holds no such thing", d.Rules.Size, d.Rules.Tip, rulesShard)
		}
		return
	case d.Rules.Size < max(p.needed, p.then.mark().Size):
		fail("stale_rules", "it leaves out %s@%d, which was in force by then", rulesShard, max(p.needed, p.then.mark().Size)-1)
		return
	}
	for _, step := range p.all.steps[len(p.then.steps):d.Rules.Size] {
		p.then.take(step.entry, step.record)
	}
	var before tally
	if p.last != nil {
		if before = p.last.Tally; !p.all.holds(p.last.Rules) {
			before = before.afterCut(d.Rules.Size)
		}
	}
	again := p.then.standing(p.agent).decide(d.Request, before, d.Time)
	if p.then.marked[d.Policy] == nil && d.Tally.SetBackFrom.IsZero() { // the first release did not keep it
		again.Tally.SetBackFrom = time.Time{}
	}
	if again.Verdict != d.Verdict {
		fail("decision_forged", "it says %s, but the rules give %s (%s)", d.Verdict, again.Verdict, again.Reason)
	} else if !again.equal(d) {
		fail("decision_forged", "its reason, trust score or tally is not what the rules give")
	}
}

// equal compares the content of two decisions.
func (d *Decision) equal(other *Decision) bool {
	a, b := d.Tally, other.Tally
	return d.Verdict == other.Verdict && d.Reason == other.Reason && d.Request == other.Request &&
		d.Policy == other.Policy && d.Answer == other.Answer && d.Rules == other.Rules && d.Trust == other.Trust &&
		a.Registration == b.Registration && a.Allowed == b.Allowed && a.Breaches == b.Breaches &&
		a.Window.Equal(b.Window) && a.SetBackFrom.Equal(b.SetBackFrom) && a.Used == b.Used && a.Floor == b.Floor && slices.Equal(a.Spent, b.Spent)
}
