package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/objects"
)

// backlogBytes bounds what waits for the next commit.
const backlogBytes = 4 << 20

// AppendLines appends JSON Lines as they come, each as the content of an event that is
// otherwise like labels, and calls ack, if set, with the IDs of each durable commit. A
// commit takes whatever is waiting, so a fast source gets large commits and a slow one
// prompt answers. At a bad line it stores those before and stops. If a commit fails or
// ctx ends, it returns without waiting for a source that is blocked.
func (s *Store) AppendLines(ctx context.Context, shard string, r io.Reader, labels Event, ack func([]objects.ID) error) (stored int, err error) {
	if _, err := new(arena).prepare(&labels, 0); err != nil {
		return 0, err
	}
	w, err := s.writerOf(shard)
	if err != nil {
		return 0, err
	}
	b := new(backlog)
	b.changed.L = &b.mu
	go func() { b.end(b.fill(r, labels)) }()
	defer b.end(nil)
	defer context.AfterFunc(ctx, func() { b.end(ctx.Err()) })()
	st := &stream{w: w, backlog: b, mayLead: labels.As == ""}
	for st.wait() {
		if err := st.commitNext(ack); err != nil {
			return st.stored, err
		}
	}
	if st.stored > 0 {
		err = w.withTail(func() error {
			if w.tail.full(false) {
				return w.tail.ClosePack()
			}
			return nil
		})
	}
	return st.stored, errors.Join(b.err, err)
}

// stream commits a backlog. While one large commit is written and synced, the next is
// encoded on the footing that it will leave. If that is not the tail's footing by then,
// as when another writer came between or the key changed, it is encoded again.
type stream struct {
	w       *writer
	backlog *backlog
	stored  int
	// mayLead is false if the drafts' key is known only under the lock.
	mayLead bool
	// left is the footing after the stream's last commit.
	left footing
	// next is what to commit, and ahead its encoding if that was made early.
	next  []draft
	ahead *encoded
}

// wait reports whether there is another commit to make.
func (st *stream) wait() bool {
	if len(st.next) == 0 {
		st.next = st.backlog.take(true)
	}
	return len(st.next) > 0
}

func (st *stream) commitNext(ack func([]objects.ID) error) error {
	w, drafts, c := st.w, st.next, st.ahead
	st.next, st.ahead = nil, nil
	var leading sync.WaitGroup
	defer leading.Wait()
	var ids []objects.ID
	err := w.withTail(func() (err error) {
		if err := w.admit(drafts); err != nil {
			return err
		}
		from := w.tail.footing(w.key)
		if c == nil || c.from != from {
			c = w.s.encode(from, drafts)
		}
		// Beside another busy writer, the work would be wasted each time.
		alone := st.stored == 0 || st.left == from
		if st.left = c.to; st.mayLead && alone && c.notes != nil {
			leading.Go(st.encodeAhead)
		}
		ids, err = w.store(c, drafts, len(drafts) > 64)
		return err
	})
	st.backlog.finish(drafts)
	if st.stored += len(ids); err == nil && ack != nil {
		err = ack(ids)
	}
	return err
}

func (st *stream) encodeAhead() {
	if st.next = st.backlog.take(false); len(st.next) > 0 {
		st.ahead = st.w.s.encode(st.left, st.next)
	}
}

// backlog carries drafts from their source to the committer.
type backlog struct {
	mu      sync.Mutex
	changed sync.Cond
	// offered says that the source has paused since drafts were last taken.
	offered       bool
	drafts, spare []draft
	// waiting is the size of drafts, and unfinished of those and the ones being committed.
	waiting, unfinished int
	ended               bool
	err                 error
}

func (b *backlog) fill(r io.Reader, labels Event) (err error) {
	var a arena
	for in := input.NewLines(r, objects.MaxBody); ; {
		if labels.Content, err = in.Next(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		d, err := a.prepare(&labels, 0)
		if labels.Content = nil; err != nil {
			return fmt.Errorf("line %d: %w", in.Number(), err)
		}
		if !b.push(&d, in.Ready()) {
			return nil
		}
	}
}

// push waits for room, and reports whether the committer is still there. That is not woken
// while more is at hand, since a small commit costs its pack a rewrite.
func (b *backlog) push(d *draft, more bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return false
	}
	b.drafts, b.waiting, b.unfinished = append(b.drafts, *d), b.waiting+d.size(), b.unfinished+d.size()
	*d = draft{}
	if !b.offered && (!more || b.full()) {
		b.offered = true
		b.changed.Broadcast()
	}
	for b.full() && !b.ended {
		b.changed.Wait()
	}
	return !b.ended
}

// full holds the source back for one commit's worth, or until a very large body is stored.
func (b *backlog) full() bool { return b.waiting >= backlogBytes || b.unfinished >= 4*backlogBytes }

// take returns the drafts that are offered. It returns none at the end, or if it must not wait.
func (b *backlog) take(wait bool) (drafts []draft) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.offered && !b.ended {
		if !wait {
			return nil
		}
		b.changed.Wait()
	}
	drafts, b.drafts, b.spare = b.drafts, b.spare, nil
	b.waiting, b.offered = 0, false
	b.changed.Broadcast()
	return drafts
}

// finish takes back the drafts of a commit, for reuse.
func (b *backlog) finish(drafts []draft) {
	size := sizeOf(drafts)
	clear(drafts)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare, b.unfinished = drafts[:0], b.unfinished-size
	b.changed.Broadcast()
}

func (b *backlog) end(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		b.ended, b.err = true, err
		b.changed.Broadcast()
	}
}
