package chain

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

var errRejected = errors.New("the check has failed")

// JournalExtension returns the check of a copy's whole journal and its new records, which
// builds state. The journal must begin with start.
func JournalExtension(identity journal.Identity, state *journal.State, start journal.Mark) *Check {
	c := newCheck(journal.Shard, identity, 0)
	if c.admit = state.Apply; start.Size > 0 {
		c.claims = []journal.Claim{{Mark: start}}
	}
	return c
}

// ShardExtension returns the check of a copy's entries from one seq and its new ones up to
// another. tree, if set, is that of the entries so far.
func ShardExtension(state *journal.State, shard string, from, to uint64, tree *merkle.Tree) *Check {
	c := shardCheck(state, shard, from, Hooks{})
	c.claims, c.tree = claimsWithin(c.claims, to), tree
	return c
}

// Extend follows pieces past what the copy keeps, towards the origin's pin or a size. stage
// gets each new block once that has passed, so a dishonest origin is stopped at its first
// false block. ended is false if it was.
func (c *Check) Extend(ctx context.Context, s *Files, o *Pinned, keep journal.Mark, to uint64, pieces iter.Seq[Piece], stage func(*Frame) error) (ended bool, err error) {
	if c.Pin = o.Last; c.Pin.Size < keep.Size || c.Pin.Size > to {
		c.Pin = pin.Line{Size: keep.Size, Tip: keep.Tip}
	}
	c.trusted, c.Ref, c.pieces, c.taken = keep.Size, o.ref, pieces, func(f *Frame) error {
		if c.Next > keep.Size {
			c.reportUnsigned(c.Next) // an honest block ends on a signature
		}
		if c.Result.Status != verdict.OK {
			return errRejected
		} else if c.Next <= keep.Size {
			return nil
		}
		return stage(f)
	}
	if err = c.follow(ctx, s); errors.Is(err, errRejected) {
		return false, nil
	}
	return err == nil, err
}

// JudgeEnd applies the rules that a verifier of the origin would, so that a copy does not
// pass where its origin fails. gone says that the origin has pruned the shard.
func (c *Check) JudgeEnd(origin *Files, o *Pinned, state *journal.State, gone bool) error {
	known := state.Shard(c.Shard)
	if judgeBounds(c, known); gone || known.Cutting() {
		return nil
	}
	if !o.whole || c.want.From > 0 {
		c.Ref = objects.ID{}
	}
	if !c.Ref.IsZero() && !c.refSeen { // a power cut may have kept the ref and not the pin
		for f := range Decode(c.Shard, nil, origin.Walk(c.Shard, seqs.Span{From: c.Next, To: seqs.Unbounded}, 0)) {
			if f.Err != nil {
				return f.Err
			}
			if c.refSeen = slices.ContainsFunc(f.links, func(l link) bool { return l.id == c.Ref }); c.refSeen || !f.Open {
				break
			}
		}
	}
	o.judge(c, state.History(c.Shard).Cuts)
	return nil
}

// Err is the verdict on the pin of a shard of which nothing else is read.
func (m *Pinned) Err(shard string) error {
	c := newCheck(shard, journal.Identity{}, 0)
	m.judge(c, nil)
	return AsError(c.Result)
}
