package daryl

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/objects"
)

// mergeByTime interleaves logs as a repository does: by time, then by shard.
func mergeByTime(logs []iter.Seq2[*objects.Record, error], newestFirst bool, emit emitter) error {
	type lane struct {
		head *objects.Record
		next func() (*objects.Record, error, bool)
	}
	var lanes []lane // the next to be emitted is last
	refill := func(l lane) (err error) {
		if l.head, err, _ = l.next(); l.head == nil {
			return err
		}
		i, _ := slices.BinarySearchFunc(lanes, l, func(a, b lane) int {
			if !newestFirst {
				a, b = b, a
			}
			return cmp.Or(a.head.Time.Compare(b.head.Time), strings.Compare(a.head.Shard, b.head.Shard))
		})
		lanes = slices.Insert(lanes, i, l)
		return nil
	}
	for _, log := range logs {
		next, stop := iter.Pull2(log)
		defer stop()
		if err := refill(lane{next: next}); err != nil {
			return err
		}
	}
	for len(lanes) > 0 {
		l := lanes[len(lanes)-1]
		lanes = lanes[:len(lanes)-1]
		if err := emit(l.head); err != nil {
			return err
		}
		if err := refill(l); err != nil {
			return err
		}
	}
	return nil
}
