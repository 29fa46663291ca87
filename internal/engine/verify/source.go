// Package verify reaches verdicts on a repository and on its checkpoints. Like package
// view, on which it rests, it takes no lock.
package verify

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Source is what the reading commands need, of a repository or of another tool's files.
type Source interface {
	Shards() ([]view.ShardInfo, error)
	Log(shard string, q chain.Query) view.Records
	// Follow is Log that then waits for new entries until ctx ends.
	Follow(ctx context.Context, shard string, q chain.Query) view.Records
	Resolve(rev string) (*objects.Record, error)
	Verify(context.Context, Options) (*verdict.Report, error)
	// Reader has what rests on a journal. It is nil for another tool's files, which have none.
	Reader() *Reader
}

// Reader is a view that also reaches verdicts.
type Reader struct{ *view.View }

// Reader implements [Source].
func (rd *Reader) Reader() *Reader { return rd }

// OpenBundle reads what [chain.OfBundle] gives, of these shards.
func OpenBundle(fsys billy.Filesystem, disclosed chain.Query, shards ...string) *Reader {
	files := chain.OfBundle(fsys, disclosed)
	files.HoldOnly(shards...)
	return &Reader{view.New(files, "", false)}
}

// ShowingErased returns a reader of the erased bodies and attachments which a
// mirror has kept. It refuses any other repository.
func (rd *Reader) ShowingErased() (*Reader, error) {
	if rd.MirrorFS == nil {
		return nil, fault.Refused("%s is not a mirror, and only a mirror keeps what was erased", rd.Dir()).WithHint("name one with --data-dir")
	}
	return &Reader{rd.Unveiled()}, nil
}

// Alias has a query's session and source match their pseudonyms too, as Log does by itself.
func Alias(r Source, q *chain.Query) error {
	if r.Reader() == nil {
		return nil
	}
	return q.Alias(r.Reader().PseudonymsOf)
}

// Gather is [Alias], and has the session match the traces that its entries join to it.
// That reads the session through, so Log does not do it by itself.
func Gather(r Source, q *chain.Query) error {
	if err := Alias(r, q); err != nil || q.Session == "" || r.Reader() == nil {
		return err
	}
	own, traces := q.OnlySession(), map[string]bool{}
	own.NeedsBody, own.Match = shape.MayJoin, func(r *objects.Record) bool { return shape.Joins(r) != "" }
	for record, err := range r.Log("", own) {
		if err == nil {
			traces[strings.Clone(shape.Joins(record))] = true
		} else if !errors.Is(err, fault.ErrDamaged) { // which the query itself reports
			return err
		}
	}
	q.Join(traces)
	return nil
}

// Watch notes how some shards stand now, for a reader that goes over them more than once.
func Watch(r Source, shards ...string) (view.Watcher, error) {
	if r.Reader() == nil {
		return nil, nil
	}
	return r.Reader().Watch(shards...)
}

// PrunedShards returns the shards that a search of all passes over, wholly or in part.
func PrunedShards(r Source) ([]string, error) {
	if r.Reader() == nil {
		return nil, nil
	}
	return r.Reader().PrunedShards()
}

// ShardNames returns the shards named, each once, or if none is, every ordinary
// shard whose entries are at hand.
func ShardNames(r Source, named ...string) ([]string, error) {
	names := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(named))), func(name string) bool { return name == "" })
	if len(names) > 0 {
		return names, nil
	}
	infos, err := r.Shards()
	reserves := r.Reader() != nil
	for _, info := range infos {
		// A shard that damage has emptied stays, so that reading it says so.
		if !info.Pruned && (!reserves || !objects.Reserved(info.Name)) && (info.Entries > 0 || info.Problem != "") {
			names = append(names, info.Name)
		}
	}
	return names, err
}

// Pick yields a shard's records at the given seqs, which are sorted.
func Pick(r Source, shard string, seqs []uint64) iter.Seq2[*objects.Record, error] {
	// Reading across a gap this small costs less than a second Log. Other readers
	// start each Log from the top.
	const smallGap = 2048
	seeks := r.Reader() != nil
	return func(yield func(*objects.Record, error) bool) {
		for last := 0; last < len(seqs); last++ {
			first := last
			for last+1 < len(seqs) && (!seeks || seqs[last+1]-seqs[last] <= smallGap) {
				last++
			}
			for record, err := range r.Log(shard, chain.Picking(seqs[first:last+1])) {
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
		!slices.ContainsFunc(report.Findings, func(f verdict.Finding) bool { return f.Code != CodeConflict }) &&
		!slices.ContainsFunc(report.Shards, func(s *verdict.Shard) bool { return s.Status != verdict.OK })
}

// Absent reports whether a verdict is on a shard that was named, and does not exist.
func Absent(s *verdict.Shard) bool {
	return len(s.Findings) == 1 && s.Findings[0].Code == "shard_not_found"
}

// Failure returns why the verdict on one shard gives no ground to read it, or nil.
func Failure(report *verdict.Report, shard string) error {

	for _, s := range report.Shards {
		if s.Pruned && Readable(report) {
			return view.PrunedError(shard)
		}
		if Absent(s) {
			return view.NoSuchShard(shard)
		}

	}
	if report.OK() {
		return nil
	}
	cause := ""
	if findings := report.AllFindings(); len(findings) > 0 {
		cause = ": " + findings[0].Message
	}
	return fault.Damaged("shard %q fails verification (%s)%s", shard, report.Status, cause).
		WithHint("see what still stands with: dsm verify --shard %s", text.Shell(shard))
}

// Visited says what [Each] covered.
type Visited struct{ Entries, Erased, Withheld uint64 }

// Add counts a record.
func (n *Visited) Add(r *objects.Record) {
	if n.Entries++; r.Withheld {
		n.Withheld++
	} else if r.Erased {
		n.Erased++
	}
}

// Each verifies a shard and visits its records in the same pass, so whatever
// visit wrote must be thrown away if Each fails.
func Each(ctx context.Context, r Source, shard string, visit func(*objects.Record) error) (n Visited, err error) {
	_, err = EachFrom(ctx, r, shard, 0, func(record *objects.Record) error {
		n.Add(record)
		return visit(record)
	})
	return n, err
}

// EachFrom is [Each] from a seq on, as [Options.From] describes. It returns the verdict on
// the shard, if one was reached, also where that is why it fails.
func EachFrom(ctx context.Context, r Source, shard string, from uint64, visit func(*objects.Record) error) (*verdict.Shard, error) {
	report, err := r.Verify(ctx, Options{Shards: []string{shard}, From: from, Visit: func(record *objects.Record) error {
		if record.Shard != shard || record.Seq < from {
			return nil
		}
		return visit(record)
	}})
	if err != nil {
		return nil, err
	}
	if err = Failure(report, shard); errors.Is(err, fault.ErrDamaged) && Readable(report) {
		err = nil
	}
	if i := slices.IndexFunc(report.Shards, func(s *verdict.Shard) bool { return s.ID == shard }); i >= 0 {
		return report.Shards[i], err
	}
	return nil, err
}

// SessionShards returns the names of [view.SessionShard] and its successors, oldest first.
// The last may have no entries yet.
func SessionShards(r Source) (names []string, err error) {
	s := r.Reader()
	if s == nil {
		return []string{view.SessionShard}, nil
	}
	stages, err := s.Succession(view.SessionShard)
	for _, stage := range stages {
		names = append(names, stage.Shard)
	}
	return names, err
}
