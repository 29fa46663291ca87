package memory

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

const defaultDepth = 2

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
	codeWithheld  = "withheld_dependency"
	codeSource    = "unresolved_source_ref"
	codeCycle     = "cycle_detected"
	codeDepth     = "depth_limit_reached"
)

// ExplainOptions says where to look, how far, and whom to trust.
type ExplainOptions struct {
	// Shard is DefaultShard if empty.
	Shard string
	// Depth is how many levels of dependencies to follow, and 2 if zero. The direct
	// ones are always listed, and a negative depth is reported as 0.
	Depth int
	// Keys is as in [repo.VerifyOptions].
	Keys []keys.Public
}

func (o ExplainOptions) question(decision string) question {
	return question{decision, cmp.Or(o.Shard, DefaultShard), max(cmp.Or(o.Depth, defaultDepth), 0)}
}

// Explanation is a decision with what it rests on. Ask OK before relying on it.
type Explanation struct {
	Decision Record
	// These list each supporting record once, the nearest first.
	Facts, Hypotheses, Inferences, Decisions []Record
	Warnings                                 []Warning
	// Status is the verdict on the shard.
	Status verdict.Status

	asked   question
	problem *problem
	sources []ownedSource
	// root is the graph behind the lists, and trust the ground of the verdict.
	root  *node
	trust verdict.Trust
}

// OK reports whether the shard verifies.
func (e *Explanation) OK() bool { return e.Status == verdict.OK }

// Record is a stored claim.
type Record struct {
	// Hash is the entry's ID or, for an imported record, the hash that is cited.
	Hash       string         `json:"entry_hash"`
	Kind       Kind           `json:"kind"`
	Shard      string         `json:"shard"`
	Statement  string         `json:"statement"`
	Confidence *float64       `json:"confidence"`
	DependsOn  []string       `json:"depends_on"`
	SourceRefs []SourceRef    `json:"source_refs"`
	Evidence   []objects.Blob `json:"-"`
	Time       time.Time      `json:"-"`
}

// Warning is a gap in an explanation. docs/memory.md lists the codes, and the
// fields that each sets. Code is stable; Message is not.
type Warning struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Ref is a dependency as it was cited.
	Ref    string   `json:"ref,omitzero"`
	Shard  string   `json:"shard,omitzero"`
	Hash   string   `json:"entry_hash,omitzero"`
	Hashes []string `json:"entry_hashes,omitzero"`
}

// hasRef is true also of a dependency that was cited as the empty string.
func (w *Warning) hasRef() bool {
	return w.Ref != "" || w.Code == codeMissing || w.Code == codeErased || w.Code == codeWithheld
}

// Explain verifies a shard and traces a decision back to what it rests on. A
// shard that fails is explained as far as it can be read, and the explanation is
// then not OK. An unknown decision gives [repo.ErrNotFound], and another kind of
// entry [repo.ErrRefused]. With an error comes an explanation that is not OK,
// whose JSON and Markdown give that error.
func Explain(ctx context.Context, r *repo.Repo, decision string, o ExplainOptions) (*Explanation, error) {
	q := o.question(decision)
	e, err := explain(ctx, sourceOf(r), q, verifying(ctx, o.Keys))
	if err == nil {
		return e, nil
	}
	why := &problem{Code: codeFailed, Message: err.Error()}
	if coded := (codedError{}); errors.As(err, &coded) {
		why.Code = coded.code
	}
	return &Explanation{asked: q, problem: why}, err
}

func explain(ctx context.Context, r verify.Source, q question, options verify.Options) (*Explanation, error) {
	g, err := verifyGraph(ctx, r, q.Shard, options)
	if err != nil {
		return nil, err
	}
	root, err := g.decision(ctx, q)
	if err != nil {
		return nil, err
	}
	return g.explain(ctx, q, root)
}

// codedError is an error that the contract has a code of its own for.
type codedError struct {
	error
	code string
}

func (e codedError) Unwrap() error { return e.error }
