package govern

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// ReviewReport is the dsm.policy.verify.v1 contract.
type ReviewReport struct {
	Schema string `json:"schema_version"`
	// Status is OK or VIOLATIONS_FOUND.
	Status  string        `json:"status"`
	Trust   verdict.Trust `json:"trust"`
	Allowed int           `json:"allowed"`
	Denied  int           `json:"denied"`
	Pending int           `json:"pending"`
	// Undecided counts registered agents' intents that no decision names, less those that never ran.
	Undecided int `json:"undecided"`
	// Unchecked counts the entries decided on that were erased, pruned or cut off on the record,
	// and those whose stored arguments cannot show whether a rule was applied rightly.
	Unchecked int       `json:"unchecked"`
	Findings  []Finding `json:"findings"`
}

// ReviewOptions says what a review demands.
type ReviewOptions struct {
	Keys []keys.Public
	// Complete makes an undecided intent a finding even if the rules would have allowed it.
	Complete bool
}

// Review makes every decision again and holds it against the trail. It shows what
// the holder of an agent's key did behind the recorder's back.
func Review(ctx context.Context, s *store.Store, options ReviewOptions) (*ReviewReport, error) {
	names, err := s.Reader().ShardNames()
	if err != nil {
		return nil, err
	} else if i := slices.IndexFunc(names, s.Files().LeavesOut); i >= 0 {
		return nil, fault.Refused("%s leaves out the shard %q, so the decisions cannot be held against the whole trail", s.Dir(), names[i]).WithHint(wholeBundleHint)
	}
	r, err := Load(ctx, s, options.Keys...)
	if err != nil {
		return nil, err
	}
	v := &review{rules: r, judged: map[objects.ID]*judged{}, requests: map[objects.ID]objects.ID{},
		past: newPast(r), undecided: map[objects.ID]*undecided{}, stopped: map[hookCall]*judged{},
		ReviewReport: ReviewReport{Schema: "dsm.policy.verify.v1", Status: "OK", Trust: verdict.TrustRepository, Findings: []Finding{}}}
	if len(options.Keys) > 0 {
		v.Trust = verdict.TrustPinned
	}
	for _, step := range r.steps {
		if step.void != nil {
			v.Findings = append(v.Findings, findingOn(step.entry, "void_record", "%q signed a %s that has no effect: %v", r.AgentOf(step.entry), step.entry.Type, step.void))
		}
	}
	infos, err := s.Shards()
	if err != nil {
		return nil, err
	}
	agents, trail := r.Agents(), map[string]bool{}
	for _, info := range infos {
		if agent, ok := strings.CutPrefix(info.Name, DecisionsPrefix); ok && r.identities[agent] == nil {
			agents = append(agents, agent)
		} else if !objects.Reserved(info.Name) {
			trail[info.Name] = true
		}
	}
	if len(r.steps) == 0 && len(agents) == 0 {
		return nil, fault.NotFound("there is nothing to verify: no agent is registered and no policy was set").WithHint("start with: dsm identity register AGENT")
	}
	// Decisions are read first: what they name was written before them.
	for _, agent := range agents {
		findings, err := r.replay(ctx, s, agent, v.takeDecision)
		if err != nil {
			return nil, err
		}
		v.Findings = append(v.Findings, findings...)
	}
	for _, j := range v.judged {
		trail[j.Shard] = true
	}
	maps.DeleteFunc(trail, func(name string, _ bool) bool { return objects.CheckShardName(name) != nil })
	verdicts, err := Verified(ctx, s, slices.Collect(maps.Keys(trail)), nil, v.takeEntry)
	if err != nil {
		return nil, err
	}
	if err := v.findUndecided(ctx, s, options.Complete); err != nil {
		return nil, err
	}
	v.finish(verdicts)
	return &v.ReviewReport, nil
}

type hookCall struct{ agent, session, key string }

type review struct {
	ReviewReport
	rules     *Rules
	past      *past
	undecided map[objects.ID]*undecided
	stopped   map[hookCall]*judged
	// judged is by entry, and requests gives the entry of each held decision.
	judged   map[objects.ID]*judged
	requests map[objects.ID]objects.ID
}

// judged is the decision that counts for an entry: the first that allows it, or else the last.
type judged struct {
	*Decision
	seen bool
	// content is the hash of what was asked, where an approval was needed and the body remains.
	content objects.ID
	// milder says how the stored arguments call for more than it did, if they do.
	milder string
	// wentOn means that the call was resumed or retried, and then judged by the arguments that it had by then.
	wentOn bool
}

func (j *judged) finding(code, format string, args ...any) Finding {
	return findingOn(&objects.Record{ID: j.ID, Entry: objects.Entry{Shard: DecisionsPrefix + j.Agent, Seq: j.Seq}}, code, format, args...)
}

func (v *review) takeDecision(d *Decision) {
	switch d.Verdict {
	case Allow:
		v.Allowed++
	case Pending:
		v.Pending++
		v.requests[d.ID] = d.Entry
	default:
		v.Denied++
	}
	if known := v.judged[d.Entry]; known == nil || known.Verdict != Allow {
		v.judged[d.Entry] = &judged{Decision: d}
	}
}

func (v *review) takeEntry(entry *objects.Record) error {
	agent, j := v.rules.AgentOf(entry), v.judged[entry.ID]
	if j != nil {
		v.compare(j, entry)
	}
	switch {
	case slices.Contains(goingOn(), entry.Type) && len(entry.Links) > 0 && v.judged[entry.Links[0]] != nil:
		v.judged[entry.Links[0]].wentOn = true
	case entry.Type == shape.TypeResult:
		v.takeResult(entry)
	case entry.Type == shape.TypeIntent && v.rules.identities[agent] != nil:
		v.takeIntent(entry, agent, j)
	}
	return nil
}

// takeIntent follows a hook's calls by their keys. If an agent runs a call that
// its hook stopped, the result comes with a second intent, marked late.
func (v *review) takeIntent(entry *objects.Record, agent string, j *judged) {
	call := hookCall{agent, entry.SessionID, string(jsonx.Member(entry.Metadata, "call"))}
	switch {
	case j == nil:
		intent := v.newUndecided(entry, agent)
		if v.undecided[entry.ID] = intent; intent.late {
			intent.stopped = v.stopped[call]
		}
	case j.Verdict == Allow:
		delete(v.stopped, call)
	case call.key != "":
		v.stopped[call] = j
	}
}

func (v *review) takeResult(entry *objects.Record) {
	outcome := shape.ParseResult(entry.Content).Outcome
	if link, ok := shape.IntentOf(entry); ok {
		j, intent := v.judged[link], v.undecided[link]
		if intent != nil && outcome == shape.OK { // an agent may report the stop itself as an error
			j = intent.stopped
		}
		switch {
		case intent != nil && intent.take(entry, outcome): // as when the rules could not be read
			delete(v.undecided, link)
		case j != nil && j.Verdict != Allow && j.Type == shape.TypeIntent && (outcome == shape.OK || outcome == shape.ToolError):
			v.Findings = append(v.Findings, findingOn(entry, "ran_without_leave", "the action %q ran, and decision %s says %s", j.Action, j.ID.Short(), j.Verdict))
		}
	}
}

func (v *review) compare(j *judged, entry *objects.Record) {
	if j.seen = true; entry.Erased {
		v.Unchecked++
	} else if !j.Call.IsZero() {
		content := append(slices.Clip(substanceOf(entry)), hookText(entry.Metadata, "cwd")+"\n"+proxiedServer(entry.Metadata)...)
		for _, blob := range entry.Blobs {
			content = append(slices.Clip(content), blob.ID[:]...)
		}
		j.content = objects.Sum(content)
	}
	if !v.rules.Describes(&j.Request, entry) || v.rules.overlooksNames(j.Decision, entry) {
		v.Findings = append(v.Findings, j.finding("decision_mismatch", "it describes another agent, type, action, tool, program or model than %s@%d has", entry.Shard, entry.Seq))
	} else if !entry.Erased {
		v.compareRule(j, entry)
	}
}

// substanceOf returns what an approval of an entry binds.
func substanceOf(entry *objects.Record) []byte {
	if name := actionOf(entry); shape.KindOfTool(name) != shape.OtherTool {
		return append(jsonx.Verbatim(name), jsonx.Sorted(rule.Substance(name, argsOf(entry), entry.Metadata))...)
	}
	return jsonx.Sorted(entry.Content)
}

// compareRule matches the stored arguments again. A recorder may have seen more than it
// stored, so only a decision that is milder than they call for is a finding.
func (v *review) compareRule(j *judged, entry *objects.Record) {
	policy := v.rules.marked[j.Policy]
	if policy == nil || len(policy.Rules) == 0 || entry.Type != shape.TypeIntent {
		return
	}
	call := recordedCall(entry)
	again := policy.Rules.Match(call)
	switch effect := policy.Rules.Effect(again); {
	case !call.Partial && (effect == rule.Deny && j.Verdict != Deny || effect == rule.Ask && j.Reason == permitted):
		j.milder = fmt.Sprintf("it says %s of %s@%d, and %s", j.Verdict, entry.Shard, entry.Seq, policy.Rules.Explain(again, call))
	case again != j.Match || again.Unsure && call.Partial:
		v.Unchecked++
	}
}

// Describes reports whether a request tells the truth about its entry. It may call
// an action or a model unreadable, as a recorder does with one it had to redact: that allows nothing.
func (r *Rules) Describes(q *Request, entry *objects.Record) bool {
	if q.Agent != r.AgentOf(entry) || q.Type != entry.Type || objects.Reserved(entry.Shard) && !q.SelfReference {
		return false
	}
	model := modelOf(entry.Metadata)
	if strings.Contains(model, redact.Mark) {
		model = ""
	}
	if *q != q.plain() && showsNames(entry) && q.action() != recordedAction(entry) {
		return false
	}
	return entry.Erased || (q.Action == "" || q.Action == actionOf(entry)) && (model == "" || q.Model == model || q.Model == unreadableModel)
}

// showsNames reports whether an entry still has the names that its recorder saw.
func showsNames(entry *objects.Record) bool {
	a, stored := rule.ActionOf(actionOf(entry), argsOf(entry), entry.Metadata), jsonx.Member(entry.Metadata, "stored")
	return a.Name != "" && !strings.Contains(a.Tool.Qualified()+a.Program, redact.Mark) &&
		jsonx.Member(stored, "metadata") == nil && (a.Tool != rule.Tool{} || jsonx.Member(stored, "args") == nil)
}

// overlooksNames reports whether a decision gets round a rule by leaving out its entry's tool or program.
func (r *Rules) overlooksNames(d *Decision, entry *objects.Record) bool {
	policy, whole := r.marked[d.Policy], d.Request
	if policy == nil || d.Verdict == Deny || d.Request != d.plain() || !showsNames(entry) {
		return false
	}
	whole.setAction(recordedAction(entry))
	return whole.turnsOnOtherNames(policy)
}

func (v *review) finish(verdicts map[string]*verdict.Shard) {
	// asked gives the entry that the owner was shown for each answer.
	asked := map[objects.ID]objects.ID{}
	for _, step := range v.rules.steps {
		if a, ok := step.record.(*answerRecord); ok {
			asked[step.entry.ID] = v.requests[a.Request]
		}
	}
	for _, j := range v.judged {
		shard, shown := verdicts[j.Shard], v.judged[asked[j.Answer]]
		switch {
		case !j.seen && shard != nil && (shard.Pruned || shard.PrunedRest > 0 || shard.Truncations > 0):
			v.Unchecked++
		case !j.seen:
			v.Findings = append(v.Findings, j.finding("entry_missing", "the entry that it decides on, %s, is not in %q", j.Entry, j.Shard))
		case j.milder != "" && j.wentOn:
			v.Unchecked++
		case j.milder != "":
			v.Findings = append(v.Findings, j.finding("decision_mismatch", "%s", j.milder))
		case j.Reason == approved && shown != nil && !shown.content.IsZero() && !j.content.IsZero() && shown.content != j.content:
			v.Findings = append(v.Findings, j.finding("approval_misused", "the owner approved %s, and %s asks for something else", shown.Entry.Short(), j.Entry.Short()))
		}
	}
	slices.SortStableFunc(v.Findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.Seq, b.Seq)) })
	if v.Undecided = len(v.undecided); len(v.Findings) > 0 {
		v.Status = "VIOLATIONS_FOUND"
	}
}
