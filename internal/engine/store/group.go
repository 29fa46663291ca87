package store

import (
	"runtime"
	"sync"
	"time"

	"github.com/dsmlog/dsm/objects"
)

// group gathers the callers that wait on one shard. One of them, the leader,
// commits for all and then hands the lead to whoever came meanwhile.
type group struct {
	mu      sync.Mutex
	queue   []*request
	leading bool
	// crowd is how many callers were about at the last commit, and took how long it was.
	crowd int
	took  time.Duration
}

type request struct {
	drafts []draft
	ids    []objects.ID
	err    error
	// wake gets true when the request is done, and false when it must lead.
	wake chan bool
}

func (w *writer) submit(drafts []draft) ([]objects.ID, error) {
	r := &request{drafts: drafts}
	w.mu.Lock()
	if w.leading {
		r.wake = make(chan bool, 1)
	}
	w.queue, w.leading = append(w.queue, r), true
	w.mu.Unlock()
	if r.wake == nil || !<-r.wake {
		w.lead(r)
	}
	return r.ids, r.err
}

func (w *writer) lead(own *request) {
	batch := w.gather()
	start := time.Now()
	w.commitBatch(batch)
	for _, r := range batch {
		if r != own {
			r.wake <- true
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.crowd, w.took = len(batch)+len(w.queue), time.Since(start)
	if w.leading = len(w.queue) > 0; w.leading {
		w.queue[0].wake <- false
	}
}

// gather gives the callers just answered a moment to come back, for less than
// the fsync that they would otherwise need. A lone caller never waits.
func (g *group) gather() []*request {
	g.mu.Lock()
	defer g.mu.Unlock()
	for start := time.Now(); len(g.queue) < g.crowd && time.Since(start) < min(g.took/2, 250*time.Microsecond); {
		g.mu.Unlock()
		runtime.Gosched()
		g.mu.Lock()
	}
	batch := g.queue
	g.queue = nil
	return batch
}

func (w *writer) commitBatch(batch []*request) {
	var ids []objects.ID
	err := w.withTail(func() (err error) {
		var drafts []draft
		for _, r := range batch {
			if r.err = w.admit(r.drafts); r.err == nil && drafts == nil {
				drafts = r.drafts
			} else if r.err == nil {
				drafts = append(drafts, r.drafts...)
			}
		}
		if len(drafts) > 0 {
			ids, err = w.commit(drafts, false)
		}
		return err
	})
	for _, r := range batch {
		if err != nil {
			r.err = err
		} else if n := len(r.drafts); r.err == nil {
			r.ids, ids = ids[:n:n], ids[n:]
		}
	}
}
