package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/govern/audit"
	"github.com/dsmlog/dsm/verdict"
)

// Audit applies a policy to the shards, or to all, in each repository, and gives one report.
func (f *Fleet) Audit(ctx context.Context, p *audit.Policy, period audit.Period, shards []string, now time.Time) (*audit.Report, error) {
	repositories, err := f.Repositories(ctx)
	if err != nil {
		return nil, err
	}
	reports, leftOut := make([]*audit.Report, len(repositories)), make([][]string, len(repositories))
	outcome, err := f.Each(ctx, shards, func(i int, _ *Repository, src verify.Source) (err error) {
		if leftOut[i], err = absentFrom(src, shards); err != nil {
			return err
		}
		held, err := heldOf(src, shards)
		if err == nil {
			reports[i], err = audit.Run(ctx, src, p, period, verify.Options{Shards: held, Keys: f.Keys.Publics()}, now)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	whole := audit.NewReport(p, period, now)
	for i, report := range reports {
		if report != nil {
			report.Lacks(leftOut[i]...)
			whole.Include(repositories[i].Name, report)
			continue
		}
		for _, shard := range leftOut[i] {
			whole.Lacks(repositories[i].Name + ": " + shard)
		}
	}
	for _, problem := range outcome.Problems {
		finding := verdict.Finding{Code: CodeUnread, Message: problem.String(), Hint: fault.Hint(problem.Err)}
		if forked, is := errors.AsType[*fork](problem.Err); is {
			finding = forked.finding()
		}
		if !slices.ContainsFunc(whole.Findings, func(f verdict.Finding) bool { return strings.HasSuffix(f.Message, finding.Message) }) {
			whole.Findings = append(whole.Findings, finding)
		}
	}
	for _, key := range outcome.Missing {
		whole.Findings = append(whole.Findings, verdict.Finding{Code: CodeMissing, Message: key.Absence()})
	}
	for _, shard := range shards {
		if !slices.ContainsFunc(whole.Shards, func(s *audit.Shard) bool { return s.ID == shard }) && outcome.Status() == verdict.OK {
			return nil, view.NoSuchShard(shard)
		}
	}
	if status := outcome.Status(); status != verdict.OK {
		whole.Worsen(string(status))
	}
	return whole, nil
}

// heldOf returns those of the named shards that a repository has, and fails if that is none.
func heldOf(src verify.Source, named []string) ([]string, error) {
	if len(named) == 0 {
		return nil, nil
	}
	known, err := src.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	names, err := view.Names(src.Reader().Files, known.State)
	if u, several := src.(*union); several {
		names = append(slices.Collect(maps.Keys(u.holdings)), u.pruned()...)
	}
	held := slices.DeleteFunc(slices.Clone(named), func(shard string) bool { return !slices.Contains(names, shard) })
	if err == nil && len(held) == 0 {
		err = cmp.Or(known.Err(), view.NoSuchShard(named[0]))
	}
	return held, err
}
