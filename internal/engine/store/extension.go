package store

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

var errRejected = errors.New("the check has failed")

// journalExtension returns the check of a copy's whole journal and its new records, which
// builds state. The journal must begin with start.
func journalExtension(identity journal.Identity, state *journal.State, start journal.Mark) *check {
	c := newCheck(journal.Shard, identity, 0)
	if c.admit = state.Apply; start.Size > 0 {
		c.claims = []journal.Claim{{Mark: start}}
	}
	return c
}

// shardExtension returns the check of a copy's entries from one seq and its new ones up to
// another. tree, if set, is that of the entries so far.
func shardExtension(state *journal.State, shard string, from, to uint64, tree *merkle.Tree) *check {
	c := shardCheck(state, shard, from, Hooks{})
	c.claims, c.tree = claimsWithin(c.claims, to), tree
	return c
}

// extend follows pieces past what the copy keeps, towards the origin's pin or a size. stage
// gets each new block once that has passed, so a dishonest origin is stopped at its first
// false block. ended is false if it was.
func (c *check) extend(ctx context.Context, s *Files, o *pinned, keep journal.Mark, to uint64, pieces iter.Seq[piece], stage func(*frame) error) (ended bool, err error) {
	if c.pin = o.last; c.pin.Size < keep.Size || c.pin.Size > to {
		c.pin = pin.Line{Size: keep.Size, Tip: keep.Tip}
	}
	c.trusted, c.ref, c.pieces, c.taken = keep.Size, o.ref, pieces, func(f *frame) error {
		if c.next > keep.Size {
			c.reportUnsigned(c.next) // an honest block ends on a signature
		}
		if c.result.Status != verdict.OK {
			return errRejected
		} else if c.next <= keep.Size {
			return nil
		}
		return stage(f)
	}
	if err = c.follow(ctx, s); errors.Is(err, errRejected) {
		return false, nil
	}
	return err == nil, err
}

// judgeEnd applies the rules that a verifier of the origin would, so that a copy does not
// pass where its origin fails. gone says that the origin has pruned the shard.
func (c *check) judgeEnd(origin *Files, o *pinned, state *journal.State, gone bool) error {
	known := state.Shard(c.shard)
	if judgeBounds(c, known); gone || known.Cutting() {
		return nil
	}
	if !o.whole || c.want.from > 0 {
		c.ref = objects.ID{}
	}
	if !c.ref.IsZero() && !c.refSeen { // a power cut may have kept the ref and not the pin
		for f := range decode(c.shard, nil, origin.walk(c.shard, seqRange{c.next, unbounded}, 0)) {
			if f.err != nil {
				return f.err
			}
			if c.refSeen = slices.ContainsFunc(f.links, func(l link) bool { return l.id == c.ref }); c.refSeen || !f.open {
				break
			}
		}
	}
	o.judge(c, state.History(c.shard).Cuts)
	return nil
}

// Err is the verdict on the pin of a shard of which nothing else is read.
func (m *pinned) Err(shard string) error {
	c := newCheck(shard, journal.Identity{}, 0)
	m.judge(c, nil)
	return asError(c.result)
}
