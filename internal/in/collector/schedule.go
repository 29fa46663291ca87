package collector

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/endpoint"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/repo"
)

const (
	// jobTimeout ends a run that hangs, such as a push to a host that has stopped answering.
	jobTimeout = time.Hour
	// lastRound is how long a stop waits for the jobs to cover what came last.
	lastRound = 20 * time.Second
)

// Schedule says how the trail is anchored and mirrored while it is written.
type Schedule struct {
	// Every is the time between checkpoints. With 0 nothing is done.
	Every time.Duration
	// Witnesses, if set, cosign each one, and Timestamp's authority dates it if that has a URL.
	Witnesses *anchor.Policy
	Timestamp anchor.TimestampOptions
	// Push has the copies that are then brought up to date.
	Push []string
}

// job is one step of a round.
type job struct {
	name           string
	run            func(context.Context) error
	runs, failures atomic.Uint64
	succeeded      atomic.Int64
}

// jobs finds at the start what would fail at every round.
func (sc Schedule) jobs(home *store.Store) (jobs []*job, _ error) {
	if sc.Every < 0 || sc.Every == 0 && (sc.Witnesses != nil || sc.Timestamp.URL != "" || len(sc.Push) > 0) {
		return nil, fault.Invalid("--checkpoint-every must be above zero, and --witness-policy, --timestamp and --push need it")
	} else if sc.Every == 0 {
		return nil, nil
	}
	state, err := home.Reader().OwnJournal()
	if err != nil {
		return nil, err
	} else if _, err := home.Checkpointer(state); err != nil {
		return nil, err
	}
	r := (*repo.Repo)(home)
	add := func(name string, run func(context.Context) error) { jobs = append(jobs, &job{name: name, run: run}) }
	add("checkpoint", func(ctx context.Context) error { return errorOf(anchor.Create(ctx, r)) })
	if sc.Witnesses != nil {
		add("witness", func(ctx context.Context) error {
			return errorOf(anchor.Witness(ctx, r, anchor.WitnessOptions{Policy: sc.Witnesses}))
		})
	}
	if sc.Timestamp.URL != "" {
		if err := endpoint.CheckURL(sc.Timestamp.URL); err != nil {
			return nil, err
		}
		add("timestamp", func(ctx context.Context) error { return errorOf(anchor.Timestamp(ctx, r, sc.Timestamp)) })
	}
	if len(sc.Push) > 0 {
		add("push", func(ctx context.Context) (failures error) {
			for _, url := range sc.Push {
				result, err := remote.Push(ctx, home, url, remote.Options{Store: home.Options})
				if err == nil {
					err = result.Err()
				}
				failures = errors.Join(failures, err)
			}
			return failures
		})
	}
	return jobs, nil
}

func errorOf[T any](_ T, err error) error { return err }

func (s *Server) keepSchedule(ctx context.Context) {
	if interval := s.options.Schedule.Every; interval > 0 {
		s.round(ctx)
		every(ctx, interval, func() { s.round(ctx) })
	}
}

func (s *Server) finishSchedule(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastRound)
	defer cancel()
	s.round(ctx)
}

// round runs each job, whatever became of those before it. They have a handle of their own
// and take no lock while they wait for another machine, so recording goes on.
func (s *Server) round(ctx context.Context) {
	for _, j := range s.metrics.jobs {
		bounded, cancel := context.WithTimeout(ctx, jobTimeout)
		err := j.run(bounded)
		if cancel(); errors.Is(ctx.Err(), context.Canceled) {
			return
		}
		if j.runs.Add(1); err != nil {
			j.failures.Add(1)
			s.log.Error("scheduled task failed", append([]any{"task", j.name}, explain(err)...)...)
		} else {
			j.succeeded.Store(time.Now().Unix())
		}
	}
}
