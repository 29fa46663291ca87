package main

import (
	"errors"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// markCost compares a writer that keeps the mark with one that does not, as none
// does that opens a repository by its filesystem. Rounds are short and many,
// because the difference is smaller than the drift of a disk.
func (s *storeRun) markCost() (err error) {
	rounds, records := 11+s.n/2000, eventList(20, nil)
	options := store.Options{KeyDir: s.keyDir}
	var trials []trial
	for _, open := range []func(dir string) (*store.Store, error){
		func(dir string) (*store.Store, error) { return store.Open(dir, options) },
		func(dir string) (*store.Store, error) { return store.OpenFS(disk.Tree(dir, "format"), options) },
	} {
		r, failed := s.emptyRepo()
		if failed != nil {
			return failed
		}
		handle, failed := open(r.dir)
		if failed != nil {
			return failed
		}
		defer func() { err = errors.Join(err, handle.Close()) }()
		trials = append(trials, func() (time.Duration, error) {
			start := time.Now()
			err := appendEach(handle, records, 1)
			return time.Since(start), err
		})
	}
	times, err := medians(rounds, trials...)
	if err == nil {
		s.add("One writer", rate(len(records), times[0]), rate(len(records), times[1]).of("keeping no mark"), atLeast(0.95))
	}
	return err
}
