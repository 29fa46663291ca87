package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

func init() { register(suite{name: "store", title: "Store", run: runStore}) }

const (
	writeRounds = 3
	readRounds  = 5
	verifyRuns  = 3
	manyWriters = 16
)

// storeRun is the state that the store's rows hand on to each other.
type storeRun struct {
	*env
	*table
	// entry is a real entry. Tessera's records are this and then an event.
	entry []byte
	// peer and ours hold the same number of bulk-written records.
	peer tesseraLog
	ours repository
	bulk int
}

func runStore(e *env, t *table) error {
	s := &storeRun{env: e, table: t}
	for _, rows := range []func() error{
		s.sampleEntry, s.bulkAppend, s.verify, s.verifyAfterGC, s.concurrentAppend, s.oneWriter, s.markCost,
		s.appendProcess, s.readProcesses, s.disk, s.memory, s.conversations, s.largeBody,
	} {
		if err := rows(); err != nil {
			return err
		}
	}
	return nil
}

// inProcess opens a repository for the length of work.
func (e *env) inProcess(r repository, work func(*store.Store) error) error {
	s, err := store.Open(r.dir, store.Options{KeyDir: e.keyDir})
	if err != nil {
		return err
	}
	return errors.Join(work(s), s.Close())
}

func (s *storeRun) sampleEntry() error {
	r, err := s.filledRepo(minEntries)
	if err != nil {
		return err
	}
	entry, err := s.output(r.dsm("cat-file", eventShard))
	s.entry = []byte(entry)
	s.note("Tessera's and the bare loop's records are a %d-byte dsm entry followed by the event.", len(entry))
	return err
}

// bestTesseraBatch tries each batch size on a part of the corpus.
func (s *storeRun) bestTesseraBatch() (int, error) {
	sizes := []int{1 << 8, 1 << 12, 1 << 14, 1 << 16}
	sizes = slices.DeleteFunc(sizes, func(size int) bool { return 2*size > s.n })
	count := 2 * slices.Max(sizes)
	var trials []trial
	for _, size := range sizes {
		trials = append(trials, func() (time.Duration, error) {
			written, elapsed, err := s.tesseraBulk(count, size, s.entry)
			return elapsed, errors.Join(err, discard(written.dir))
		})
	}
	times, err := medians(1, trials...)
	if err != nil {
		return 0, err
	}
	best := sizes[slices.Index(times, slices.Min(times))]
	s.note("Tessera's bulk batch size is %d, the fastest of %v. Elsewhere it is the number of writers.", best, sizes)
	return best, nil
}

func (s *storeRun) bulkAppend() error {
	batch, err := s.bestTesseraBatch()
	if err != nil {
		return err
	}
	s.bulk = s.n / batch * batch // so that Tessera never waits for a batch to fill
	corpus, err := s.corpus(s.bulk)
	if err != nil {
		return err
	}
	times, err := medians(writeRounds,
		func() (elapsed time.Duration, err error) {
			if err = discard(s.ours.dir); err == nil {
				s.ours, elapsed, err = s.appendCorpus(corpus)
			}
			return elapsed, err
		},
		func() (elapsed time.Duration, err error) {
			if err = discard(s.peer.dir); err == nil {
				s.peer, elapsed, err = s.tesseraBulk(s.bulk, batch, s.entry)
			}
			return elapsed, err
		})
	if err == nil {
		s.add("Bulk append", rate(s.bulk, times[0]), rate(s.bulk, times[1]).of("Tessera"), atLeast(5))
	}
	return err
}

func (e *env) appendCorpus(corpus string) (repository, time.Duration, error) {
	r, err := e.emptyRepo()
	if err != nil {
		return r, 0, err
	}
	input, err := os.Open(corpus)
	if err != nil {
		return r, 0, err
	}
	defer input.Close()
	elapsed, err := e.profiled("bulk-append", func() error {
		return e.inProcess(r, func(s *store.Store) error {
			_, err := s.AppendLines(e.ctx, eventShard, input, store.Event{}, func([]objects.ID) error { return nil })
			return err
		})
	})
	return r, elapsed, err
}

// verifying returns a trial that opens a repository and verifies it under its
// key. It fails unless exactly count entries stand.
func (e *env) verifying(name string, r repository, count int) trial {
	return func() (time.Duration, error) {
		key, err := keys.ParsePublic(r.key)
		if err != nil {
			return 0, err
		}
		return e.profiled(name, func() error {
			return e.inProcess(r, func(s *store.Store) error {
				report, err := s.Verify(e.ctx, verify.Options{Keys: []keys.Public{key}})
				if err == nil && (!report.OK() || report.Shards[0].Verified != uint64(count)) {
					err = fmt.Errorf("%s: status %s, want OK with %d entries", name, report.Status, count)
				}
				return err
			})
		})
	}
}

func (s *storeRun) verify() error {
	cores := runtime.GOMAXPROCS(0)
	workers := []int{cores, 4 * cores, 16 * cores}
	trials := []trial{s.verifying("verify", s.ours, s.bulk), decodingAndHashing(s.ours, s.bulk)}
	for _, n := range workers {
		trials = append(trials, s.peer.fsck(s.ctx, n))
	}
	for run := range verifyRuns {
		times, err := medians(readRounds, trials...)
		if err != nil {
			return err
		}
		peer := rate(s.bulk, slices.Min(times[2:])).of("Tessera fsck")
		s.add(fmt.Sprintf("Verify, run %d of %d", run+1, verifyRuns), rate(s.bulk, times[0]), peer, atLeast(1.4))
		if run+1 == verifyRuns {
			s.add("Decoding and hashing alone, the limit of verify", rate(s.bulk, times[1]), peer, target{})
		}
	}
	s.note("Tessera's fsck is in each run the fastest of %v workers. Both sides read from the page cache.", workers)
	return discard(s.ours.dir, s.peer.dir)
}

// decodingAndHashing returns a trial of what no verifier can leave out: it reads
// each block, decodes it and hashes each line, on all cores, and compares nothing.
func decodingAndHashing(r repository, count int) trial {
	return func() (time.Duration, error) {
		names, _ := filepath.Glob(filepath.Join(r.dir, "packs", eventShard, "*.pack")) // the pattern is sound
		return timed(func() error {
			var hashed atomic.Int64
			var group errgroup.Group
			cores := runtime.GOMAXPROCS(0)
			for core := range cores {
				group.Go(func() (err error) {
					for i := 0; i < len(names) && err == nil; i++ {
						err = hashLines(names[i], core, cores, &hashed)
					}
					return err
				})
			}
			if err := group.Wait(); err != nil || hashed.Load() != 2*int64(count) {
				return errors.Join(err, fmt.Errorf("hashed %d lines of %d entries", hashed.Load(), count))
			}
			return nil
		})
	}
}

// hashLines takes one of every so many blocks of a pack, and counts their lines.
func hashLines(name string, first, every int, hashed *atomic.Int64) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var lines []byte
	blocks := pack.NewReader(file, info.Size())
	for i, offset := 0, int64(0); offset < info.Size(); i++ {
		head, err := blocks.Head(offset)
		if offset += head.Size; err != nil {
			return err
		} else if i%every != first {
			continue
		}
		block, err := blocks.Block(head.Offset)
		if err == nil {
			lines, err = block.Lines(lines)
		}
		if err != nil {
			return err
		}
		block.Release()
		n := int64(0)
		for line := range bytes.Lines(lines) {
			_, n = objects.Sum(line[:len(line)-1]), n+1
		}
		hashed.Add(n)
	}
	return nil
}

func appendEach(s *store.Store, contents [][]byte, writers int) error {
	return writeAll(contents, writers, func(content []byte) error {
		_, err := s.Append(eventShard, store.Event{Body: objects.Body{Content: content}})
		return err
	})
}

func (s *storeRun) verifyAfterGC() error {
	count := s.n / 10
	bulk, bulkErr := s.filledRepo(count)
	single, err := s.smallCommits(count)
	if err := errors.Join(bulkErr, err); err != nil {
		return err
	}
	if _, err := s.run(single.dsm("gc")); err != nil {
		return err
	}
	times, err := medians(3*readRounds, s.verifying("verify-after-gc", single, count), s.verifying("verify-small", bulk, count))
	if err == nil {
		s.add("Verify "+text.Number(count)+" entries appended one at a time, after gc", took(times[0]), took(times[1]).of("bulk-written"), atMost(1.5))
	}
	return err
}

// appending returns a trial in which each writer waits for its append.
func (e *env) appending(name string, contents [][]byte, writers int) trial {
	return func() (time.Duration, error) {
		r, err := e.emptyRepo()
		if err != nil {
			return 0, err
		}
		elapsed, err := e.profiled(name, func() error {
			return e.inProcess(r, func(s *store.Store) error { return appendEach(s, contents, writers) })
		})
		return elapsed, errors.Join(err, discard(r.dir))
	}
}

func (s *storeRun) concurrentAppend() error {
	count := s.n / 25 / manyWriters * manyWriters
	times, err := medians(writeRounds,
		s.appending("many-writers", eventList(count, nil), manyWriters), s.tesseraWriters(eventList(count, s.entry), manyWriters))
	if err == nil {
		s.add("16 goroutines, each waiting for its append", rate(count, times[0]), rate(count, times[1]).of("Tessera"), atLeast(2.5))
	}
	return err
}

func (s *storeRun) oneWriter() error {
	// Enough appends to pay for closing a pack. Tessera is too slow for as many.
	count := s.n / 100
	records := eventList(count, s.entry)
	times, err := medians(writeRounds,
		s.appending("one-writer", eventList(count, nil), 1), s.bareLoop(records), s.tesseraWriters(records[:count/10], 1))
	if err == nil {
		s.add("One writer", rate(count, times[0]), rate(count, times[1]).of("bare write and fsync"), atLeast(0.6))
		s.add("One writer", rate(count, times[0]), rate(count/10, times[2]).of("Tessera"), target{})
	}
	return err
}
