package repo_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
)

func Example() {
	dir, err := os.MkdirTemp("", "dsm-example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	// Init saves a new signing key, by default in the user's configuration
	// directory. Later runs call repo.Open instead.
	options := repo.Options{KeyDir: filepath.Join(dir, "keys")}
	r, err := repo.Init(filepath.Join(dir, ".dsm"), repo.InitOptions{Options: options})
	check(err)
	defer func() { check(r.Close()) }()

	for _, order := range []int64{1234567890123456789, 42} {
		_, err := r.Append("billing", repo.Event{Type: "refund", Content: map[string]any{"order": order}})
		check(err)
	}

	for record, err := range r.Log("billing", repo.Query{}) {
		check(err)
		fmt.Println(record.Seq, record.Type, string(record.Content))
	}

	// An auditor is given this key by some other way than the repository.
	key, err := r.PublicKey()
	check(err)
	report, err := r.Verify(context.Background(), repo.VerifyOptions{Keys: []keys.Public{key}})
	check(err)
	fmt.Println(report.Status, report.Shards[0].Verified, report.Trust)

	// Output:
	// 0 refund {"order":1234567890123456789}
	// 1 refund {"order":42}
	// OK 2 pinned
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
