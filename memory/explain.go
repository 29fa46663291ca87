package memory

import (
	"cmp"
	"context"

	"github.com/dsmlog/dsm/internal/explain"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
)

// Explanation is a Decision with its Support, Sources, Warnings and Verification.
// Its JSON method gives the agent_memory.explain.v1 contract of docs/memory.md,
// and Markdown and WriteTree render it. Ask OK before relying on it.
type Explanation = explain.Report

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
	return report, nil
}
