// This program stands for a user's module. scripts/check-install.sh builds it
// outside the checkout.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

func main() {
	r, err := repo.Init("trail", repo.InitOptions{})
	check(err)
	recorder := session.NewRecorder(r, "")
	id, _, err := recorder.Start(session.Options{})
	check(err)
	intent, err := recorder.Act(id, session.Intent{Action: "refund", Args: map[string]int{"order": 1042}})
	check(err)
	_, err = recorder.Confirm(intent.String(), session.Result{Value: "done"})
	check(err)
	report, err := r.Verify(context.Background(), repo.VerifyOptions{})
	check(err)
	fmt.Println(report.Status, report.Shards[0].Verified)
	check(r.Close())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
