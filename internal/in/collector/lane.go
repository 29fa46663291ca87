package collector

import (
	"errors"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/objects"
)

// maxGather is the most that a commit waits for others to share it.
const maxGather = time.Millisecond

// lane is the way into a shard and its successors. It commits whatever has come since its last
// commit, from any agents, with one fsync. The [budget] bounds how much that is for each agent.
type lane struct {
	*Server
	shard string

	mu      sync.Mutex
	queue   []*delivery
	running bool
	// gathered is closed when the queue has the length that is awaited.
	awaited  int
	gathered chan struct{}

	catchingUp sync.Mutex
	caughtUp   bool
}

// delivery is the events of one request.
type delivery struct {
	events []record.Prepared
	done   chan struct{}
}

// relay is a [record.Relay].
func (l *lane) relay(events []record.Prepared) {
	if len(events) == 0 {
		return
	}
	d := &delivery{events, make(chan struct{})}
	l.mu.Lock()
	if l.queue = append(l.queue, d); !l.running {
		l.running = true
		go l.run()
	} else if len(l.queue) == l.awaited {
		close(l.gathered)
	}
	l.mu.Unlock()
	<-d.done
}

func (l *lane) run() {
	for crowd, took := 0, time.Duration(0); ; {
		deliveries := l.gather(crowd, min(2*took, maxGather))
		if len(deliveries) == 0 {
			return
		}
		start := time.Now()
		l.commit(deliveries)
		took = time.Since(start)
		l.metrics.noteCommit(took)
		l.mu.Lock()
		crowd = len(deliveries) + len(l.queue)
		l.mu.Unlock()
		for _, d := range deliveries {
			close(d.done)
		}
	}
}

// gather gives the crowd of the last commit a moment to come back, since a commit costs
// as much as several requests. A lone caller never waits.
func (l *lane) gather(crowd int, patience time.Duration) []*delivery {
	l.mu.Lock()
	defer l.mu.Unlock()
	if crowd > max(1, len(l.queue)) {
		gathered, timer := make(chan struct{}), time.NewTimer(patience)
		l.awaited, l.gathered = crowd, gathered
		l.mu.Unlock()
		select {
		case <-gathered:
		case <-timer.C:
		}
		timer.Stop()
		l.mu.Lock()
	}
	deliveries := l.queue
	l.queue, l.running, l.awaited = nil, len(deliveries) > 0, 0
	return deliveries
}

// commit settles each event. One whose key another in the commit has waits for what becomes of that.
func (l *lane) commit(deliveries []*delivery) {
	type origin struct {
		*delivery
		event record.Prepared
	}
	var all, later []record.Prepared
	first := map[sought]origin{}
	for _, d := range deliveries {
		for _, event := range d.events {
			agent, tag, unless := event.Tags()
			_, repeats := first[sought{agent, tag}]
			if source, drawn := first[sought{agent, unless}]; repeats || drawn && source.delivery != d {
				later = append(later, event)
				continue
			}
			if all = append(all, event); tag != (plan.Tag{}) {
				first[sought{agent, tag}] = origin{d, event}
			}
		}
	}
	l.write(l.unseen(all))
	if len(later) == 0 {
		return
	}
	again := &delivery{}
	for _, event := range l.unseen(later) {
		agent, tag, _ := event.Tags()
		if twin, repeats := first[sought{agent, tag}]; repeats {
			event.Like(twin.event)
		} else {
			again.events = append(again.events, event)
		}
	}
	l.commit([]*delivery{again})
}

// unseen settles the events that are in the trail already, and returns the rest.
func (l *lane) unseen(events []record.Prepared) (fresh []record.Prepared) {
	keys := make([]sought, 0, len(events))
	for _, event := range events {
		agent, own, unless := event.Tags()
		for _, tag := range [...]plan.Tag{own, unless} {
			if tag != (plan.Tag{}) {
				keys = append(keys, sought{agent, tag})
			}
		}
	}
	found, err := l.earlier(keys)
	if err != nil {
		err = l.veil(err)
		for _, event := range events {
			event.Fail(err)
		}
		return nil
	} else if len(found) == 0 {
		return events
	}
	for _, event := range events {
		agent, own, unless := event.Tags()
		if entry := found[sought{agent, own}]; entry != nil || found[sought{agent, unless}] != nil {
			event.Found(entry)
			l.metrics.duplicates.Add(1)
		} else {
			fresh = append(fresh, event)
		}
	}
	return fresh
}

func (l *lane) write(events []record.Prepared) {
	if len(events) == 0 {
		return
	}
	record.CommitRelayed(l.store, l.shard, events)
	var cause, told error
	var written uint64
	for _, event := range events {
		if _, err := event.Outcome(); err == nil {
			written++
		} else if errors.Is(err, cause) {
			event.Fail(told)
		} else {
			cause, told = err, l.veil(err)
			event.Fail(told)
		}
	}
	if l.metrics.events.Add(written); written > 0 {
		l.worked(l.shard)
	}
}

// veil returns what a caller is told of the store's error, which may speak of others' entries.
func (l *lane) veil(err error) error {
	if errors.Is(err, fault.ErrInvalid) {
		return fault.Invalid("the entry is past a limit of the store, or the shard's name is not allowed")
	}
	if stages, _ := l.store.Reader().Succession(l.shard); len(stages) > 0 && stages[len(stages)-1].Closed && errors.Is(err, fault.ErrRefused) {
		return fault.Refused("the shard %q is closed", l.shard)
	}
	if errors.Is(err, store.ErrNoWriterKey) { // which is no trouble for other agents
		l.trouble(err, "shard", clean(l.shard))
	} else {
		l.failed(l.shard, err)
	}
	return batch.ErrUnavailable
}

// admit is [batch.Host.Earlier] for an agent.
func (l *lane) admit(key sought) (*objects.Record, error) {
	found, err := l.earlier([]sought{key})
	if err == nil && found[key] == nil {
		err = l.mayWrite(key.agent)
	}
	if err != nil {
		return nil, l.veil(err)
	}
	return found[key], nil
}

func (l *lane) mayWrite(agent string) error {
	stages, err := l.store.Reader().Succession(l.shard)
	if err == nil {
		_, err = l.store.Transact(stages[len(stages)-1].Shard, func(at store.Position) ([]store.Event, error) { return nil, at.MaySign(agent) })
	}
	return err
}
