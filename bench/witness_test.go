package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
	"k8s.io/klog/v2"

	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// Tessera publishes a checkpoint only once its witness policy is met.
func TestTesseraGetsCosignaturesFromOurWitness(t *testing.T) {
	klog.SetLogger(logr.Discard())
	private, public, err := note.GenerateKey(rand.Reader, tesseraOrigin)
	storetest.Check(t, err)
	signer, err := note.NewSigner(private)
	storetest.Check(t, err)
	w := anchortest.StartWitness(t, "w")
	w.Register(public)
	policy, err := tessera.NewWitnessGroupFromPolicy([]byte(w.Line() + "quorum w\n"))
	storetest.Check(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	driver, err := posix.New(ctx, posix.Config{Path: t.TempDir()})
	storetest.Check(t, err)
	options := tessera.NewAppendOptions().WithCheckpointSigner(signer).WithBatching(1, time.Second).
		WithCheckpointInterval(100*time.Millisecond).WithWitnesses(policy, &tessera.WitnessOptions{Timeout: time.Minute})
	appender, shutdown, reader, err := tessera.NewAppender(ctx, driver, options)
	storetest.Check(t, err)
	published := tessera.NewPublicationAwaiter(ctx, reader.ReadCheckpoint, 20*time.Millisecond)
	for i := range 4 {
		_, checkpoint, err := published.Await(ctx, appender.Add(ctx, tessera.NewEntry(fmt.Append(nil, i))))
		if err != nil || !policy.Satisfied(checkpoint) {
			t.Fatalf("after entry %d: %q, %v", i, checkpoint, err)
		}
	}
	storetest.Check(t, shutdown(ctx))
}
