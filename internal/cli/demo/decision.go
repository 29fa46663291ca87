package demo

import (
	"context"
	"errors"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

func (t *tour) decide(context.Context) error {
	// Each claim names earlier ones by their places in the shard.
	for _, claim := range []memory.Claim{
		{Kind: memory.Fact, Statement: "The customer says that order 1042 arrived broken.", SourceRefs: []memory.SourceRef{{Entry: shard + "@0"}}},
		{Kind: memory.Hypothesis, Statement: "It broke in transit.", Confidence: new(0.7)},
		{Kind: memory.Inference, Statement: "The shop bears the loss.", Confidence: new(0.8), DependsOn: []string{"agent_memory@0", "agent_memory@1"}},
		{Kind: memory.Decision, Statement: "Refund order 1042 in full.", Confidence: new(0.9), DependsOn: []string{"agent_memory@2"}},
	} {
		claim.SessionID, claim.Source = "ticket-7", "support-agent"
		id, err := memory.Add((*repo.Repo)(t.store), memory.DefaultShard, claim)
		if err != nil {
			return err
		}
		t.decision = id
	}
	return t.log(memory.DefaultShard)
}

func (t *tour) explain(ctx context.Context) error {
	why, err := memory.Explain(ctx, (*repo.Repo)(t.store), t.decision.String(), memory.ExplainOptions{Keys: []keys.Public{t.key}})
	if err != nil {
		return err
	}
	if t.Explanation(why); !why.OK() {
		return errors.New("the memory shard does not verify, where it should")
	}
	return nil
}
