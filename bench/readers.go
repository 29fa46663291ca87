package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

func init() {
	register(suite{name: "readers", title: "Reading, with signatures checked", run: runReaders})
}

// releaseCommit is the last release, whose readers checked no signature.
const releaseCommit = "d2d1587"

func runReaders(e *env, t *table) error {
	large, largeErr := e.large()
	small, err := e.smallCommits(e.n / 10)
	if err := errors.Join(largeErr, err); err != nil {
		return err
	}
	journaled, err := e.longJournal(e.n * 3 / 100)
	if err != nil {
		return err
	}
	inSmall := text.Number(e.n/10) + " one-entry commits"
	return errors.Join(
		e.readRows(t, small, e.n/10, inSmall, atMost(2)),
		e.readRows(t, journaled, e.n*3/100/headsPerCheckpoint, text.Number(e.n*3/100)+" journal records", atMost(2)),
		e.releaseRows(t, []namedRepository{{large, text.Number(e.n) + " entries"}, {small, inSmall}}),
		discard(small.dir, journaled.dir))
}

type namedRepository struct {
	repository
	name string
}

func (e *env) releaseRows(t *table, repositories []namedRepository) error {
	release, err := e.buildRelease(t)
	if release == "" {
		return err
	}
	for _, r := range repositories {
		for _, row := range []struct {
			args []string
			goal target
		}{{[]string{"log", "--json"}, atMost(1.15)}, {[]string{"verify", "--quiet"}, atMost(1.05)}} {
			old := r.dsm(row.args...)
			old.program = release
			times, err := medians(readRounds, e.process(r.dsm(row.args...)), e.process(old))
			if err != nil {
				return err
			}
			t.add("`dsm "+strings.Join(row.args, " ")+"`, "+r.name, took(times[0]), took(times[1]).of("the release"), row.goal)
		}
	}
	t.note("The release is commit %s. It checked no signature in `log` and no attachment in `verify`; these entries have none.", releaseCommit)
	return nil
}

// buildRelease returns "", and notes why, if the release is not at hand.
func (e *env) buildRelease(t *table) (string, error) {
	if _, err := e.run(program("git", "cat-file", "-e", releaseCommit+"^{commit}")); err != nil {
		t.note("The rows against the release were skipped: this checkout's history lacks commit %s.", releaseCommit)
		return "", nil //nolint:nilerr // a shallow clone or a source archive
	}
	source := e.path("release")
	tarFile := source + ".tar"
	if err := os.Mkdir(source, 0o700); err != nil {
		return "", err
	}
	for _, c := range []command{program("git", "-C", "..", "archive", "-o", tarFile, releaseCommit), program("tar", "-xf", tarFile, "-C", source)} {
		if _, err := e.run(c); err != nil {
			return "", err
		}
	}
	// build names a program after its package.
	if err := os.Rename(filepath.Join(source, "cmd", "dsm"), filepath.Join(source, "cmd", "release")); err != nil {
		return "", err
	}
	return e.build(source, "./cmd/release")
}

// smallCommits returns a repository in which each entry was signed by itself.
func (e *env) smallCommits(count int) (repository, error) {
	return e.generatedRepo(func(s *store.Store) error { return appendEach(s, eventList(count, nil), 1) })
}

// headsPerCheckpoint keeps the number of checkpoints down, since each replays the journal.
const headsPerCheckpoint = 20

// longJournal returns a repository whose journal has so many heads. All shards but
// eventShard are pruned at the end, so that a row shows the journal's cost alone.
func (e *env) longJournal(heads int) (repository, error) {
	r, err := e.emptyRepo()
	if err != nil {
		return r, err
	}
	shards := []string{eventShard}
	for len(shards) < headsPerCheckpoint {
		shards = append(shards, fmt.Sprint("other-", len(shards)))
	}
	return r, e.inProcess(r, func(s *store.Store) (err error) {
		for event := range events(heads / headsPerCheckpoint) {
			for _, shard := range shards {
				if _, err := s.Append(shard, store.Event{Body: objects.Body{Content: event}}); err != nil {
					return err
				}
			}
			if _, err := anchor.Create(e.ctx, (*repo.Repo)(s)); err != nil {
				return err
			}
		}
		for _, shard := range shards[1:] {
			if err == nil {
				_, err = e.run(r.dsm("seal", "--shard", shard, "--archive", e.path("archive"), "--prune"))
			}
		}
		return err
	})
}
