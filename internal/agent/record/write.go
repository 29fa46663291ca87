package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/pin"
)

// How long a recorder waits for another writer.
const (
	// firstWait comes before an event is spooled. An agent may kill a hook after 1.5 s.
	firstWait = 800 * time.Millisecond
	// briefWait is for when others wait in the spool already.
	briefWait = 10 * time.Millisecond
	// fullWait comes before an action is stopped, unless Options.Store has a timeout.
	fullWait = 10 * time.Second
)

// What a recorder may have waited for in vain.
const (
	shardStall = "shard"
	gateStall  = "gate"
)

// write applies operations in one commit, or spools them. It fails only if one is lost.
func (r *Recorder) write(ops ...*operation) error {
	r.record(ops, false)
	for _, op := range ops {
		if op.failure != nil && !op.spooled {
			return op.failure
		}
	}
	return nil
}

// writeRequired is write for an event on which a strict recorder may stop an action.
func (r *Recorder) writeRequired(ops ...*operation) error {
	if !r.isStrict() {
		return r.write(ops...)
	}
	r.record(ops, true)
	return ops[0].failure
}

// record leaves in each operation what became of it. If insist is set, spooled
// events are waited for as if they stopped an action.
func (r *Recorder) record(ops []*operation, insist bool) {
	if len(ops) == 0 {
		return
	} else if r.options.Relay != nil {
		r.relay(ops)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, op := range ops {
		if !op.Dated {
			op.Time = r.nextTime()
		}
		if r.options.Collector != nil {
			op.name()
		}
	}
	stops := slices.ContainsFunc(ops, func(op *operation) bool { return op.stops })
	err := r.open()
	if err == nil && (stops || insist && r.options.Collector != nil) {
		err = r.persist(everything, ops)
	} else if err == nil {
		err = r.attempt(r.firstWait(), oneBatch, ops)
	}
	if err != nil {
		r.setAside(slices.DeleteFunc(slices.Clone(ops), func(op *operation) bool { return op.Done }), err, stops, insist)
	}
	r.backlog.refused(ops)
	r.warn(ops)
}

func (r *Recorder) nextTime() time.Time {
	now := r.options.Store.Now().UTC().Truncate(time.Microsecond)
	if !now.After(r.latest) && r.latest.Sub(now) < time.Second {
		now = r.latest.Add(time.Microsecond)
	}
	r.latest = now
	return now
}

func (r *Recorder) warn(ops []*operation) {
	at := slices.IndexFunc(ops, func(op *operation) bool { return op.failure != nil })
	if at < 0 {
		return
	}
	if op := ops[at]; op.spooled {
		r.options.Warn(fmt.Errorf("%s not recorded yet, and waits in the spool: %w", op.kind(), op.failure))
	} else {
		r.options.Warn(notRecorded(op.kind(), op.failure))
	}
}

func notRecorded(what string, err error) error { return fmt.Errorf("%s not recorded: %w", what, err) }

func (r *Recorder) fullWait() time.Duration { return cmp.Or(r.options.Store.LockTimeout, fullWait) }

func (r *Recorder) firstWait() time.Duration { return min(firstWait, r.fullWait()) }

// patience is the full wait, unless that has just run out here or in another process.
func (r *Recorder) patience(stall spool.Stall) time.Duration {
	if stall.Lasts() {
		return min(disk.Brief, r.fullWait())
	}
	return r.fullWait()
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

func noteWait(stall spool.Stall, err error) {
	if isTimeout(err) {
		stall.Note()
	} else if err == nil {
		stall.End()
	}
}

// persist is attempt for what stops an action. A stall is no excuse for a short
// wait while others are writing.
func (r *Recorder) persist(batches int, ops []*operation) error {
	stall, moved := r.backlog.queue.Stall(shardStall), r.watch()
	wait := r.patience(stall)
	err := r.attempt(wait, batches, ops)
	if isTimeout(err) && wait < r.fullWait() && moved() {
		err = r.attempt(r.fullWait(), batches, ops)
	}
	noteWait(stall, err)
	return err
}

// watch returns a function that reports whether the shard was written since it was last called.
func (r *Recorder) watch() (moved func() bool) {
	stamp := func() (now disk.Stamp) {
		if r.store == nil {
			return now
		}
		if stages, err := r.store.Reader().Succession(r.options.Shard); err == nil {
			now, _ = disk.StampOf(disk.Dir(r.dir), pin.Path(stages[len(stages)-1].Shard)) // none shows no move
		}
		return now
	}
	last := stamp()
	return func() bool {
		before := last
		last = stamp()
		return !last.Equal(before)
	}
}

// attempt delivers what waits, up to so many batches, and then commits the operations.
// A recorder that would spool them waits only briefly behind events that are spooled.
func (r *Recorder) attempt(wait time.Duration, batches int, ops []*operation) error {
	if err := r.open(); err != nil {
		return err
	}
	if r.options.Collector != nil {
		return r.sendAll(wait, batches, ops)
	}
	return r.commitBehind(repository{r.store}, wait, batches, ops)
}

func (r *Recorder) commitBehind(to destination, wait time.Duration, batches int, ops []*operation) error {
	defer to.waitAtMost(0)
	if r.backlog.due() {
		if batches == oneBatch {
			wait = min(wait, briefWait)
		}
		to.waitAtMost(wait)
		// A spool that cannot be read or emptied must not keep new events from the trail.
		if err := r.backlog.deliver(to, wait, batches); err != nil && (len(ops) == 0 || !errors.Is(err, errSpool)) {
			return err
		}
	}
	if r.behind = false; len(ops) == 0 {
		return nil
	}
	to.waitAtMost(wait)
	return to.commit(r.options.Shard, ops)
}

// setAside spools operations that could not be written, or else counts them as lost.
func (r *Recorder) setAside(ops []*operation, cause error, stopped, insist bool) {
	busy := isTimeout(cause) || errors.Is(cause, errBehind)
	moved := r.watch()
	all := r.withRefusals(ops, cause)
	err := r.backlog.spool(all, cause)
	if err != nil && errors.Is(cause, errBehind) { // delivery makes room
		if cause = r.attempt(r.firstWait(), everything, ops); cause == nil {
			return
		}
	}
	for _, op := range ops {
		op.failure, op.spooled = cause, err == nil
	}
	switch r.behind = true; {
	case err != nil:
		r.backlog.file(lossOf(ops, fmt.Errorf("%w, and %w", cause, err)))
	case busy && !stopped && r.catchUp(moved, insist) == nil:
		r.lookUp(ops)
	}
	if !busy { // the repository may have moved, or be put back
		_ = r.release()
	}
}

// lookUp finds the entries of operations that were spooled and are now delivered.
func (r *Recorder) lookUp(ops []*operation) {
	for _, op := range ops {
		op.failure, op.Tried, op.Effect = nil, true, plan.Effect{}
	}
	if r.options.Collector != nil {
		return
	}
	stages, _ := r.store.Reader().Succession(r.options.Shard) // their names in the spool still serve
	plan.LookUp(r.store, stages, planned(ops))
	for _, op := range ops {
		if op.Call != nil || op.Written != nil && op.Intent == nil {
			op.spooled = false
		}
	}
}

// catchUp delivers the spool if whoever held the lock was only busy. The events are
// safe by now, so a hook that is killed meanwhile loses none.
func (r *Recorder) catchUp(moved func() bool, insist bool) error {
	if insist {
		return r.persist(everything, nil)
	}
	err := r.attempt(briefWait, everything, nil)
	for start := time.Now(); isTimeout(err) && moved() && time.Since(start) < r.fullWait(); {
		err = r.attempt(r.firstWait(), everything, nil)
	}
	return err
}

// withRefusals adds a result for each call that is stopped, as it begins or resumes.
func (r *Recorder) withRefusals(ops []*operation, cause error) (all []*operation) {
	for _, op := range ops {
		if all = append(all, op); !op.stops || op.Intent == nil && len(op.Links) == 0 {
			continue
		}
		refusal := r.composer().refusal(r.options.Redactor, Labels{}, unrecordable(cause))
		refusal.Time, refusal.Session, refusal.Entry.SessionID = r.nextTime(), op.Session, op.Session
		if r.options.Collector != nil {
			refusal.name()
		}
		if op.Intent == nil {
			refusal.Links, refusal.Entry.Source = op.Links[:1], op.Entry.Source
		} else {
			refusal.Links, refusal.Entry.Source = []plan.Ref{op.spooledRef(op.Intent)}, op.Intent.Source
		}
		if !op.KeyRepeats {
			refusal.Key = op.Key
		}
		all = append(all, refusal)
	}
	return all
}
