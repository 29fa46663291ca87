package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// Verify gives each shard the verdict of the copy that leads it, and fails if any copy does.
func (u *union) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	reports, err := u.verifyCopies(ctx, options)
	if err != nil {
		return nil, err
	}
	base := reports[u.latest]
	report := *base
	report.Status, report.Shards, report.LostEvents = base.Journal.Status, []*verdict.Shard{}, 0
	if base.Bundle != nil {
		report.Bundle = new(*base.Bundle)
		report.Bundle.LeftOut = slices.DeleteFunc(slices.Clone(base.Bundle.LeftOut), func(shard string) bool { return u.holdings[shard] != nil })
	}
	report.Findings, report.Unchecked = []verdict.Finding{}, slices.DeleteFunc(slices.Clone(base.Unchecked), func(s verdict.Subject) bool { return s != verdict.Signer && s != verdict.Attachments })
	names := slices.Clone(options.Shards)
	if len(names) == 0 {
		infos, _ := u.Shards()
		for _, info := range infos {
			names = append(names, info.Name)
		}
	}
	slices.SortFunc(names, view.CompareShards)
	for _, shard := range slices.Compact(names) {
		s := u.shardVerdict(shard, reports)
		if report.Add(s); s.Pruned || verify.Absent(s) || shard == journal.Shard {
			continue
		}
		if err := u.visit(shard, s.Total, options); err != nil {
			return nil, err
		}
	}
	if options.VisitJournal || slices.Contains(names, journal.Shard) {
		if err := u.visit(journal.Shard, u.journal.At.Size, options); err != nil {
			return nil, err
		}
	}
	for _, c := range u.copies {
		if own := reports[c]; own != nil && !own.OK() {
			f := own.AllFindings()[0]
			f.Message = fmt.Sprintf("%s: %s", c.name, f.Message)
			report.Fail(own.Status, f)
		}
	}
	for _, p := range u.noted() {
		if forked, is := errors.AsType[*fork](p.Err); is {
			report.Fail(verdict.Tampered, forked.finding())
		} else {
			report.Fail(verdict.Tampered, verdict.Finding{Code: CodeUnread, Message: p.String(), Hint: fault.Hint(p.Err)})
		}
	}
	return &report, ctx.Err()
}

func (u *union) verifyCopies(ctx context.Context, options verify.Options) (map[*replica]*verdict.Report, error) {
	if trust, _ := view.TrustIn(u.journal.State, options.Keys); trust == verdict.TrustPinned {
		options.Keys = []keys.Public{u.journal.Identity.Key} // which a copy from before a rotation knows too
	}
	named := options.Shards
	options.Visit, options.Progress = nil, nil
	reports := map[*replica]*verdict.Report{}
	for _, c := range u.copies {
		if len(named) > 0 {
			held := slices.DeleteFunc(slices.Clone(named), func(shard string) bool { return c.shards[shard].Name == "" })
			if options.Shards = append(held, journal.Shard); len(held) == 0 && c != u.latest {
				continue
			}
		}
		report, err := c.verify(ctx, options)
		switch {
		case c == u.latest && err != nil:
			return nil, err
		case c == u.latest && report.Journal == nil:
			return nil, fault.Damaged("%s changed while it was read", c.name)
		case err != nil:
			u.note(c, "", err)
		}
		reports[c] = report
	}
	return reports, nil
}

func (u *union) shardVerdict(shard string, reports map[*replica]*verdict.Report) *verdict.Shard {
	var best *verdict.Shard
	holdings := u.holdings[shard]
	if holdings == nil {
		holdings = []holding{{replica: u.latest}}
	}
	for _, h := range holdings {
		for _, s := range cmp.Or(reports[h.replica], new(verdict.Report)).AllShards() {
			if s.ID == shard && (best == nil || best.Status != verdict.OK && s.Status == verdict.OK) {
				if best = new(*s); s.Status == verdict.OK && !s.Pruned && h.size < s.Total { // the rest is cut, or newer than the visit
					best.Total, best.Verified, best.Standing = h.size, h.size, seqs.Without(slices.Clone(s.Standing), seqs.Span{From: h.size, To: seqs.Unbounded})
					tip, _ := h.entryAt(shard, max(h.size, 1)-1) // the copy has just verified
					best.Tip = tip.ID
				}
			}
		}
	}
	if best == nil {
		best = verdict.NewShard(shard, reports[u.latest].Trust)
		best.Fail(verdict.Unpinned, verdict.Finding{Code: "shard_not_found", Message: u.absence(shard).Error()})
		return best
	}
	best.Truncations, best.Cuts = len(u.latest.cuts[shard]), nil
	for _, cut := range u.latest.cuts[shard] {
		best.Cuts = append(best.Cuts, cut.Cut)
	}
	if known := u.journal.Shard(shard); known.Pruned && best.Total < known.Reached.Size {
		best.PrunedRest = known.Reached.Size - best.Total
	}
	return best
}

func (u *union) visit(shard string, size uint64, options verify.Options) error {
	if options.Visit == nil || size == 0 {
		return nil
	}
	for r, err := range u.Log(shard, chain.Query{To: size, NeedsBody: options.NeedsBody}) {
		if err == nil {
			err = options.Visit(r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
