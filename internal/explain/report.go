// Package explain traces a decision back to what it rests on, and renders the
// answer: as the agent_memory.explain.v1 contract, as Markdown, and as a tree.
package explain

import (
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// The fixed values of the contract.
const (
	schema = "agent_memory.explain.v1"
	scope  = "local tamper-evident; not external anchoring"

	statusOK    = "ok"
	statusError = "error"
)

// DefaultDepth is how many levels of dependencies are followed unless a caller says.
const DefaultDepth = 2

// The codes of errors.
const (
	codeNotFound    = "decision_not_found"
	codeNotDecision = "not_a_decision"
	codeFailed      = "explain_failed"
)

// The codes of warnings, in the order in which they are listed.
const (
	codeIntegrity = "integrity_failure"
	codeMissing   = "missing_dependency"
	codeErased    = "erased_dependency"
	codeSource    = "unresolved_source_ref"
	codeCycle     = "cycle_detected"
	codeDepth     = "depth_limit_reached"
)

// Report is an explanation, or the Error that there is none.
type Report struct {
	Schema       string        `json:"schema_version"`
	Status       string        `json:"status"`
	Query        Query         `json:"query"`
	Decision     *Record       `json:"decision,omitzero"`
	Support      *Chain        `json:"supporting_chain,omitzero"`
	Sources      []OwnedSource `json:"source_refs,omitzero"`
	Verification *Verification `json:"verification,omitzero"`
	Warnings     []Warning     `json:"warnings,omitzero"`
	Error        *Problem      `json:"error,omitzero"`

	// root is the graph behind the lists, and trust the ground of the verdict.
	root  *node
	trust verdict.Trust
}

// OK reports whether the decision was explained from a shard that verifies.
func (r *Report) OK() bool {
	return r.Verification != nil && r.Verification.Status == verdict.OK
}

// Query is what was asked.
type Query struct {
	// Decision is the reference as it was given.
	Decision string `json:"decision_hash"`
	Shard    string `json:"shard"`
	// Depth is the last level that is listed. The direct dependencies always are.
	Depth int `json:"depth"`
}

// Record is a memory record.
type Record struct {
	// Hash is the entry's ID or, for an imported record, the hash that is cited.
	Hash       string       `json:"entry_hash"`
	Kind       string       `json:"kind"`
	Shard      string       `json:"shard"`
	Statement  string       `json:"statement"`
	Confidence *canon.Float `json:"confidence"`
	DependsOn  []string     `json:"depends_on"`
	Sources    []Source     `json:"source_refs"`

	// The contract has no place for these.
	Time     time.Time      `json:"-"`
	Evidence []objects.Blob `json:"-"`
}

// Chain lists each supporting record once, in the order of a breadth-first walk.
type Chain struct {
	Facts      []*Record `json:"facts"`
	Hypotheses []*Record `json:"hypotheses"`
	Inferences []*Record `json:"inferences"`
	Decisions  []*Record `json:"decisions"`
}

// Source names an entry that a record cites.
type Source struct {
	Shard string `json:"shard"`
	Hash  string `json:"entry_hash"`
}

// OwnedSource is a source with the record that cites it.
type OwnedSource struct {
	Source
	OwnerHash string `json:"owner_entry_hash"`
	OwnerKind string `json:"owner_kind"`
}

// Verification is the verdict on the shard.
type Verification struct {
	Status verdict.Status `json:"local_status"`
	Hint   string         `json:"hint"`
	Scope  string         `json:"scope"`
}

// Warning is a gap in an explanation. Code is stable; Message is not.
type Warning struct {
	Code    string   `json:"code"`
	Message string   `json:"message"`
	Ref     *string  `json:"ref,omitzero"`
	Shard   string   `json:"shard,omitzero"`
	Hash    string   `json:"entry_hash,omitzero"`
	Hashes  []string `json:"entry_hashes,omitzero"`
}

// Problem is why there is no explanation.
type Problem struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// JSON returns the contract's text: sorted keys, indented, in ASCII, with a final newline.
func (r *Report) JSON() ([]byte, error) {
	text, err := canon.MarshalIndent(r)
	return append(text, '\n'), err
}
