package proposal

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const source = "agent_proposal_gateway_v0"

// Result is the agent_proposal.v0 contract.
type Result struct {
	Schema          string   `json:"schema_version"`
	Status          Status   `json:"status"`
	AllowedStatuses []Status `json:"allowed_statuses"`
	ModelProposed   bool     `json:"model_proposed"`
	Warnings        []Issue  `json:"warnings"`
	Rejections      []Issue  `json:"rejections"`
	Metadata        metadata `json:"metadata"`
	// Decision is the last record of the memory chain.
	Decision objects.ID `json:"decision_hash"`
}

// metadata is that of the decision record, which "anchor export" reads.
type metadata struct {
	Agent            string     `json:"agent_id"`
	DecisionKind     string     `json:"decision_kind"`
	Status           Status     `json:"validation_status"`
	BusinessDecision string     `json:"business_decision"`
	ContextHash      objects.ID `json:"input_context_hash"`
	OutputHash       objects.ID `json:"raw_output_hash"`
	Scope            scope      `json:"scope"`
	Provider         Provider   `json:"provider"`
}

// Submission is what is asked, and where the answer is recorded.
type Submission struct {
	Context        *Context
	Shard, Session string
}

// Submit gets an answer, validates it and records it, whatever its status. The
// context and the answer are attached, so their blobs' IDs are the two hashes.
func Submit(s *store.Store, sub Submission, get func(*Context) (*Answer, error)) (*Result, error) {
	c := sub.Context
	prompt, err := c.Prompt()
	if err != nil {
		return nil, err
	}
	// An answer may cost money, so first see that it could be recorded.
	agent, err := signerName(s, &sub)
	if err != nil {
		return nil, err
	}
	answer, err := get(c)
	if err != nil {
		return nil, err
	}
	output, err := answer.preimage(c.Provider)
	if err != nil {
		return nil, err
	}
	r := &Result{Schema: "agent_proposal.v0", AllowedStatuses: []Status{Accepted, NeedsReview, Rejected}, ModelProposed: true}
	r.Status, r.Rejections, r.Warnings = validate(c, prompt, answer)
	r.Metadata = metadata{Agent: cmp.Or(agent, c.Provider.Name), DecisionKind: "proposal_scaffold", Status: r.Status, BusinessDecision: "not_produced",
		ContextHash: objects.Sum(prompt), OutputHash: objects.Sum(output), Scope: c.Scope, Provider: c.Provider}
	if r.Status == Rejected {
		r.Metadata.DecisionKind = "rejected_proposal_audit"
	}
	if r.Decision, err = record(s, &sub, answer, r, prompt, output); err != nil {
		return nil, err
	}
	return r, nil
}

// signerName returns "" in an unsigned repository.
func signerName(s *store.Store, sub *Submission) (string, error) {
	_, err := s.Transact(sub.Shard, func(store.Position) ([]store.Event, error) { return nil, objects.CheckLabel("session", sub.Session) })
	identity, identityErr := s.Reader().Identity()
	if err = cmp.Or(err, identityErr); err != nil || !identity.Signed {
		return "", err
	}
	_, name, err := s.SignerOf(sub.Shard)
	return name, err
}

// appender adds memory records until one fails.
type appender struct {
	s   *store.Store
	sub *Submission
	err error
}

func (c *appender) add(claim memory.Claim, dependsOn ...objects.ID) (id objects.ID) {
	for _, dependency := range dependsOn {
		claim.DependsOn = append(claim.DependsOn, dependency.String())
	}
	if claim.SessionID, claim.Source = c.sub.Session, source; c.err == nil {
		id, c.err = memory.Add((*repo.Repo)(c.s), c.sub.Shard, claim)
	}
	return id
}

func (c *appender) fact(evidence []objects.Blob, format string, args ...any) objects.ID {
	return c.add(memory.Claim{Kind: memory.Fact, Statement: fmt.Sprintf(format, args...), Evidence: evidence})
}

func (c *appender) attach(name string, data []byte) []objects.Blob {
	blob, err := c.s.PutBlob(name, bytes.NewReader(data))
	c.err = cmp.Or(c.err, err)
	return []objects.Blob{blob}
}

// record writes the decision last, so a chain that a crash cut short decides nothing.
func record(s *store.Store, sub *Submission, answer *Answer, r *Result, prompt, output []byte) (objects.ID, error) {
	c, m := &appender{s: s, sub: sub}, &r.Metadata
	asked := c.fact(c.attach("context.json", prompt), "The context was %s, with the required checks %q.", m.ContextHash, sub.Context.RequiredChecks)
	provider := c.fact(nil, "The provider was %q (kind %q, model %q, endpoint %q).", m.Provider.Name, m.Provider.Kind, m.Provider.Model, m.Provider.Endpoint)
	bounds := c.fact(nil, "The scope was user %q, domain %q, skill %q.", m.Scope.User, m.Scope.Domain, m.Scope.Skill)
	answered := c.fact(c.attach("answer.json", output), "The answer was %s.", m.OutputHash)

	// Only accepted words become statements, which recall may hand to a later prompt.
	withheld := fmt.Sprintf("not repeated here, since it was not accepted. Read it with: dsm cat-file %s", m.OutputHash)
	structured, proposed := withheld, withheld
	if r.Status == Accepted {
		f, _ := answer.fields()
		structured, proposed = string(answer.structured), f.proposal
	}
	read := c.add(memory.Claim{Kind: memory.Inference, Statement: "The structured output: " + structured}, answered, provider)
	candidate := c.add(memory.Claim{Kind: memory.Hypothesis, Statement: candidatePrefix + proposed}, answered)
	judged := c.add(memory.Claim{Kind: memory.Inference, Statement: fmt.Sprintf("Validation gave %s. Rejections: %s. Warnings: %s.",
		r.Status, messages(r.Rejections), messages(r.Warnings))}, asked, bounds, answered)
	decision := c.add(memory.Claim{Kind: memory.Decision, Metadata: m, Statement: fmt.Sprintf(
		"The proposal is %s (%s). This is no business decision, and does not say that the proposal is true.", r.Status, m.DecisionKind)}, judged, read, candidate)
	return decision, c.err
}

const candidatePrefix = "Proposed, and not known to be true: "

func messages(issues []Issue) string {
	var texts []string
	for _, issue := range issues {
		texts = append(texts, fmt.Sprintf("%s (%s)", issue.Code, issue.Message))
	}
	return cmp.Or(strings.Join(texts, "; "), "none")
}

// Listed is a recorded proposal.
type Listed struct {
	Decision objects.ID `json:"decision_hash"`
	Time     time.Time  `json:"timestamp"`
	metadata
	// Proposal is empty unless it was accepted.
	Proposal string `json:"proposal"`
}

// List verifies a shard and returns its proposals of one status, or of any if that is "all".
func List(ctx context.Context, s *store.Store, shard string, status Status) ([]Listed, error) {
	listed, candidates := []Listed{}, map[objects.ID]string{}
	_, err := govern.Verified(ctx, s, []string{shard}, nil, func(r *objects.Record) error {
		if r.Source != source {
			return nil
		}
		item := Listed{Decision: r.ID, Time: r.Time}
		if content, ok := shape.ParseMemory(r); ok && r.Type == shape.TypeHypothesis {
			candidates[r.ID] = strings.TrimPrefix(content.Statement, candidatePrefix)
		}
		if r.Type != shape.TypeDecision || json.Unmarshal(r.Metadata, &item.metadata) != nil || item.Status == "" {
			return nil
		}
		for _, link := range r.Links {
			if item.Status == Accepted {
				item.Proposal += candidates[link]
			}
			delete(candidates, link)
		}
		if status == "all" || item.Status == status {
			listed = append(listed, item)
		}
		return nil
	})
	return listed, err
}
