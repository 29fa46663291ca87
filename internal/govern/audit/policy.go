// Package audit checks a recorded trail against a policy file, after the fact,
// and signs what it found. It reads Daryl's policy format and its two adapters'.
package audit

import (
	"cmp"
	"encoding/json"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/govern/rule"
)

// Policy is the rules of an audit. An absent rule is not applied, and in each
// list * is any text.
type Policy struct {
	Engine string `json:"engine"`
	Rules  rules  `json:"rules"`
}

type rules struct {
	AllowedActions   []string `json:"allowed_actions,omitzero"`
	ForbiddenActions []string `json:"forbidden_actions,omitzero"`
	AllowedSources   []string `json:"allowed_sources,omitzero"`
	MaxActions       *int     `json:"max_actions_per_session,omitzero"`
	AllowedShards    []string `json:"allowed_shards,omitzero"`
}

type inkogRules struct {
	Allow   []string `json:"allow"`
	Deny    []string `json:"deny"`
	Sources []string `json:"sources"`
	Limits  struct {
		MaxActions *int     `json:"max_actions_per_session"`
		Shards     []string `json:"shards"`
	} `json:"limits"`
}

type opaRules struct {
	AllowedActions   []string `json:"allow_actions"`
	ForbiddenActions []string `json:"deny_actions"`
	AllowedSources   []string `json:"allow_sources"`
	MaxActions       *int     `json:"max_actions"`
	AllowedShards    []string `json:"allow_shards"`
}

// adapted is the file of an adapter. The last four members only describe it.
type adapted[Rules any] struct {
	Engine      string          `json:"engine"`
	Rules       Rules           `json:"rules"`
	ID          json.RawMessage `json:"policy_id"`
	Name        json.RawMessage `json:"name"`
	Version     json.RawMessage `json:"version"`
	Description json.RawMessage `json:"description"`
}

// ParsePolicy reads a policy file of any of the three shapes.
func ParsePolicy(text []byte) (*Policy, error) {
	var file struct {
		Engine string `json:"engine"`
	}
	err := input.DecodeKnown(text, &file)
	p := &Policy{Engine: file.Engine}
	switch {
	case err != nil:
	case p.Engine == "":
		p.Engine, err = "dsm", input.Decode(text, &p.Rules)
	case p.Engine == "inkog":
		var file adapted[inkogRules]
		err = input.Decode(text, &file)
		r := file.Rules
		p.Rules = rules{r.Allow, r.Deny, r.Sources, r.Limits.MaxActions, r.Limits.Shards}
	case p.Engine == "opa":
		var file adapted[opaRules]
		err = input.Decode(text, &file)
		p.Rules = rules(file.Rules)
	default:
		err = fault.Invalid("unknown engine %.40q: want inkog or opa, or no engine for plain rules", p.Engine)
	}
	if err == nil && p.Rules.MaxActions != nil && *p.Rules.MaxActions < 0 {
		err = fault.Invalid("the limit on a session's actions cannot be negative")
	}
	r := p.Rules
	return p, cmp.Or(err, rule.CheckNames(r.AllowedActions, r.ForbiddenActions, r.AllowedSources, r.AllowedShards))
}
