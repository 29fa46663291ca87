package fleet

import (
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/verdict"
)

// This file has the notes on a copy that has missed what another knows.

func (u *union) holdingAt(place, shard string) (h holding, found bool) {
	at := slices.IndexFunc(u.holdings[shard], func(h holding) bool { return h.name == place })
	if at < 0 {
		return h, false
	}
	return u.holdings[shard][at], true
}

// noteUnapplied tells of the bodies that a copy gives out, since only another knows that they are erased.
func (u *union) noteUnapplied(member *Member) {
	for _, shard := range member.Shards {
		h, found := u.holdingAt(member.Repository, shard.ID)
		if !found {
			continue
		}
		erased := seqs.Without(slices.Clone(u.erased[shard.ID]), seqs.Span{From: h.size, To: seqs.Unbounded})
		shared := uint64(seqs.Unbounded) // from here on, the entries of a later cut are not this copy's
		for _, cut := range u.missedCuts(h.replica, shard.ID) {
			erased = seqs.Union(erased, seqs.Without(slices.Clone(cut.Erased), seqs.Span{From: shared, To: seqs.Unbounded}))
			shared = min(shared, cut.NewSize)
		}
		bodies, err := h.bodiesAmong(shard.ID, seqs.Subtract(erased, h.erased[shard.ID]))
		if err != nil {
			u.note(h.replica, shard.ID, err)
		} else if bodies > 0 {
			hint := "bring this copy up to date with dsm push or dsm fetch, and --apply-erasures"
			if h.packed {
				hint = "remove this file, or put a newer one in its place"
			}
			shard.Note(verdict.Finding{Code: "erasure_not_applied", Hint: hint,
				Message: "this copy still holds " + text.Count(bodies, "body", "bodies") + " that another copy knows to be erased"})
		}
	}
}

func (c *replica) bodiesAmong(shard string, ranges []verdict.Range) (bodies int, _ error) {
	if ranges = seqs.Without(ranges, seqs.Span{From: c.shards[shard].Entries, To: seqs.Unbounded}); len(ranges) == 0 {
		return 0, nil
	}
	err := c.with(func(src verify.Source) error {
		bodies = 0
		for _, span := range ranges {
			for r, err := range src.Log(shard, chain.Query{From: span.First, To: span.Last + 1}) {
				if err != nil {
					return err
				} else if !r.Erased && !r.Withheld {
					bodies++
				}
			}
		}
		return nil
	})
	return bodies, err
}

// noteBehind tells of a home that lacks what a mirror or a tar file has from it. A plain
// backup looks the same as one that was rolled back, so this fails nothing by itself.
func (u *union) noteBehind(member *Member) {
	c := u.copies[slices.IndexFunc(u.copies, func(c *replica) bool { return c.name == member.Repository })]
	if !c.home || !c.sound || u.reader == nil {
		return
	}
	for _, shard := range member.AllShards() {
		h, found := u.holdingAt(c.name, shard.ID)
		if shard.ID == journal.Shard { // of which only the latest is among the holdings
			h, found = u.holdingOf(c, shard.ID), true
		}
		if !found {
			continue
		}
		lead := u.holdings[shard.ID][0]
		if lead.home || lead.doubtful || lead.size <= h.size {
			continue
		}
		// It may have been read just before it wrote and pushed them.
		now := &replica{place: h.place}
		if now.with(func(src verify.Source) error { _, err := now.survey(src); return err }) == nil && now.shards[shard.ID].Entries < lead.size {
			member.Notes = append(member.Notes, verdict.Finding{Code: "behind_copy", Hint: "unless it is a backup, it was rolled back: restore it from that copy",
				Message: fmt.Sprintf("shard %q has %d entries here, and %d in the copy %s", shard.ID, h.size, lead.size, lead.name)})
			return
		}
	}
}
