package seal_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

func Example() {
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "dsm-example"))
	defer func() { _ = os.RemoveAll(dir) }()
	r := must(repo.Init(filepath.Join(dir, ".dsm"), repo.InitOptions{Options: repo.Options{KeyDir: filepath.Join(dir, "keys")}}))
	defer func() { _ = r.Close() }()
	must(r.AppendAll("billing", []repo.Event{{Content: "refund 42"}, {Content: "card 4111 1111 1111 1111"}}))

	erasure := must(seal.Erase(ctx, r, seal.EraseOptions{Shard: "billing", Grep: "4111", Reason: "held a card number"}))
	fmt.Println(erasure.Bodies, "erased")

	tombstone := must(seal.Seal(ctx, r, "billing", seal.Options{ArchiveDir: filepath.Join(dir, "archives"), Prune: true}))
	report := must(seal.VerifyArchive(ctx, tombstone.Archives[0], must(r.PublicKey())))
	fmt.Println(report.Status, report.Shards[0].Verified, "verified,", report.Shards[0].Erased, "erased")

	// Output:
	// 1 erased
	// OK 2 verified, 1 erased
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}
