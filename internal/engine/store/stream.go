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
	for drafts := b.take(nil); len(drafts) > 0; drafts = b.take(drafts) {
		var ids []objects.ID
		err := w.withTail(func() (err error) {
			if err = w.admit(drafts); err == nil {
				ids, err = w.commit(drafts, len(drafts) > 64)
			}
			return err
		})
		if stored += len(ids); err == nil && ack != nil {
			err = ack(ids)
		}
		if err != nil {
			return stored, err
		}
	}
	if stored > 0 {
		err = w.withTail(func() error {
			if w.tail.full(false) {
				return w.tail.ClosePack()
			}
			return nil
		})
	}
	return stored, errors.Join(b.err, err)
}

// backlog carries drafts from their source to the committer.
type backlog struct {
	mu      sync.Mutex
	changed sync.Cond
	drafts  []draft
	bytes   int
	ended   bool
	err     error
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
		if err != nil {
			return fmt.Errorf("line %d: %w", in.Number(), err)
		}
		if !b.push(&d) {
			return nil
		}
	}
}

// push waits for room, and reports whether the committer is still there.
func (b *backlog) push(d *draft) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return false
	}
	if b.drafts, b.bytes = append(b.drafts, *d), b.bytes+d.size(); len(b.drafts) == 1 {
		b.changed.Broadcast()
	}
	for b.bytes >= backlogBytes && !b.ended {
		b.changed.Wait()
	}
	return !b.ended
}

// take waits for drafts and returns them all, or none at the end. It reuses spent.
func (b *backlog) take(spent []draft) []draft {
	clear(spent)
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.drafts) == 0 && !b.ended {
		b.changed.Wait()
	}
	drafts := b.drafts
	b.drafts, b.bytes = spent[:0], 0
	b.changed.Broadcast()
	return drafts
}

func (b *backlog) end(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.ended {
		b.ended, b.err = true, err
		b.changed.Broadcast()
	}
}
