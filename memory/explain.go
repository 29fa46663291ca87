package memory

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/explain"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// Explanation is a decision with what it rests on. Ask OK before relying on it.
type Explanation struct {
	Decision Record
	// These list each supporting record once, the nearest first.
	Facts, Hypotheses, Inferences, Decisions []Record
	Warnings                                 []Warning
	// Status is the verdict on the shard.
	Status verdict.Status

	report *explain.Report
}

// Record is a stored claim.
type Record struct {
	// Hash is the entry's ID or, for an imported record, the hash that is cited.
	Hash       string
	Kind       Kind
	Statement  string
	Confidence *float64
	DependsOn  []string
	SourceRefs []SourceRef
	Evidence   []objects.Blob
	Time       time.Time
}

// Warning is a gap in an explanation. docs/memory.md lists the codes, and the
// fields that each sets. Code is stable; Message is not.
type Warning struct {
	Code, Message string
	// Ref is a dependency as it was cited.
	Ref         string
	Shard, Hash string
	Hashes      []string
}

// OK reports whether the shard verifies.
func (e *Explanation) OK() bool { return e.Status == verdict.OK }

// JSON returns what [Explain] found in the contract agent_memory.explain.v1.
func (e *Explanation) JSON() ([]byte, error) { return e.report.JSON() }

// Markdown returns the same as an audit report.
func (e *Explanation) Markdown() string { return e.report.Markdown() }

// WriteTree writes the same for a terminal.
func (e *Explanation) WriteTree(w io.Writer) { e.report.WriteTree(w) }

// ExplainOptions says where to look, how far, and whom to trust.
type ExplainOptions struct {
	// Shard is DefaultShard if empty.
	Shard string
	// Depth is how many levels of dependencies to follow, and 2 if zero.
	Depth int
	// Keys is as in [repo.VerifyOptions].
	Keys []keys.Public
}

// Explain verifies a shard and traces a decision back to what it rests on. A
// shard that fails is explained as far as it can be read, and the explanation is
// then not OK. An unknown decision gives [repo.ErrNotFound], and another kind of
// entry [repo.ErrRefused].
func Explain(ctx context.Context, r *repo.Repo, decision string, o ExplainOptions) (*Explanation, error) {
	q := explain.Query{Decision: decision, Shard: cmp.Or(o.Shard, DefaultShard), Depth: cmp.Or(o.Depth, explain.DefaultDepth)}
	report, err := explain.Explain(ctx, (*store.Store)(r), q, store.VerifyOptions{Keys: o.Keys})
	if err != nil {
		return nil, err
	}
	chain := report.Support
	return &Explanation{
		Decision: newRecord(report.Decision), Facts: convert(chain.Facts, newRecord), Hypotheses: convert(chain.Hypotheses, newRecord),
		Inferences: convert(chain.Inferences, newRecord), Decisions: convert(chain.Decisions, newRecord),
		Warnings: convert(report.Warnings, newWarning), Status: report.Verification.Status, report: report,
	}, nil
}

func newRecord(r *explain.Record) Record {
	return Record{
		Hash: r.Hash, Kind: Kind(r.Kind), Statement: r.Statement, Confidence: (*float64)(r.Confidence), DependsOn: r.DependsOn, Evidence: r.Evidence, Time: r.Time,
		SourceRefs: convert(r.Sources, func(s explain.Source) SourceRef { return SourceRef{Entry: s.Hash, Shard: s.Shard} }),
	}
}

func newWarning(w explain.Warning) Warning {
	return Warning{Code: w.Code, Message: w.Message, Ref: *cmp.Or(w.Ref, new("")), Shard: w.Shard, Hash: w.Hash, Hashes: w.Hashes}
}

func convert[From, To any](list []From, one func(From) To) (converted []To) {
	for _, item := range list {
		converted = append(converted, one(item))
	}
	return converted
}
