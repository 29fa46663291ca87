package daryl

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// cursor reads a shard's records, and remembers how far it has got.
type cursor struct {
	*shard
	query chain.Query
	at    place
	seq   uint64
	links targets
	// chain, if set, is shown every entry that is scanned.
	linkage *linkage
}

func newCursor(s *shard, q chain.Query) *cursor { return &cursor{shard: s, query: q, links: targets{}} }

// checkedLog is log that, if it was read to its end, fails when entries have been
// removed or replaced. An answer such as "no orphans" rests on none being missing.
func (c *cursor) checkedLog(ctx context.Context, emit emitter) error {
	pin, err := c.pin()
	if err != nil {
		return err
	}
	if c.query.To == 0 {
		c.linkage = newChain(c.id, pin, nil)
	}
	if err := c.log(ctx, emit); err != nil || c.linkage == nil {
		return err
	}
	// Old directories have no pins, and are still worth reading.
	if c.linkage.finish(); c.linkage.Status == verdict.OK || c.linkage.Status == verdict.Unpinned {
		return nil
	}
	return fault.Damaged("shard %q: %s", c.id, placed(c.linkage.Findings[0])).WithHint("%s", c.dir.command("verify", "--shard", c.id))
}

func (c *cursor) log(ctx context.Context, emit emitter) error {
	if !c.query.NewestFirst && c.query.Last <= 0 {
		return c.forward(ctx, emit)
	}
	return takeLast(c.query, emit, func(emit emitter) error { return c.backward(ctx, emit) })
}

// advance scans from the cursor to the end of the shard.
func (c *cursor) advance(ctx context.Context, want detail, use func(*batch) error) error {
	files, _, err := c.files()
	if err != nil {
		return err
	}
	return c.scan(ctx, c.dir.batches(files, c.at), want, func(b *batch) error {
		for i := 0; c.linkage != nil && i < len(b.entries); i++ {
			c.linkage.add(b, &b.entries[i])
		}
		err := use(b)
		c.at, c.seq = b.end(), c.seq+uint64(len(b.entries))
		return err
	})
}

func (c *cursor) forward(ctx context.Context, emit emitter) error {
	return c.advance(ctx, withRecords, func(b *batch) error {
		for i := range b.entries {
			seq := c.seq + uint64(i)
			if c.query.To != 0 && seq >= c.query.To {
				return errStop
			}
			if err := c.offer(b, &b.entries[i], seq, emit); err != nil {
				return err
			}
		}
		return nil
	})
}

// backward reads twice, since a line holds neither its seq nor the hashes of
// the entries it refers to: first to number the batches, then from the end.
func (c *cursor) backward(ctx context.Context, emit emitter) error {
	var extents []extent
	err := c.advance(ctx, withSums|withTargets|unchecked, func(b *batch) error {
		if x := b.extent(c.seq); x.limit > c.query.From && (c.query.To == 0 || x.first < c.query.To) {
			extents = append(extents, x)
		}
		for i := range b.entries {
			if m := b.entries[i].mapped; m != nil {
				c.links.add(m, target{c.seq + uint64(i), m.record.ID})
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	slices.Reverse(extents)
	return c.scan(ctx, c.dir.reread(extents), withRecords, func(b *batch) error {
		first := extents[0].first
		extents = extents[1:]
		for i := range slices.Backward(b.entries) {
			if err := c.offer(b, &b.entries[i], first+uint64(i), emit); err != nil {
				return err
			}
		}
		return nil
	})
}

// offer emits an entry if it matches. A damaged one is an error whatever its
// labels say, since an edit could have moved it out of the filter.
func (c *cursor) offer(b *batch, e *entry, seq uint64, emit emitter) error {
	if e.mapped != nil {
		c.links.place(e.mapped, seq)
	}
	switch q := &c.query; {
	case seq < q.From || q.To != 0 && seq >= q.To:
		return nil
	case e.defect != nil:
		fail := fault.Damaged
		if e.defect.status == verdict.Unsupported {
			fail = fault.Unsupported
		}
		return fail("%s:%d: %s", b.file, e.line, e.defect.message).WithHint("%s", c.dir.command("verify", "--shard", c.id))
	case q.Matches(e.record):
		return emit(e.record)
	}
	return nil
}

// Follow yields a shard's log, oldest first, and then each new entry until ctx
// ends. It waits for a shard that does not exist yet.
func (d *Dir) Follow(ctx context.Context, id string, q chain.Query) iter.Seq2[*objects.Record, error] {
	return sequence(func(emit emitter) error {
		if id == "" {
			return fault.Invalid("a Daryl directory is followed one shard at a time").WithHint("%s", d.command("list-shards"))
		}
		q.NewestFirst = false
		s, err := d.shard(id)
		for errors.Is(err, fault.ErrNotFound) {
			if err := d.pause(ctx); err != nil {
				return err
			}
			q.Last = 0 // all of it is new
			s, err = d.shard(id)
		}
		if err != nil {
			return err
		}
		c := newCursor(s, q)
		for err = c.log(ctx, emit); err == nil; err = c.forward(ctx, emit) {
			if err := d.pause(ctx); err != nil {
				return err
			}
		}
		return err
	})
}

func (d *Dir) pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d.PollInterval):
		return nil
	}
}
