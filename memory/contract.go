package memory

import (
	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/verdict"
)

// contract is the shape of agent_memory.explain.v1.
type contract struct {
	Schema       string        `json:"schema_version"`
	Status       string        `json:"status"`
	Query        question      `json:"query"`
	Decision     Record        `json:"decision,omitzero"`
	Support      support       `json:"supporting_chain,omitzero"`
	Sources      []ownedSource `json:"source_refs,omitzero"`
	Verification verification  `json:"verification,omitzero"`
	Warnings     []Warning     `json:"warnings,omitzero"`
	Error        *problem      `json:"error,omitzero"`
}

type question struct {
	Decision string `json:"decision_hash"`
	Shard    string `json:"shard"`
	Depth    int    `json:"depth"`
}

type support struct {
	Facts      []Record `json:"facts"`
	Hypotheses []Record `json:"hypotheses"`
	Inferences []Record `json:"inferences"`
	Decisions  []Record `json:"decisions"`
}

// ownedSource is a source with the record that cites it.
type ownedSource struct {
	SourceRef
	OwnerHash string `json:"owner_entry_hash"`
	OwnerKind Kind   `json:"owner_kind"`
}

type verification struct {
	Status verdict.Status `json:"local_status"`
	Hint   string         `json:"hint"`
	Scope  string         `json:"scope"`
}

// problem is why there is no explanation.
type problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (e *Explanation) contract() *contract {
	c := &contract{Schema: "agent_memory.explain.v1", Status: "error", Query: e.asked, Error: e.problem}
	if e.problem == nil {
		c.Status, c.Decision, c.Sources, c.Warnings = "ok", e.Decision, e.sources, e.Warnings
		c.Support = support{e.Facts, e.Hypotheses, e.Inferences, e.Decisions}
		c.Verification = verification{e.Status, e.hint(), "local tamper-evident; not external anchoring"}
	}
	return c
}

func (e *Explanation) hint() string { return "dsm verify --shard " + text.Shell(e.asked.Shard) }

// JSON returns what [Explain] found in the contract agent_memory.explain.v1.
func (e *Explanation) JSON() ([]byte, error) {
	out, err := canon.MarshalIndent(e.contract())
	return append(out, '\n'), err
}

// MarshalJSON spells a whole confidence as 1.0, as the contract does.
func (r Record) MarshalJSON() ([]byte, error) {
	type fields Record
	return jsonx.Marshal(struct {
		fields
		Confidence *canon.Float `json:"confidence"`
	}{fields(r), (*canon.Float)(r.Confidence)})
}

// MarshalJSON keeps an empty Ref where the code has one.
func (w Warning) MarshalJSON() ([]byte, error) {
	type fields Warning
	if !w.hasRef() {
		return jsonx.Marshal(fields(w))
	}
	return jsonx.Marshal(struct {
		fields
		Ref string `json:"ref"`
	}{fields(w), w.Ref})
}
