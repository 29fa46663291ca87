package memory_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "dsm-example-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	r, err := repo.Init(dir, repo.InitOptions{Options: repo.Options{Key: keys.Generate()}})
	check(err)
	defer r.Close()

	fact, err := memory.Add(r, memory.DefaultShard, memory.Claim{Kind: memory.Fact, Statement: "The parcel arrived broken."})
	check(err)
	decision, err := memory.Add(r, memory.DefaultShard, memory.Claim{
		Kind: memory.Decision, Statement: "Refund order 1042.", DependsOn: []string{fact.String()}, Confidence: new(0.9),
	})
	check(err)

	why, err := memory.Explain(ctx, r, decision.String(), memory.ExplainOptions{})
	check(err)
	fmt.Println(why.OK(), why.Decision.Statement, why.Facts[0].Statement)

	found, err := memory.Recall(ctx, r, "broken parcel", memory.RecallOptions{})
	check(err)
	origins, err := memory.Provenance(ctx, r, []string{found.Matches[0].ID.String()})
	check(err)
	fmt.Println(found.Matches[0].Snippet, origins.Entries[0].Status)

	pack, err := memory.Context(ctx, r, "parcel", memory.ContextOptions{MaxTokens: 200})
	check(err)
	fmt.Println(pack.Cited[0] == fact, pack.Tokens <= 200)
	// Output:
	// true Refund order 1042. The parcel arrived broken.
	// The parcel arrived broken. verified
	// true true
}
