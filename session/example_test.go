package session_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "dsm-example-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	r, err := repo.Init(dir, repo.InitOptions{Options: repo.Options{Key: keys.Generate()}})
	check(err)
	defer r.Close()

	rec := session.NewRecorder(r, session.DefaultShard)
	id, _, err := rec.Start(session.Options{Details: session.Details{Source: "billing-agent"}})
	check(err)
	refund, err := rec.Act(id, session.Intent{Action: "refund", Args: map[string]int{"order": 1042}})
	check(err)
	_, err = rec.Act(id, session.Intent{Action: "notify"})
	check(err)
	_, err = rec.Confirm(refund.String(), session.Result{Outcome: session.ToolError, Value: "card expired"})
	check(err)

	check(session.Replay(context.Background(), r, session.ReplayOptions{Session: id}, func(step session.Step) error {
		for _, result := range step.Results {
			fmt.Printf("%s gave %s\n", step.Entry.Content, result.Content)
		}
		return nil
	}))
	for orphan, err := range session.Orphans(r, "") {
		check(err)
		fmt.Printf("%s has no result\n", orphan.Content)
	}
	// Output:
	// {"action":"refund","args":{"order":1042}} gave {"outcome":"tool_error","result":"card expired"}
	// {"action":"notify","args":null} has no result
}
