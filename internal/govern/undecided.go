package govern

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
)

// undecided is an intent that no decision was seen for.
type undecided struct {
	agent, shard string
	seq          uint64
	time         time.Time
	// late says that it was recorded after the fact, so that it may never have been about to run.
	late bool
	// stopped is the decision on the call that it repeats, if it was recorded only after that ran.
	stopped *judged
	// objection is why the rules of its time would have stopped it, if they would.
	objection Reason
	// answered says that it has a result, and ran that one shows it to have run.
	answered, ran bool
}

func (v *review) newUndecided(entry *objects.Record, agent string) *undecided {
	// An erasure takes the mark with it.
	u := &undecided{agent: agent, shard: entry.Shard, seq: entry.Seq, time: entry.Time, late: entry.Erased || jsonx.Member(entry.Metadata, "late") != nil}
	u.objection = v.past.at(shape.TimeOf(entry)).wouldStop(agent, entry)
	return u
}

// take notes a result, and reports whether the call is now known never to have run.
func (u *undecided) take(result *objects.Record, outcome string) (neverRan bool) {
	u.answered = true
	// What a transcript calls paused went on in the background.
	u.ran = u.ran || outcome == shape.OK || u.late && outcome == shape.Paused ||
		outcome == shape.ToolError && (!u.late || failedRunning(result))
	return !u.ran && (outcome == shape.Denied || u.late && outcome == shape.ProtocolError)
}

// failedRunning reports whether a late call's error shows that it ran. A coding agent also
// gives one, and fires no hook, when it turns a call down, as for a file that was not read first.
// It tells of that in its transcript or its batch of calls, where only an exit code is proof.
func failedRunning(result *objects.Record) bool {
	retold := jsonx.Member(result.Metadata, "transcript") != nil || hookText(result.Metadata, "hook_event_name") == "PostToolBatch"
	return !retold || jsonx.Member(result.Metadata, "exit_code") != nil || bytes.Contains(bytes.ToLower(result.Content), []byte("exit code"))
}

// unstopped reports whether the rules would have stopped the call, and nothing did.
// A repeat of a call that they did stop is judged by that decision.
func (u *undecided) unstopped() bool {
	return u.objection != "" && u.stopped == nil && (u.ran || !u.late && !u.answered)
}

// wouldStop returns the rule that denies or holds an intent, or "". It leaves out the
// trust score and the rate limit, which count decisions.
func (r *Rules) wouldStop(agent string, intent *objects.Record) Reason {
	if !r.Binds(agent) {
		return ""
	}
	st, d := r.standing(agent), &Decision{Trust: 1, Request: Request{Agent: agent, Type: intent.Type, Model: modelOf(intent.Metadata)}}
	d.setAction(recordedAction(intent))
	if call := recordedCall(intent); !intent.Erased {
		if d.Match = st.match(call); d.Unsure && call.Partial { // the recorder may have seen that it does not match
			d.Match = rule.Match{}
		}
	}
	switch reason := st.objection(d); {
	case reason == unreadableAction && intent.Erased:
		return ""
	case reason == "" && d.needsApproval(st.Policy.Policy):
		return approvalRequired
	default:
		return reason
	}
}

// past gives the rules as they were at a time.
type past struct {
	all, then *Rules
	// inForce is when each step began to hold: at its time, and not before an earlier one.
	inForce []time.Time
}

func newPast(all *Rules) *past {
	p := &past{all: all, then: newRules(all.keys)}
	var latest time.Time
	for _, step := range all.steps {
		if step.entry.Time.After(latest) {
			latest = step.entry.Time
		}
		p.inForce = append(p.inForce, latest)
	}
	return p
}

// at returns rules that are good until the next call. Times that rise cost least.
func (p *past) at(t time.Time) *Rules {
	size, _ := slices.BinarySearchFunc(p.inForce, t, time.Time.Compare)
	if size < len(p.then.steps) {
		p.then = newRules(p.all.keys)
	}
	for _, step := range p.all.steps[len(p.then.steps):size] {
		p.then.take(step.entry, step.record)
	}
	return p.then
}

// findUndecided looks at the decisions again before it accuses anyone: an agent at
// work records an intent a moment before the decision on it.
func (v *review) findUndecided(ctx context.Context, s *store.Store, complete bool) error {
	const moment = 2 * time.Second
	agents := map[string]bool{}
	var newest time.Time
	for _, intent := range v.undecided {
		if complete || intent.unstopped() {
			if agents[intent.agent] = true; !intent.answered && intent.time.After(newest) {
				newest = intent.time
			}
		}
	}
	if !newest.IsZero() {
		time.Sleep(min(moment, newest.Add(moment).Sub(s.Files().Now())))
	}
	for agent := range agents {
		if _, err := v.rules.replay(ctx, s, agent, func(d *Decision) { delete(v.undecided, d.Entry) }); err != nil {
			return err
		}
	}
	for id, intent := range v.undecided {
		message := fmt.Sprintf("%q recorded an action on which the policy was not asked", intent.agent)
		if intent.unstopped() {
			message += fmt.Sprintf(", and which the rules would have stopped (%s)", intent.objection)
		} else if !complete {
			continue
		}
		v.Findings = append(v.Findings, Finding{"undecided", intent.shard, intent.seq, id, message})
	}
	return nil
}
