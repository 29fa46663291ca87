package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/tessera"
	"github.com/transparency-dev/tessera/api"
	"github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/fsck"
	"github.com/transparency-dev/tessera/storage/posix"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

const (
	tesseraOrigin = "example.com/bench"
	// tesseraBatchAge is never waited for: every trial adds whole batches.
	tesseraBatchAge = time.Second
)

// tesseraLog is a log written by Tessera's POSIX driver.
type tesseraLog struct {
	dir      string
	verifier note.Verifier
}

type tesseraAdd func(record []byte) tessera.IndexFuture

// writeTessera times fill, which adds count records to a new log. A record is
// durable once its future resolves, so the clock stops there: the wait for the
// last signed checkpoint is not charged to Tessera.
func (e *env) writeTessera(batch, count int, fill func(tesseraAdd) error) (tesseraLog, time.Duration, error) {
	klog.SetLogger(logr.Discard())
	// The appender outlives an interrupt, or its futures would never resolve.
	ctx, cancel := context.WithCancel(context.WithoutCancel(e.ctx))
	defer cancel()
	written := tesseraLog{dir: e.path("tessera")}
	signer, verifier, err := tesseraKeys()
	if err != nil {
		return written, 0, err
	}
	written.verifier = verifier
	driver, err := posix.New(ctx, posix.Config{Path: written.dir})
	if err != nil {
		return written, 0, err
	}
	options := tessera.NewAppendOptions().WithCheckpointSigner(signer).
		WithBatching(uint(batch), tesseraBatchAge).WithCheckpointInterval(time.Second)
	appender, shutdown, reader, err := tessera.NewAppender(ctx, driver, options)
	if err != nil {
		return written, 0, err
	}
	elapsed, err := timed(func() error {
		return fill(func(record []byte) tessera.IndexFuture { return appender.Add(ctx, tessera.NewEntry(record)) })
	})
	if err = errors.Join(err, shutdown(ctx)); err != nil {
		return written, 0, fmt.Errorf("writing with Tessera: %w", err)
	}
	if size, err := reader.IntegratedSize(ctx); err != nil || size != uint64(count) {
		return written, 0, errors.Join(err, fmt.Errorf("the Tessera log holds %d records, want %d", size, count))
	}
	return written, elapsed, nil
}

func tesseraKeys() (note.Signer, note.Verifier, error) {
	private, public, err := note.GenerateKey(rand.Reader, tesseraOrigin)
	if err != nil {
		return nil, nil, err
	}
	signer, signerErr := note.NewSigner(private)
	verifier, verifierErr := note.NewVerifier(public)
	return signer, verifier, errors.Join(signerErr, verifierErr)
}

// tesseraWriters returns a trial in which each writer waits for its record.
// The number of records must be a multiple of writers, so that every batch fills.
func (e *env) tesseraWriters(records [][]byte, writers int) trial {
	return func() (time.Duration, error) {
		written, elapsed, err := e.writeTessera(writers, len(records), func(add tesseraAdd) error {
			return writeAll(records, writers, func(record []byte) error {
				_, err := add(record)()
				return err
			})
		})
		return elapsed, errors.Join(err, discard(written.dir))
	}
}

// tesseraBulk adds count events, each after prefix, without waiting for one
// before adding the next. Count must be a multiple of batch.
func (e *env) tesseraBulk(count, batch int, prefix []byte) (tesseraLog, time.Duration, error) {
	corpus, err := e.corpus(count)
	if err != nil {
		return tesseraLog{}, 0, err
	}
	file, err := os.Open(corpus)
	if err != nil {
		return tesseraLog{}, 0, err
	}
	defer file.Close()
	return e.writeTessera(batch, count, func(add tesseraAdd) error {
		// Room for the batches being written, queued and filled.
		futures := make(chan tessera.IndexFuture, 3*batch)
		var group errgroup.Group
		group.Go(func() error {
			defer close(futures)
			lines := bufio.NewScanner(bufio.NewReaderSize(file, 1<<20))
			for e.ctx.Err() == nil && lines.Scan() {
				futures <- add(slices.Concat(prefix, lines.Bytes()))
			}
			return lines.Err()
		})
		var firstErr error
		for future := range futures {
			if _, err := future(); firstErr == nil {
				firstErr = err
			}
		}
		return errors.Join(firstErr, group.Wait())
	})
}

// fsck returns a trial of Tessera's own checker.
func (l tesseraLog) fsck(ctx context.Context, workers int) trial {
	return func() (time.Duration, error) {
		return timed(func() error {
			source := client.FileFetcher{Root: l.dir}
			return fsck.New(tesseraOrigin, l.verifier, source, leafHashes, fsck.Opts{N: uint(workers)}).Check(ctx)
		})
	}
}

func leafHashes(data []byte) ([][]byte, error) {
	var bundle api.EntryBundle
	if err := bundle.UnmarshalText(data); err != nil {
		return nil, err
	}
	hashes := make([][]byte, len(bundle.Entries))
	for i, record := range bundle.Entries {
		hashes[i] = rfc6962.DefaultHasher.HashLeaf(record)
	}
	return hashes, nil
}
