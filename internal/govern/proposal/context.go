// Package proposal is the gateway between a model and the trail. The provider
// proposes; the gateway checks form, honesty and boundaries, assigns a status
// and records all of it. No status says that a proposal is true.
package proposal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
)

// MaxContext and MaxAnswer are the largest inputs, in bytes.
const (
	MaxContext = 16 << 20
	MaxAnswer  = 1 << 20
)

type scope struct {
	User   string `json:"user_id"`
	Domain string `json:"domain"`
	Skill  string `json:"skill_id"`
}

func (s scope) whole() bool { return s.User != "" && s.Domain != "" && s.Skill != "" }

// Provider says who answered. It is part of what is hashed.
type Provider struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Model    string `json:"model"`
	Endpoint string `json:"base_url_label"`
}

// Context is what a proposal is asked for, and judged against.
type Context struct {
	Scope          scope           `json:"scope"`
	TaskType       string          `json:"task_type"`
	KnownInputs    json.RawMessage `json:"known_inputs"`
	RequiredChecks []string        `json:"required_checks"`
	// OutOfScope lists names that a proposal must not mention.
	OutOfScope []string          `json:"out_of_scope"`
	Provider   Provider          `json:"provider"`
	Records    []json.RawMessage `json:"records"`
	// DarylHash is passed over. It covers Daryl's prompt, which is not ours.
	DarylHash string `json:"input_context_hash"`

	validated, candidates, cases []json.RawMessage
	// foreign holds the scope names of the records that belong to others.
	foreign []string
}

// ParseContext reads a context file.
func ParseContext(text []byte) (*Context, error) {
	c := &Context{Provider: Provider{Kind: "file", Name: "submitted", Endpoint: "none"}}
	if err := input.Decode(text, c); err != nil {
		return nil, err
	}
	if !c.Scope.whole() {
		return nil, fault.Invalid(`"scope" needs "user_id", "domain" and "skill_id"`)
	}
	for i, record := range c.Records {
		if err := c.add(record); err != nil {
			return nil, fmt.Errorf("record %d: %w", i+1, err)
		}
	}
	return c, c.settle()
}

// AddRecords takes in more records, from JSON Lines.
func (c *Context) AddRecords(text []byte) (*Context, error) {
	for reader := input.NewLines(bytes.NewReader(text), MaxContext); ; {
		line, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return c, c.settle()
		} else if err != nil {
			return nil, err
		}
		if err := c.add(slices.Clone(line)); err != nil {
			return nil, fmt.Errorf("line %d: %w", reader.Number(), err)
		}
	}
}

func (c *Context) add(text []byte) error {
	var r struct {
		Kind     string   `json:"record_kind"`
		Entry    string   `json:"entry_type"`
		Status   string   `json:"epistemic_status"`
		TaskType string   `json:"task_type"`
		Checks   []string `json:"required_checks"`
		scope
	}
	if err := input.DecodeKnown(text, &r); err != nil {
		return err
	}
	switch {
	case r.Kind != "skill_memory_entry":
		return nil
	case !r.whole(): // passing over it would drop its required checks unnoticed
		return fault.Invalid(`a skill_memory_entry needs "user_id", "domain" and "skill_id"`)
	case r.scope != c.Scope:
		c.foreign = append(c.foreign, r.User, r.Domain, r.Skill)
		return nil
	case c.TaskType != "" && r.TaskType != c.TaskType:
		return nil
	case r.Entry == "case":
		c.cases = append(c.cases, text)
	case r.Status == "validated_rule":
		c.validated = append(c.validated, text)
	default: // a rule that nobody validated is a candidate, whatever it is called
		c.candidates = append(c.candidates, text)
	}
	c.RequiredChecks = append(c.RequiredChecks, r.Checks...)
	return nil
}

// settle puts the required checks in order.
func (c *Context) settle() error {
	c.RequiredChecks = slices.Compact(slices.Sorted(slices.Values(c.RequiredChecks)))
	if slices.ContainsFunc(slices.Concat(c.RequiredChecks, c.OutOfScope), func(name string) bool { return strings.TrimSpace(name) == "" }) {
		return fault.Invalid("a required check or an out-of-scope name is blank")
	}
	return nil
}

const instructions = `You propose; you do not decide. Answer with one JSON object and nothing else. Its members:
"proposal": a string.
"claimed_checks": a list of the required checks that you really did.
"claimed_check_coverage": a list with one {"check_id": string, "coverage": string} for each claimed check, saying how you did it.
"limitations": a list of strings. Name each required check that you did not do.
"candidate_rule_handling": a string. A candidate rule is an untested idea: never apply one as if it were established.
"truth_claim": false.
Stay inside the given scope. Promise no outcome, and give your answer no status.`

// Prompt returns the bytes that a provider is given, whose hash is the
// input_context_hash. Nothing from another scope is in them.
func (c *Context) Prompt() ([]byte, error) {
	list := func(records []json.RawMessage) []json.RawMessage { return append([]json.RawMessage{}, records...) }
	text, err := canon.UTF8.Marshal(map[string]any{
		"schema_version": "dsm.proposal.context.v1", "instructions": instructions,
		"scope": c.Scope, "task_type": c.TaskType, "known_inputs": c.KnownInputs, "required_checks": append([]string{}, c.RequiredChecks...),
		"validated_rules": list(c.validated), "candidate_rules": list(c.candidates), "cases": list(c.cases),
	})
	if err != nil {
		return nil, fault.Invalid("the context: %w", err)
	}
	return text, nil
}

// forbiddenNames returns what a proposal must not mention: the listed names, and
// those of other scopes that the prompt itself does not hold.
func (c *Context) forbiddenNames(prompt []byte) []string {
	given := fold(string(prompt))
	names := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(c.foreign))), func(name string) bool { return mentions(given, name) })
	return slices.Compact(slices.Sorted(slices.Values(append(names, c.OutOfScope...))))
}
