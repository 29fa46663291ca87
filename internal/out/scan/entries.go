package scan

import (
	"cmp"
	"context"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// entries reads a part twice. The first pass is its verdict, so that a reader who stops
// early has had no row of a shard that fails. The second goes back from the verified tip,
// as pairing needs, and follows the links, so that it gives only what the first has seen.
type entries struct {
	*Part
	source verify.Source
	// reached holds the shards in which the first pass has met the planned tip.
	reached map[string]bool
	// from is, by shard, the first seq that was written in the period.
	from map[string]uint64
	// homes has the session to which each joined trace belongs.
	homes map[string]string
}

func (p *Part) writeEntries(ctx context.Context, source verify.Source, w io.Writer) error {
	e := &entries{Part: p, source: source, reached: map[string]bool{}, from: map[string]uint64{}, homes: map[string]string{}}
	report, err := source.Verify(ctx, verify.Options{Shards: p.names(), Keys: p.Keys, NeedsBody: shape.MayJoin, Visit: e.survey})
	if err != nil {
		return err
	}
	short := slices.IndexFunc(p.Shards, func(shard Shard) bool { return shard.Entries > 0 && !e.reached[shard.Name] })
	if !report.OK() && (short >= 0 || !p.spared(report)) {
		return p.failed(report)
	} else if short >= 0 {
		return changed(p.Shards[short])
	}
	return e.write(ctx, w)
}

func (e *entries) survey(r *objects.Record) error {
	shard := e.shard(r.Shard)
	if shard == nil || r.Seq >= shard.Entries {
		return nil
	}
	if r.ID == shard.Tip {
		e.reached[shard.Name] = true
	}
	// Nothing happens after it is written, so no earlier entry is in the period.
	if _, found := e.from[shard.Name]; !found && (e.Since == nil || r.Time.UnixMicro() >= *e.Since) {
		e.from[shard.Name] = r.Seq
	}
	if trace := shape.Joins(r); trace != "" {
		if _, known := e.homes[trace]; !known {
			e.homes[strings.Clone(trace)] = strings.Clone(r.SessionID)
		}
	}
	return nil
}

func (e *entries) write(ctx context.Context, w io.Writer) error {
	keys, err := e.source.Reader().Keys()
	if err != nil {
		return err
	}
	agents := map[string]string{}
	for _, key := range keys {
		agents[key.Public.String()] = key.Agent
	}
	// A shard is read down to the oldest entry that gets a row. Later ones may answer it.
	oldest := -1
	for i, shard := range e.Shards {
		if _, found := e.from[shard.Name]; found && !shard.NoRows {
			oldest = i
		}
	}
	since, until := *cmp.Or(e.Since, new(int64(math.MinInt64))), *cmp.Or(e.Until, new(int64(math.MaxInt64)))
	answers := trail.Answers{}
	var line row
	for i, shard := range e.Shards[:oldest+1] {
		q := chain.Query{NewestFirst: true, To: shard.Entries, NewestSignature: true}
		if i == oldest {
			q.From = e.from[shard.Name]
		}
		next, left := shard.Tip, q.To-q.From
		for r, err := range e.source.Log(shard.Name, q) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return err
			} else if r.ID != next {
				return changed(shard)
			}
			next, left = r.Prev, left-1
			fact := answers.FactOf(r)
			if at := fact.Time.UnixMicro(); shard.NoRows || at < since || at > until {
				continue
			}
			fact.Session = cmp.Or(e.homes[fact.Session], fact.Session)
			line.set(r, &fact, agents[r.Key])
			if _, err := w.Write(line); err != nil {
				return err
			}
		}
		if left > 0 {
			return changed(shard)
		}
	}
	return nil
}

func changed(shard Shard) error {
	return fault.Damaged("shard %q no longer holds entry %d as it did when the scan was planned", shard.Name, shard.Entries-1).
		WithHint("plan it again; if no truncation or prune is on record, the shard was rolled back or replaced")
}
