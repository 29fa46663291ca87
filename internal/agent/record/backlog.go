package record

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// A batch is what one commit takes from the spool.
const (
	batchItems = 128
	batchBytes = 8 << 20
)

// How many batches to deliver.
const (
	onlyTheGap = 0
	oneBatch   = 1
	everything = math.MaxInt
)

var (
	errBehind = errors.New("earlier events wait in the spool")
	// errSpool marks a failure of the spool, and not of the repository.
	errSpool = errors.New("the spool cannot be used")
)

func ofSpool(err error) error {
	if err == nil || isTimeout(err) {
		return err
	}
	return fmt.Errorf("%w: %w", errSpool, err)
}

// destination is where operations go: a repository, or a collector.
type destination interface {
	// probe returns why the shard cannot be written now.
	probe(shard string) error
	// commit is as [plan.Commit].
	commit(shard string, ops []*operation) error
	// waitAtMost limits the wait for another writer.
	waitAtMost(time.Duration)
}

type repository struct{ store *store.Store }

func (r repository) probe(shard string) error {
	stages, err := r.store.Reader().Succession(shard)
	if err == nil && !stages[len(stages)-1].Closed {
		err = plan.Probe(r.store, stages[len(stages)-1].Shard)
	}
	return err
}

func (r repository) commit(shard string, ops []*operation) error {
	return plan.Commit(r.store, shard, planned(ops))
}

func (r repository) waitAtMost(wait time.Duration) { r.store.WaitAtMost(wait) }

// backlog is what one signer has yet to write to one shard. One goroutine uses it at a time.
type backlog struct {
	dir, shard string
	// queue is nil if there is no place for one, and noQueue says why.
	queue   *spool.Queue
	noQueue error
	// unfiled are the losses of which not even a note could be left.
	unfiled shape.Gap
}

func (b *backlog) locate(dir, shard, agent string) {
	b.dir, b.shard = dir, shard
	b.queue, b.noQueue = spool.Open(dir, shard, agent)
}

func (b *backlog) list() (spool.Listing, error) {
	if b.queue == nil {
		return spool.Listing{}, nil
	}
	l, err := b.queue.List()
	return l, ofSpool(err)
}

func (b *backlog) due() bool {
	l, _ := b.list() // what cannot be listed cannot be delivered
	return !l.Empty() || b.unfiled.Lost > 0
}

func (b *backlog) spool(ops []*operation, cause error) error {
	if b.queue == nil {
		return ofSpool(cmp.Or(b.noQueue, errors.New("no repository is named")))
	}
	parts, err := encodePayload(ops)
	if err != nil {
		return err
	}
	return b.queue.Add(ops[0].Time, len(ops), cause.Error(), parts)
}

// deliver writes up to so many batches and then the gap. It looks again once it has
// let go of the lock, for whoever spooled an event and found the lock taken.
func (b *backlog) deliver(s destination, wait time.Duration, batches int) error {
	for {
		l, err := b.list()
		switch {
		case err != nil || l.Empty() || batches == onlyTheGap && !l.HasNotes():
			return errors.Join(err, b.reportGap(s, spool.Listing{}))
		case batches < 0:
			return errBehind
		}
		lock, err := b.queue.Lock(wait)
		if err != nil {
			return ofSpool(err)
		}
		err = b.deliverLocked(s, batches)
		if lock.Close(); err != nil || batches == onlyTheGap {
			return err
		}
		if batches == oneBatch {
			batches = -1
		}
	}
}

func (b *backlog) deliverLocked(s destination, batches int) error {
	l, err := b.list()
	if err != nil {
		return err
	}
	l.Sweep()
	// While the trouble lasts, each event must not cost a reading of the spool.
	if err := s.probe(b.shard); err != nil {
		return err
	}
	for items := l.Items; len(items) > 0 && batches != onlyTheGap; {
		n := 1
		for size := items[0].Size; n < min(len(items), batchItems) && size+items[n].Size <= batchBytes; n++ {
			size += items[n].Size
		}
		if batches == oneBatch && n < len(items) {
			return errBehind
		}
		if err := b.deliverItems(s, items[:n]); err != nil {
			return err
		}
		items = items[n:]
	}
	if l, err = b.list(); err != nil { // delivery may have lost some
		return err
	}
	if err = b.reportGap(s, l); err == nil {
		b.queue.Stall(shardStall).End()
	}
	return err
}

func (b *backlog) deliverItems(s destination, items []spool.Item) error {
	var ops []*operation
	var unread shape.Gap
	var files []io.Closer
	closeAll := func() {
		for _, file := range files {
			disk.Close(file)
		}
	}
	for _, item := range items {
		own, file, err := readItem(item)
		if errors.Is(err, fault.ErrDamaged) {
			unread.Join(itemLoss(item, err))
			continue
		} else if err != nil {
			closeAll()
			return ofSpool(err)
		}
		ops, files = append(ops, own...), append(files, file)
	}
	err := s.commit(b.shard, ops)
	if closeAll(); err != nil {
		return err
	}
	if b.refused(ops); unread.Lost > 0 {
		b.file(unread)
	}
	return ofSpool(b.queue.Remove(items))
}

func readItem(item spool.Item) ([]*operation, io.Closer, error) {
	payload, file, err := item.Open()
	if err != nil {
		return nil, nil, err
	}
	ops, err := decodePayload(payload)
	if err != nil {
		disk.Close(file)
	}
	return ops, file, err
}

// itemLoss is the gap for an item that cannot be read.
func itemLoss(item spool.Item, cause error) shape.Gap {
	gap := shape.Loss(item.Time, "", lossReason("event", cause))
	gap.Lost = item.Events
	return gap
}
