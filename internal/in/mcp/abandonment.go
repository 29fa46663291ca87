package mcp

import (
	"math"
	"time"
)

// How long a server may stay once its client has closed the input. A client that
// is still there sends a signal by the first of these, so this is for one that has gone.
const (
	idleWait = 5 * time.Second
	// busyWait lets a slow server start and answer what was piped to it, or finish a task.
	busyWait = time.Minute
)

// watchAbandonment tells when the client has left and the server has had its time.
// That starts anew whenever the work that is open changes in kind.
func (r *relay) watchAbandonment(abandoned chan<- struct{}, done <-chan struct{}) {
	select {
	case <-r.left:
	case <-done:
		return
	}
	tick := time.NewTicker(idleWait / 20)
	defer tick.Stop()
	wait, since := r.calls.patience(), time.Now()
	for time.Since(since) < wait {
		select {
		case <-tick.C:
		case <-done:
			return
		}
		if now := r.calls.patience(); now != wait {
			wait, since = now, time.Now()
		}
	}
	abandoned <- struct{}{}
}

// patience returns how long a server whose client has left may stay, by what it has to do.
func (t *tracker) patience() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	wait := idleWait
	for r := range t.unanswered {
		switch {
		case r.method == "subscriptions/listen": // it has no end
		case len(t.questions) == 0 && (r.call != nil || r.method == methodTaskResult):
			return math.MaxInt64 // to stop a tool halfway could do harm
		default: // also a call that may be waiting for an answer, which cannot come now
			wait = busyWait
		}
	}
	for _, k := range t.tasks {
		if k.openCall() != nil && k.likely == nil {
			wait = busyWait
		}
	}
	return wait
}
