package store

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// ShardNames returns the shards named, each once, or if none is, every ordinary
// shard whose entries are at hand.
func ShardNames(r Reader, named ...string) ([]string, error) {
	names := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(named))), func(name string) bool { return name == "" })
	if len(names) > 0 {
		return names, nil
	}
	infos, err := r.Shards()
	_, reserves := r.(*Store)
	for _, info := range infos {
		// A shard that damage has emptied stays, so that reading it says so.
		if !info.Pruned && (!reserves || !objects.Reserved(info.Name)) && (info.Entries > 0 || info.Problem != "") {
			names = append(names, info.Name)
		}
	}
	return names, err
}

// Pick yields a shard's records at the given seqs, which are sorted.
func Pick(r Reader, shard string, seqs []uint64) iter.Seq2[*objects.Record, error] {
	// Reading across a gap this small costs less than a second Log. Other readers
	// start each Log from the top.
	const smallGap = 2048
	_, seeks := r.(*Store)
	return func(yield func(*objects.Record, error) bool) {
		for last := 0; last < len(seqs); last++ {
			first := last
			for last+1 < len(seqs) && (!seeks || seqs[last+1]-seqs[last] <= smallGap) {
				last++
			}
			for record, err := range r.Log(shard, Query{From: seqs[first], To: seqs[last] + 1, picks: seqs[first : last+1]}) {
				if !yield(record, err) {
					return
				}
			}
		}
	}
}

// Readable reports whether a verdict passes, or fails only because another place has
// contradicted a mirror. Its own entries then stand, and may be all that is left.
func Readable(report *verdict.Report) bool {
	return report.OK() || len(report.Findings) > 0 && report.Journal != nil && report.Journal.Status == verdict.OK &&
		!slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Code != conflictCode }) &&
		!slices.ContainsFunc(report.Shards, func(s *verdict.Shard) bool { return s.Status != verdict.OK })
}

// Failure returns why the verdict on one shard gives no ground to read it, or nil.
func Failure(report *verdict.Report, shard string) error {
	findings := slices.Clone(report.Findings)
	if report.Journal != nil {
		findings = append(findings, report.Journal.Findings...)
	}
	for _, s := range report.Shards {
		if s.Pruned && Readable(report) {
			return prunedError(shard)
		}
		if s.Total == 0 && len(s.Findings) == 1 && s.Findings[0].Code == "shard_not_found" {
			return noSuchShard(shard)
		}
		findings = append(slices.Clone(s.Findings), findings...)
	}
	if report.OK() {
		return nil
	}
	cause := ""
	if len(findings) > 0 {
		cause = ": " + findings[0].Message
	}
	return fault.Damaged("shard %q fails verification (%s)%s", shard, report.Status, cause).
		WithHint("see what still stands with: dsm verify --shard %s", text.Shell(shard))
}

// Visited says what [Each] covered.
type Visited struct{ Entries, Erased uint64 }

// Each verifies a shard and visits its records in the same pass, so whatever
// visit wrote must be thrown away if Each fails.
func Each(ctx context.Context, r Reader, shard string, visit func(*objects.Record) error) (Visited, error) {
	var n Visited
	report, err := r.Verify(ctx, VerifyOptions{Shards: []string{shard}, Visit: func(record *objects.Record) error {
		if record.Shard != shard {
			return nil
		}
		if n.Entries++; record.Erased {
			n.Erased++
		}
		return visit(record)
	}})
	if err != nil {
		return n, err
	}
	if err = Failure(report, shard); errors.Is(err, fault.ErrDamaged) && Readable(report) {
		return n, nil
	}
	return n, err
}
