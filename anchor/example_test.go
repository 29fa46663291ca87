package anchor_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/repo"
)

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "dsm-example"))
	defer func() { _ = os.RemoveAll(dir) }()
	options := repo.Options{KeyDir: filepath.Join(dir, "keys")}
	r := must(repo.Init(filepath.Join(dir, "live"), repo.InitOptions{Options: options}))
	defer r.Close()
	must(r.Append("billing", repo.Event{Content: "refund 42"}))
	if err := os.CopyFS(filepath.Join(dir, "backup"), os.DirFS(filepath.Join(dir, "live"))); err != nil {
		log.Panic(err)
	}
	must(r.Append("billing", repo.Event{Content: "refund 9000"}))

	// The auditor keeps this.
	kept := must(must(anchor.Create(ctx, r)).MarshalJSON())

	// The operator shows the backup, which lacks the second refund.
	shown := must(repo.Open(filepath.Join(dir, "backup"), options))
	defer shown.Close()
	fmt.Println(must(shown.Verify(ctx, repo.VerifyOptions{})).Status)
	report := must(anchor.Verify(ctx, shown, anchor.VerifyOptions{Against: must(anchor.ParseCheckpoint(kept))}))
	fmt.Println(report.Status, report.Shards[0].Findings[0].Message)

	// Output:
	// OK
	// TAMPERED the checkpoint covers 2 entries of "billing", and only 1 remain
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
