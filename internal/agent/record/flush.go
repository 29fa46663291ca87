package record

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// retryEvery is how often [Flush] tries a repository that it cannot write.
const retryEvery = 200 * time.Millisecond

// Waiting returns what this user's recorders have yet to write to the repository
// in dir, which may be missing: to the shards named, or else to any. It changes nothing.
func Waiting(dir string, shards ...string) (spool.Backlog, error) {
	queues, err := spool.All(dir, view.SessionShard)
	if err != nil {
		return spool.Backlog{}, err
	}
	return spool.Sum(slices.DeleteFunc(queues, func(q *spool.Queue) bool { return len(shards) > 0 && !slices.Contains(shards, q.Shard) }))
}

// FlushOptions configures [Flush].
type FlushOptions struct {
	// Store opens the repository. Each event is signed as the agent that spooled it.
	Store store.Options
	// Collector, if set, takes the repository's place.
	Collector Collector
	// Wait is how long to keep trying.
	Wait time.Duration
	// Drop gives up the events that cannot be written by then, and counts them in a gap.
	Drop bool
}

// Flush writes all that waits for the repository in dir. The error says why some is left.
func Flush(ctx context.Context, dir string, options FlushOptions) error {
	for deadline := time.Now().Add(options.Wait); ; {
		err := flushQueues(ctx, dir, options, max(time.Until(deadline), firstWait))
		if err == nil {
			return nil
		} else if time.Now().After(deadline) {
			if options.Drop {
				return drop(ctx, dir, options, err)
			}
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retryEvery):
		}
	}
}

func flushQueues(ctx context.Context, dir string, options FlushOptions, wait time.Duration) error {
	queues, err := spool.All(dir)
	// The default queue comes last, since the others hand it what they must give up.
	for _, q := range append(queues, &spool.Queue{Shard: view.SessionShard}) {
		if options.Collector != nil {
			err = cmp.Or(err, sendQueue(ctx, options.Collector, dir, q, wait))
			continue
		}
		options.Store.Agent = q.Agent
		r := NewRecorder(Options{Dir: dir, Store: options.Store, Shard: q.Shard})
		if r.locate() == nil && r.backlog.due() {
			err = cmp.Or(err, r.attempt(wait, everything, nil), r.release())
		}
	}
	return err
}

// drop turns every waiting event into a loss of the default queue, which the user's
// own key can report even if an agent's key has gone.
func drop(ctx context.Context, dir string, options FlushOptions, cause error) error {
	queues, err := spool.All(dir)
	own, noSpool := spool.Open(dir, view.SessionShard, "")
	if err = cmp.Or(err, noSpool); err != nil {
		return err
	}
	for _, q := range queues {
		if err := dropQueue(q, own, errors.New("given up: "+cause.Error())); err != nil {
			return err
		}
	}
	return flushQueues(ctx, dir, options, firstWait)
}

func dropQueue(q, own *spool.Queue, cause error) error {
	lock, err := q.Lock(fullWait)
	if err != nil {
		return err
	}
	defer lock.Close()
	l, err := q.List()
	if err != nil || l.Empty() {
		return err
	}
	gap := l.Gap()
	for _, item := range l.Items {
		ops, file, err := readItem(item)
		if err != nil {
			gap.Join(itemLoss(item, cause))
			continue
		}
		disk.Close(file)
		gap.Join(lossOf(ops, cause))
	}
	if err := own.Lose(gap); err != nil {
		return err
	}
	return errors.Join(q.Remove(l.Items), q.Forget(l))
}
