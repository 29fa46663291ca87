// Package report writes a trail and the verdict on it as one HTML page that
// needs no network.
//
// All that the page shows comes from the one pass that reached the verdict. It
// keeps what the page lists, and some tens of bytes for each other intent and session.
//
// A step is a row of a timeline: an intent with its results, or any other entry.
package report

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// DefaultMaxEntries is how many entries a page lists.
const DefaultMaxEntries = 20_000

// Options says what to verify, whom to trust and what to show.
type Options struct {
	verify.Options
	// Session, Since and Until pick the entries to show. Whole shards are verified.
	Session      string
	Since, Until time.Time
	// MaxEntries is [DefaultMaxEntries] if zero.
	MaxEntries int
	Now        time.Time
	// Path is the folder or file of the trail, by which the page names one that has no origin.
	Path string
	// Enclosed means that the page goes into the bundle that it describes.
	Enclosed bool
}

func (o *Options) filtered() bool { return o.Session != "" || !o.Since.IsZero() || !o.Until.IsZero() }

// Write verifies a trail and writes its page, whether or not the verdict passes.
func Write(ctx context.Context, w io.Writer, source verify.Source, options Options) (*verdict.Report, error) {
	options.MaxEntries = cmp.Or(options.MaxEntries, DefaultMaxEntries)
	t := newMatter(options)
	if err := verify.Gather(source, &t.chosen); err != nil {
		return nil, err
	}
	if r := source.Reader(); r != nil {
		t.chosen.Match = func(e *objects.Record) bool { return !r.Files.Withholds(&e.Entry) }
	}
	asked := options.Options
	asked.Visit, asked.VisitJournal = t.visit, true
	v, err := source.Verify(ctx, asked)
	if err != nil {
		return nil, err
	}
	t.finish()
	for _, shard := range v.Shards {
		if verify.Absent(shard) {
			return nil, view.NoSuchShard(shard.ID)
		}
	}
	if v.OK() && t.totals.Entries == 0 && options.filtered() {
		return nil, fault.NotFound("there is no entry %s", draw.Selection(options.Session, options.Since, options.Until)).
			WithHint("see what there is with: dsm log --oneline")
	}
	return v, newPage(t, v).write(w)
}
