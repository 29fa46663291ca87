package rule

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tailscale/hujson"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
)

// File is a policy as someone wrote it.
type File struct {
	// Engine is "dsm", or the name of one of Daryl's adapters.
	Engine string
	Policy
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
	Allow      []string `json:"allow_actions"`
	Deny       []string `json:"deny_actions"`
	Sources    []string `json:"allow_sources"`
	MaxActions *int     `json:"max_actions"`
	Shards     []string `json:"allow_shards"`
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

// Parse reads a policy file, which may have comments and trailing commas, and fills in the defaults.
func Parse(text []byte) (*File, error) {
	// A comment may end the file, and must end with a line feed.
	text = append(slices.Clone(input.TrimMark(text)), '\n')
	tree, err := hujson.Parse(text)
	if err == nil {
		tree.Standardize() // which moves nothing, so lines keep their numbers
		text = tree.Pack()
	} else if bytes.Contains(text, []byte("//")) || bytes.Contains(text, []byte("/*")) { // plain JSON would blame the comment
		return nil, fault.Invalid("not valid JSON: %s", bytes.TrimPrefix([]byte(err.Error()), []byte("hujson: ")))
	}
	var head struct {
		Engine string `json:"engine"`
	}
	if err := input.DecodeKnown(text, &head); err != nil {
		return nil, err
	}
	f := &File{Engine: head.Engine, Policy: Policy{MinTrust: defaultMinTrust, TrustBaseline: DefaultBaseline}}
	switch f.Engine {
	case "":
		if f.Engine, err = "dsm", (proofreader{text}).policy(tree); err == nil {
			err = input.Decode(text, &f.Policy)
		}
	case "inkog":
		var file adapted[inkogRules]
		err = input.Decode(text, &file)
		r := file.Rules
		f.Checks = opaRules{r.Allow, r.Deny, r.Sources, r.Limits.MaxActions, r.Limits.Shards}.checks()
	case "opa":
		var file adapted[opaRules]
		err = input.Decode(text, &file)
		f.Checks = file.Rules.checks()
	default:
		err = fault.Invalid("unknown engine %.40q: want inkog or opa, or no engine for plain rules", f.Engine)
	}
	if err != nil {
		return nil, err
	}
	return f, f.checkValues()
}

func (r opaRules) checks() Checks {
	return Checks{AllowedActions: r.Allow, ForbiddenActions: r.Deny, AllowedSources: r.Sources, MaxActions: r.MaxActions, AllowedShards: r.Shards}
}
