package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	syncMemoryLimit = 150e6
	newEntries      = 100
	// packBound is twice the size at which a pack closes in a bulk write.
	packBound = 16 << 20
)

func init() { register(suite{name: "sync", title: "Mirrors and erasure", run: runSync}) }

type syncRun struct {
	*env
	*table
	origin, mirror repository
}

func runSync(e *env, t *table) error {
	large, err := e.large()
	if err != nil {
		return err
	}
	s := &syncRun{env: e, table: t, mirror: repository{dir: e.path("mirror")}}
	if s.origin, err = e.copyRepo(large); err != nil {
		return err
	}

	for _, step := range []func() error{s.clone, s.fetch(""), s.fetch("gc"), s.fetch("checkpoint"), s.searchSubject, s.erase} {
		if err := step(); err != nil {
			return err
		}
	}
	t.note("Whole processes, between two directories of one disk. A fetch's bytes are those that it read from the origin.")
	t.note("Times are medians of three. After a shard's first checkpoint, one fetch hashes the whole mirror again.")
	return discard(s.origin.dir, s.mirror.dir)
}

func (s *syncRun) verify() trial { return s.process(s.origin.dsm("verify", "--key", s.origin.key)) }

func (s *syncRun) addMemory(work string, peak int64) {
	s.add("Peak memory of "+work, megabytes(peak), value{}, under(megabytes(syncMemoryLimit)))
}

func (s *syncRun) clone() error {
	var peak int64
	times, err := medians(3, s.verify(), func() (time.Duration, error) {
		if err := discard(s.mirror.dir); err != nil {
			return 0, err
		}
		return s.peaking(program("", "clone", s.origin.dir, s.mirror.dir, "--key", s.origin.key), &peak)()
	})
	if err == nil {
		s.add("`dsm clone`, "+text.Number(s.n)+" entries", took(times[1]), took(times[0]).of("verify"), atMost(2))
		s.addMemory("`dsm clone`", peak)
	}
	return err
}

// fetch measures fetches of new entries, after which the origin may run a command.
func (s *syncRun) fetch(after string) func() error {
	return func() error {
		corpus, err := s.corpus(newEntries)
		if err != nil {
			return err
		}
		var peak, moved int64
		once := func() (time.Duration, error) {
			_, err := s.run(s.origin.dsm("append", eventShard, "--stdin", "--quiet").reading(corpus))
			if err == nil && after != "" {
				_, err = s.run(s.origin.dsm(after))
			}
			if err != nil {
				return 0, err
			}
			var out bytes.Buffer
			var result struct{ Bytes int64 }
			fetch := s.mirror.dsm("fetch", "--json")
			fetch.stdout = &out
			used, err := s.run(fetch)
			err = errors.Join(err, json.Unmarshal(out.Bytes(), &result))
			peak, moved = max(peak, used.peakBytes), max(moved, result.Bytes)
			return used.wall, err
		}
		times, err := medians(3, s.verify(), once)
		stored, storedErr := diskBytes(s.origin.dir)
		if err := errors.Join(err, storedErr); err != nil {
			return err
		}
		work := fmt.Sprintf("`dsm fetch` of %d new entries", newEntries)
		if after != "" {
			work += " after `dsm " + after + "`"
		}
		s.add(work, took(times[1]), took(times[0]).of("verify"), atMost(0.2))
		s.add("Bytes moved by "+work, megabytes(moved), megabytes(stored).of("repository"), atMost(0.05))
		if after == "" {
			s.addMemory(work, peak)
		}
		return nil
	}
}

func (s *syncRun) packs() (map[string]os.FileInfo, error) {
	names, err := filepath.Glob(filepath.Join(s.origin.dir, "packs", eventShard, "*.pack"))
	packs := map[string]os.FileInfo{}
	for i := 0; i < len(names) && err == nil; i++ {
		packs[names[i]], err = os.Stat(names[i])
	}
	return packs, err
}

func (s *syncRun) searchSubject() error {
	const work = "`dsm erase --subject --dry-run`"
	var peak int64
	times, err := medians(3, s.verify(), s.peaking(s.origin.dsm("erase", "--subject", "ann@example.com", "--dry-run"), &peak))
	if err == nil {
		s.add(work+", "+text.Number(s.n)+" entries", took(times[1]), took(times[0]).of("verify"), atMost(3))
		s.addMemory(work, peak)
	}
	return err
}

func (s *syncRun) erase() error {
	before, err := s.packs()
	if err != nil {
		return err
	}
	used, err := s.run(s.origin.dsm("erase", fmt.Sprintf("%s@%d", eventShard, s.n/2), "--reason", "benchmark"))
	after, packsErr := s.packs()
	if err := errors.Join(err, packsErr); err != nil {
		return err
	}
	var rewritten, size int64
	for name, pack := range after {
		if old := before[name]; old == nil || !os.SameFile(old, pack) || !old.ModTime().Equal(pack.ModTime()) {
			rewritten, size = rewritten+1, size+pack.Size()
		}
	}
	const work = "`dsm erase` of one body"
	s.add(work, took(used.wall), value{}, target{})
	s.add("Packs rewritten by "+work, value{float64(rewritten), fmt.Sprintf("%d of %d", rewritten, len(after))}, value{},
		target{"1", func(packs, _ float64) bool { return packs == 1 }})
	s.add("Their size", megabytes(size), value{}, under(megabytes(packBound)))
	s.addMemory(work, used.peakBytes)
	return nil
}
