package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/rule"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// The statuses of a trail that verifies. One that does not has the verdict's.
const (
	Compliant       = "COMPLIANT"
	ViolationsFound = "VIOLATIONS_FOUND"
	// Incomplete means that what could be checked breaks no rule, and some could not be.
	Incomplete = "INCOMPLETE"
)

const schema = "dsm.audit.v1"

// maxListed bounds the violations that a shard lists. All are counted.
const maxListed = 10_000

// Report is the dsm.audit.v1 contract.
type Report struct {
	Schema string        `json:"schema_version"`
	Status string        `json:"status"`
	Time   time.Time     `json:"timestamp"`
	Origin string        `json:"origin,omitempty"`
	Trust  verdict.Trust `json:"trust"`
	// Unchecked lists what the verdict under the audit does not cover.
	Unchecked []verdict.Subject `json:"unchecked"`
	Policy    *Policy           `json:"policy"`
	Period
	Shards []*Shard `json:"shard_results"`
	// Repositories is set in the audit of a fleet.
	Repositories []Repository `json:"repositories,omitempty"`
	// Waiting counts the events that this machine has yet to write, or to report as lost.
	Waiting int `json:"waiting"`
	// LeftOut names the shards that were to be audited, and that no bundle or archive holds.
	LeftOut []string `json:"shards_left_out,omitempty"`
	// Findings are the verifier's that concern no audited shard.
	Findings []verdict.Finding `json:"findings"`
	Scope    string            `json:"scope"`
}

// Period says what an audit covers, and what it lets pass.
type Period struct {
	// Since leaves out what happened before it.
	Since time.Time `json:"since,omitzero"`
	// AllowUnchecked calls a trail compliant that would be incomplete.
	AllowUnchecked bool `json:"allow_unchecked,omitzero"`
}

func (p Period) covers(t time.Time) bool { return p.Since.IsZero() || !t.Before(p.Since) }

// Shard is the result for one shard, as far as Tip.
type Shard struct {
	Repository string     `json:"repository,omitempty"`
	ID         string     `json:"shard_id"`
	Status     string     `json:"status"`
	Total      uint64     `json:"total_entries"`
	Tip        objects.ID `json:"tip,omitzero"`
	Actions    int        `json:"actions_checked"`
	Sessions   int        `json:"sessions_checked"`
	// Unchecked counts the entries whose content the rules could not see: erased, pruned or withheld
	// ones, intents with no readable action, and those that a rule may or may not deny.
	Unchecked uint64 `json:"unchecked"`
	// Withheld are those of them that a bundle leaves out.
	Withheld    uint64 `json:"withheld,omitempty"`
	Truncations int    `json:"truncations"`
	// Lost counts the events that gaps say were never recorded.
	Lost       int               `json:"lost"`
	Count      int               `json:"violation_count"`
	Violations []Violation       `json:"violations"`
	Findings   []verdict.Finding `json:"findings"`
	// Asked are the calls that the policy would hold for approval, which is no violation.
	AskedCount int         `json:"asked_count,omitzero"`
	Asked      []Violation `json:"asked,omitempty"`

	period Period
	// begun says that an entry of the period was seen.
	begun bool
	// sealedAt is the time of the last entry, if the shard is sealed.
	sealedAt time.Time
	sessions map[trail.Digest]session
}

// session is what is known of one. Its actions count from its start, whatever the period.
type session struct {
	// source is that of its start, if started.
	source  trail.Digest
	actions int
	started bool
	// counted and reported say that it is among the shard's Sessions and Violations.
	counted, reported bool
}

// Violation is an entry that breaks a rule, which is named by its key in a plain policy file or by its number.
type Violation struct {
	Entry   objects.ID `json:"entry_id"`
	Seq     uint64     `json:"seq"`
	Time    time.Time  `json:"timestamp,omitzero"`
	Rule    string     `json:"rule"`
	Detail  string     `json:"detail"`
	Action  string     `json:"action_name"`
	Session string     `json:"session_id"`
	// Outcome is that of the action's last result, which tells an attempt from a deed.
	Outcome string `json:"outcome,omitempty"`
}

// Run verifies the trail and applies the policy in the same pass, so that the
// bytes that are judged are the bytes that were verified.
func Run(ctx context.Context, r verify.Source, p *Policy, period Period, options verify.Options, now time.Time) (*Report, error) {
	shards := map[string]*Shard{}
	shardOf := func(name string) *Shard {
		if shards[name] == nil {
			shards[name] = &Shard{ID: name, Violations: []Violation{}, period: period, sessions: map[trail.Digest]session{}}
		}
		return shards[name]
	}
	var broken trail.Actions[listing]
	options.VisitJournal, options.Visit = true, func(entry *objects.Record) error {
		var seal journal.Seal
		if !objects.Reserved(entry.Shard) {
			shardOf(entry.Shard).take(entry, &p.Rules, &broken)
		} else if entry.Shard == journal.Shard && entry.Type == seal.Type() && json.Unmarshal(entry.Content, &seal) == nil {
			shardOf(seal.Shard).sealedAt = seal.LastTime
		}
		return nil
	}
	// The spool comes first, so that what is delivered meanwhile is seen in one place or both.
	waiting, err := waitingFor(r, options.Shards, period)
	if err != nil {
		return nil, err
	}
	verified, err := r.Verify(ctx, options)
	if err != nil {
		return nil, err
	}
	report := NewReport(p, period, now)
	report.Origin, report.Trust, report.Unchecked, report.Waiting = verified.Origin, verified.Trust, verified.Unchecked, waiting
	report.Findings = append(report.Findings, verified.Findings...)
	if verified.Bundle != nil && len(options.Shards) == 0 {
		report.Lacks(slices.DeleteFunc(slices.Clone(verified.Bundle.LeftOut), objects.Reserved)...)
	}
	if waiting > 0 && !period.AllowUnchecked {
		report.Status = Incomplete
	}
	if verified.Journal != nil {
		report.Findings = append(report.Findings, verified.Journal.Findings...)
	}
	for _, v := range verified.Shards {
		if objects.Reserved(v.ID) {
			report.Findings = append(report.Findings, v.Findings...)
			continue
		}
		shard := shardOf(v.ID)
		if shard.conclude(v, &p.Rules); shard.Status == ViolationsFound || report.Status == Compliant {
			report.Status = shard.Status
		}
		report.Shards = append(report.Shards, shard)
	}
	if !verified.OK() {
		report.Status = string(verified.Status)
	} else if len(report.Shards) == 0 && report.Status == Compliant {
		return nil, fault.NotFound("there is no ordinary shard to audit").WithHint("list the shards with: dsm status")
	}
	return report, nil
}

// waitingFor counts what this user's recorders owe to the shards, or to any if none is named.
func waitingFor(r verify.Source, shards []string, period Period) (int, error) {
	s := r.Reader()
	if s == nil { // only a repository has a spool
		return 0, nil
	}
	if recorded, err := verify.SessionShards(s); err == nil && slices.Contains(shards, recorded[len(recorded)-1]) {
		shards = append(slices.Clip(shards), view.SessionShard) // under which name they wait
	}
	backlog, err := record.Waiting(s.Dir(), shards...)
	if err != nil || !period.covers(backlog.Newest) {
		return 0, err
	}
	return backlog.Events + backlog.Lost, nil
}

func (s *Shard) take(entry *objects.Record, r *rule.Checks, broken *trail.Actions[listing]) {
	if l := broken.Answered(entry); l != nil {
		for i := l.from; i < l.to; i++ {
			l.shard.Violations[i].Outcome = shape.ParseResult(entry.Content).Outcome
		}
	}
	var action string
	listed := len(s.Violations)
	about := func(key, detail string) Violation {
		return Violation{Entry: entry.ID, Seq: entry.Seq, Time: entry.Time, Rule: key, Detail: detail, Action: fmt.Sprintf("%.256s", action), Session: entry.SessionID}
	}
	violate := func(key, format string, args ...any) {
		if s.Count++; s.Count <= maxListed {
			s.Violations = append(s.Violations, about(key, fmt.Sprintf(format, args...)))
		}
	}
	if entry.Type == shape.TypeGap {
		if gap := shape.GapOf(entry); s.period.covers(gap.Last) {
			s.Lost += gap.Lost
		}
	}
	key := trail.DigestOf(entry.SessionID)
	session := s.sessions[key]
	defer func() { s.sessions[key] = session }()
	if entry.Type == shape.TypeIntent {
		session.actions++
	}
	if !s.period.covers(entry.Time) {
		return
	}
	if entry.Erased {
		s.Unchecked++
	}
	if entry.Withheld {
		s.Withheld++
	}
	if !s.begun && !rule.Allows(r.AllowedShards, entry.Shard) {
		violate("allowed_shards", "the shard %q is not allowed", entry.Shard)
	}
	if s.begun = true; !session.counted && entry.SessionID != "" {
		session.counted = true
		s.Sessions++
	}
	// Labels outlive an erasure, so the rules on sources and counts still apply.
	switch entry.Type {
	case shape.TypeStart:
		if session.source, session.started = trail.DigestOf(entry.Source), true; !rule.Allows(r.AllowedSources, entry.Source) {
			violate("allowed_sources", "the source %q is not allowed", entry.Source)
		}
	case shape.TypeIntent:
		call := rule.RecordedCall(entry.Content, entry.Metadata, redact.Mark)
		switch action = call.Name; {
		case entry.Erased:
		case action == "" && r.AllowedActions == nil && len(r.ForbiddenActions)+len(r.Rules) > 0:
			s.Unchecked++
		default:
			s.Actions++
			if ruling := r.Judge(call); ruling.Effect == rule.Deny {
				violate(ruling.Rule, "%s", ruling.Detail)
			} else if ruling.Effect == rule.Ask {
				s.ask(about(ruling.Rule, ruling.Detail), r.Rules.MayDeny(call))
			}
		}
		// A session's start answers for the actions that name no other source.
		if answered := session.started && (entry.Source == "" || trail.DigestOf(entry.Source) == session.source); !answered && !rule.Allows(r.AllowedSources, entry.Source) {
			violate("allowed_sources", "the source %q is not allowed", entry.Source)
		}
		if r.MaxActions != nil && session.actions > *r.MaxActions && !session.reported {
			session.reported = true
			violate("max_actions_per_session", "the session %q goes past %d actions here", entry.SessionID, *r.MaxActions)
		}
		if len(s.Violations) > listed {
			broken.Begin(entry, listing{s, listed, len(s.Violations)})
		}
	}
}

// ask lists a call that would be held. If it may have been a denied one, the trail cannot be called compliant.
func (s *Shard) ask(call Violation, mayBeDenied bool) {
	if s.AskedCount++; s.AskedCount <= maxListed {
		s.Asked = append(s.Asked, call)
	}
	if mayBeDenied {
		s.Unchecked++
	}
}

// listing is where an intent's violations are in its shard's.
type listing struct {
	shard    *Shard
	from, to int
}

func (s *Shard) conclude(v *verdict.Shard, r *rule.Checks) {
	s.Total, s.Tip, s.Truncations, s.Findings = v.Total, v.Tip, v.Truncations, append([]verdict.Finding{}, v.Findings...)
	for _, cut := range v.Cuts {
		if !s.period.covers(cut.Time) { // what it cut off is older still
			s.Truncations--
		}
	}
	if v.PrunedRest > 0 && (s.sealedAt.IsZero() || s.period.covers(s.sealedAt)) {
		s.Unchecked = v.PrunedRest
	}
	if v.Pruned && (s.sealedAt.IsZero() || s.period.covers(s.sealedAt)) {
		// Its name is all that the rules can still see.
		if s.Unchecked = v.Total; s.Count == 0 && v.Total > 0 && !rule.Allows(r.AllowedShards, s.ID) {
			s.Count, s.Violations = 1, []Violation{{Entry: v.Tip, Seq: v.Total - 1, Rule: "allowed_shards", Detail: fmt.Sprintf("the pruned shard %q is not allowed", s.ID)}}
		}
	}
	switch s.Status = Compliant; {
	case v.Status != verdict.OK:
		// An entry that does not stand is no evidence against anyone.
		listed := len(s.Violations)
		s.Violations = slices.DeleteFunc(s.Violations, func(violation Violation) bool { return !v.Stands(violation.Seq) })
		s.Asked = slices.DeleteFunc(s.Asked, func(call Violation) bool { return !v.Stands(call.Seq) })
		s.Status, s.Count = string(v.Status), s.Count-listed+len(s.Violations)
	case s.Count > 0:
		s.Status = ViolationsFound
	case !s.period.AllowUnchecked && (s.Unchecked > 0 || s.Truncations > 0 || s.Lost > 0):
		s.Status = Incomplete
	}
}
