package audit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/fault"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// The statuses of a trail that verifies. One that does not has the verdict's.
const (
	Compliant       = "COMPLIANT"
	ViolationsFound = "VIOLATIONS_FOUND"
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
	Policy *Policy       `json:"policy"`
	Shards []*Shard      `json:"shard_results"`
	// Findings are the verifier's that concern no audited shard.
	Findings []verdict.Finding `json:"findings"`
	Scope    string            `json:"scope"`
}

// Shard is the result for one shard, as far as Tip.
type Shard struct {
	ID       string     `json:"shard_id"`
	Status   string     `json:"status"`
	Total    uint64     `json:"total_entries"`
	Tip      objects.ID `json:"tip,omitzero"`
	Actions  int        `json:"actions_checked"`
	Sessions int        `json:"sessions_checked"`
	// Unchecked counts the entries whose content the rules could not see: erased or pruned
	// ones, and intents with no readable action.
	Unchecked   uint64            `json:"unchecked"`
	Truncations int               `json:"truncations"`
	Count       int               `json:"violation_count"`
	Violations  []Violation       `json:"violations"`
	Findings    []verdict.Finding `json:"findings"`

	// actions counts each session's intents, and listed finds an intent's violations.
	actions map[string]int
	listed  map[objects.ID][]int
}

// Violation is an entry that breaks a rule, which is named by its key in a plain policy file.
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
func Run(ctx context.Context, r store.Reader, p *Policy, options store.VerifyOptions, now time.Time) (*Report, error) {
	shards := map[string]*Shard{}
	shardOf := func(name string) *Shard {
		if shards[name] == nil {
			shards[name] = &Shard{ID: name, Violations: []Violation{}, actions: map[string]int{}, listed: map[objects.ID][]int{}}
		}
		return shards[name]
	}
	options.Visit = func(entry *objects.Record) error {
		if !objects.Reserved(entry.Shard) {
			shardOf(entry.Shard).take(entry, &p.Rules)
		}
		return nil
	}
	verified, err := r.Verify(ctx, options)
	if err != nil {
		return nil, err
	}
	report := &Report{Schema: schema, Status: Compliant, Time: now.UTC().Truncate(time.Second), Origin: verified.Origin, Trust: verified.Trust,
		Policy: p, Shards: []*Shard{}, Findings: append([]verdict.Finding{}, verified.Findings...),
		Scope: "COMPLIANT means that no recorded entry breaks these rules. It says nothing of what was not recorded, or of any law."}
	if verified.Journal != nil {
		report.Findings = append(report.Findings, verified.Journal.Findings...)
	}
	for _, v := range verified.Shards {
		if objects.Reserved(v.ID) {
			report.Findings = append(report.Findings, v.Findings...)
			continue
		}
		shard := shardOf(v.ID)
		if shard.conclude(v, &p.Rules); shard.Count > 0 {
			report.Status = ViolationsFound
		}
		report.Shards = append(report.Shards, shard)
	}
	if !verified.OK() {
		report.Status = string(verified.Status)
	} else if len(report.Shards) == 0 {
		return nil, fault.NotFound("there is no ordinary shard to audit").WithHint("list the shards with: dsm status")
	}
	return report, nil
}

func (s *Shard) take(entry *objects.Record, r *rules) {
	var action string
	violate := func(rule, format string, args ...any) {
		if s.Count++; s.Count <= maxListed {
			s.listed[entry.ID] = append(s.listed[entry.ID], len(s.Violations))
			s.Violations = append(s.Violations, Violation{Entry: entry.ID, Seq: entry.Seq, Time: entry.Time,
				Rule: rule, Detail: fmt.Sprintf(format, args...), Action: fmt.Sprintf("%.256s", action), Session: entry.SessionID})
		}
	}
	if entry.Erased {
		s.Unchecked++
	}
	if entry.Seq == 0 && !govern.Allows(r.AllowedShards, entry.Shard) {
		violate("allowed_shards", "the shard %q is not allowed", entry.Shard)
	}
	if _, known := s.actions[entry.SessionID]; !known && entry.SessionID != "" {
		s.actions[entry.SessionID] = 0
		s.Sessions++
	}
	// Labels outlive an erasure, so the rules on sources and counts still apply.
	switch entry.Type {
	case activity.TypeStart:
		if !govern.Allows(r.AllowedSources, entry.Source) {
			violate("allowed_sources", "the source %q is not allowed", entry.Source)
		}
	case activity.TypeIntent:
		action = govern.ActionName(entry.Content)
		switch named := govern.ActionOf(action, entry.Metadata); {
		case entry.Erased:
		case action == "" && r.AllowedActions == nil:
			s.Unchecked++
		case named.StoppedBy(r.ForbiddenActions):
			s.Actions++
			violate("forbidden_actions", "the action %.256q is forbidden%s", action, named.Doubt())
		default:
			if s.Actions++; !named.AllowedBy(r.AllowedActions) {
				violate("allowed_actions", "the action %.256q is not allowed", action)
			}
		}
		if s.actions[entry.SessionID]++; r.MaxActions != nil && s.actions[entry.SessionID]-1 == *r.MaxActions {
			violate("max_actions_per_session", "the session %q goes past %d actions here", entry.SessionID, *r.MaxActions)
		}
	case activity.TypeResult:
		for _, link := range entry.Links {
			for _, i := range s.listed[link] {
				s.Violations[i].Outcome = activity.ParseResult(entry.Content).Outcome
			}
		}
	}
}

func (s *Shard) conclude(v *verdict.Shard, r *rules) {
	s.Total, s.Tip, s.Truncations, s.Findings = v.Total, v.Tip, v.Truncations, append([]verdict.Finding{}, v.Findings...)
	if v.Pruned {
		// Its name is all that the rules can still see.
		if s.Unchecked = v.Total; s.Count == 0 && v.Total > 0 && !govern.Allows(r.AllowedShards, s.ID) {
			s.Count, s.Violations = 1, []Violation{{Entry: v.Tip, Seq: v.Total - 1, Rule: "allowed_shards", Detail: fmt.Sprintf("the pruned shard %q is not allowed", s.ID)}}
		}
	}
	switch s.Status = Compliant; {
	case v.Status != verdict.OK:
		// An entry that does not stand is no evidence against anyone.
		listed := len(s.Violations)
		s.Violations = slices.DeleteFunc(s.Violations, func(violation Violation) bool { return !v.Stands(violation.Seq) })
		s.Status, s.Count = string(v.Status), s.Count-listed+len(s.Violations)
	case s.Count > 0:
		s.Status = ViolationsFound
	}
}
