package main

import (
	"errors"
	"time"

	"github.com/dsmlog/dsm/internal/disk"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// markCost compares a writer that keeps the mark with one that does not, as none
// does that opens a repository by its filesystem. Rounds are short and many,
// because the difference is smaller than the drift of a disk.
func (s *storeRun) markCost() error {
	const rounds = 21
	records := eventList(s.n/1000+100, nil)
	options := store.Options{KeyDir: s.keyDir}
	writer := func(open func(dir string) (*store.Store, error)) trial {
		r, failed := s.emptyRepo()
		return func() (time.Duration, error) {
			if failed != nil {
				return 0, failed
			}
			return timed(func() error {
				handle, err := open(r.dir)
				if err != nil {
					return err
				}
				return errors.Join(writeAll(records, 1, func(record []byte) error {
					_, err := handle.Append(eventShard, store.Event{Body: objects.Body{Content: record}})
					return err
				}), handle.Close())
			})
		}
	}
	times, err := medians(rounds,
		writer(func(dir string) (*store.Store, error) { return store.Open(dir, options) }),
		writer(func(dir string) (*store.Store, error) { return store.OpenFS(disk.Dir(dir), options) }))
	if err == nil {
		s.add("One writer", rate(len(records), times[0]), rate(len(records), times[1]).of("keeping no mark"), atLeast(0.95))
	}
	return err
}
