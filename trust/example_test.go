package trust_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/trust"
)

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "dsm-example"))
	defer func() { _ = os.RemoveAll(dir) }()
	open := func(agent string) *repo.Repo {
		return must(repo.Init(filepath.Join(dir, agent), repo.InitOptions{Options: repo.Options{KeyDir: filepath.Join(dir, "keys"), Agent: agent}}))
	}
	planner, worker := open("planner"), open("worker")
	defer planner.Close()
	defer worker.Close()

	must(planner.Append("plans", repo.Event{Content: "order 42 is due a refund"}))
	dispatch := must(trust.Dispatch(ctx, planner, "plans", trust.DispatchOptions{Target: "worker", Task: "refund order 42"}))

	must(worker.Append("work", repo.Event{Content: "refunded order 42"}))
	receipt := must(trust.IssueReceipt(ctx, worker, "work", trust.ReceiptOptions{Dispatch: dispatch}))

	// An auditor needs the two files and the two public keys.
	result := must(trust.VerifyDispatch(ctx, dispatch, trust.ChainOptions{
		Dispatcher: trust.VerifyOptions{Keys: []keys.Public{must(planner.PublicKey())}},
		Receipt:    receipt,
		Target:     trust.VerifyOptions{Keys: []keys.Public{must(worker.PublicKey())}},
	}))
	fmt.Println(result.OK, result.Chain, result.Receipt.Status)

	// Output: true VALID INTACT
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
