package export

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Feed delivers the entries of a shard, and of its successors, that came after its last run.
type Feed struct {
	Shard  string
	Format Format
	// Cursor is the file that remembers how far that was. If there is none yet, the
	// feed starts past the entry that After names, or else with the first.
	Cursor, After string
	Output
}

// Fed is the outcome of a run.
type Fed struct {
	verify.Visited
	// Unpinned counts the entries that were left for a later run, since a writer may yet take them back.
	Unpinned uint64
	// Ended says that the shard is sealed, all of it delivered, and that no other follows it.
	Ended bool
}

// Three files go beside the cursor: its lock, its next state while that is being written, and a hard link
// to the output while that is, which still leads to the output if it is rotated after a crash.
const (
	lockSuffix = ".lock"
	nextSuffix = ".next"
	linkSuffix = ".pending"
)

const lockTimeout = 30 * time.Second

// Run verifies the new entries, writes them, and only then moves the cursor.
func (f Feed) Run(ctx context.Context, r verify.Source) (_ Fed, err error) {
	if f.Cursor, err = disk.RealPath(f.Cursor); err != nil {
		return Fed{}, err
	} else if err := source.RefuseAmongEvidence(f.Cursor); err != nil {
		return Fed{}, err
	} else if err := f.admit(f.Cursor); err != nil {
		return Fed{}, err
	}
	lock := disk.NewGate(disk.Dir(filepath.Dir(f.Cursor)), filepath.Base(f.Cursor)+lockSuffix)
	defer lock.Close()
	if err := lock.Acquire(true, lockTimeout); err != nil {
		return Fed{}, err
	}
	return (&run{Feed: f, source: r, save: func(c cursor) error { return c.write(f.Cursor) }}).do(ctx)
}

// run is one that holds the lock.
type run struct {
	Feed
	source verify.Source
	save   func(cursor) error

	// at moves on over what an interrupted run turns out to have delivered. saved says that the file agrees.
	at    cursor
	saved bool
	// header is nil once it has had its turn.
	header []byte
	fed    Fed
}

// batch is what is due from one shard.
type batch struct {
	*run
	// from is the shard's part of the cursor.
	from *part
	// end is where the new rows lead, and first is the first of them.
	end   journal.Mark
	first []byte
	// ended says that the shard is sealed, and has no rows but these.
	ended bool
}

func (x *run) do(ctx context.Context) (Fed, error) {
	if err := x.load(); err != nil {
		return Fed{}, err
	}
	x.header = x.Format.header()
	ended := map[*part]bool{}
	for _, p := range x.turns() {
		b := &batch{run: x, from: p}
		if err := disk.Spool(func(w io.Writer) error { return b.gather(ctx, w) }, b.send); err != nil {
			return x.fed, err
		}
		ended[p], x.fed.Ended = b.ended, b.ended && x.Shard != view.SessionShard
	}
	// A sealed shard's mark stays until a successor's can show a rollback.
	for i := len(x.at.Parts) - 2; i >= 0; i-- {
		if ended[x.at.Parts[i]] && x.at.Parts[i+1].Size > 0 {
			x.at.Parts, x.saved = slices.Delete(x.at.Parts, i, i+1), false
		}
	}
	return x.fed, x.settle()
}

// turns orders the parts that are to be read. One that was interrupted goes first, while its rows can
// be read back. A bundle or an archive serves for the shards that it holds, if it holds any.
func (x *run) turns() (turns []*part) {
	for _, p := range x.at.Parts {
		if x.at.Pending != nil && x.at.Pending.Shard == p.Shard {
			turns = slices.Insert(turns, 0, p)
		} else if !x.source.Reader().Files.LeavesOut(p.Shard) {
			turns = append(turns, p)
		}
	}
	if turns == nil {
		return x.at.Parts
	}
	return turns
}

func (x *batch) send(rows io.Reader) error {
	if err := x.settle(); err != nil || x.first == nil {
		return err
	}
	begin := func(file string, offset int64) error {
		c := x.at
		if c.Pending = (&pending{part{x.from.Shard, x.end}, file, offset}); file != "" {
			_ = os.Link(file, x.Cursor+linkSuffix) // on another filesystem, its name must do
		}
		return x.save(c)
	}
	if err := x.deliver(x.header, x.first, rows, begin); err != nil {
		return err
	}
	x.from.Mark, x.saved, x.header = x.end, false, nil
	return x.settle()
}

func (x *run) load() error {
	r := x.source.Reader()
	if r == nil {
		return fault.Invalid("a cursor needs a dsm repository").WithHint("bring these records into one with: dsm import")
	}
	identity, err := r.Identity()
	if err != nil {
		return err
	}
	stages, err := r.Succession(x.Shard)
	if err != nil {
		return err
	}
	c, err := readCursor(x.Cursor)
	switch {
	case err != nil:
		return err
	case c == nil:
		c = &cursor{Schema: cursorSchema, Identity: identity.ID, Shard: x.Shard}
		if c.Parts, err = x.start(stages); err != nil {
			return err
		}
	case c.Identity != identity.ID:
		return fault.Refused("the cursor %s is of another repository than %s", x.Cursor, r.Dir()).
			WithHint("give each repository its own; if this one should be the same, it has been replaced")
	case c.Shard != x.Shard:
		return fault.Refused("the cursor %s is of the shard %q", x.Cursor, c.Shard).WithHint("give each shard its own")
	default:
		x.saved = c.Pending == nil
	}
	for i := 1; i < len(stages); i++ {
		if stages[i-1].Shard == c.Parts[len(c.Parts)-1].Shard {
			c.Parts = append(c.Parts, &part{Shard: stages[i].Shard})
		}
	}
	x.at = *c
	return nil
}

// start returns the parts of a new cursor. If After is in a successor, the shards before that start at their ends.
func (x *run) start(stages []view.Stage) (parts []*part, _ error) {
	in := 0
	if x.After != "" {
		record, err := x.source.Resolve(x.After)
		if err != nil {
			return nil, err
		}
		in = max(0, slices.IndexFunc(stages, func(s view.Stage) bool { return s.Shard == record.Shard }))
	}
	for i, stage := range stages[:in+1] {
		rev := x.After
		if i < in && !stage.Draining {
			continue
		} else if i < in {
			rev = stage.Shard
		}
		mark, err := markAt(x.source, stage.Shard, rev)
		if err != nil {
			return nil, err
		}
		parts = append(parts, &part{stage.Shard, mark})
	}
	return parts, nil
}

// settle records that nothing is under way.
func (x *run) settle() error {
	if x.at.Pending = nil; !x.saved {
		if err := x.save(x.at); err != nil {
			return err
		}
	}
	x.saved = true
	if err := os.Remove(x.Cursor + linkSuffix); !disk.Missing(err) {
		return err
	}
	return nil
}

// gather writes the rows that are due. They are void if it fails.
func (x *batch) gather(ctx context.Context, w io.Writer) error {
	start, furthest := x.from.Mark, x.from.Mark
	var earlier *delivered
	if p := x.at.Pending; p != nil {
		furthest, earlier = p.Mark, openDelivered(p.Offset, x.Cursor+linkSuffix, p.File)
		defer earlier.close()
	}
	// Only what is pinned is sure to be durable. The verdict tells of a damaged pin.
	pinned, _ := pin.Last(x.source.Reader().Files.FS, x.from.Shard)
	limit, reached, encode := max(pinned.Size, furthest.Size), uint64(0), x.Format.encoder()
	shard, err := verify.EachFrom(ctx, x.source, x.from.Shard, max(start.Size, 1)-1, func(r *objects.Record) error {
		here := journal.Mark{Size: r.Seq + 1, Tip: r.ID}
		for _, known := range []journal.Mark{start, furthest} {
			if here.Size == known.Size && here != known {
				return x.notExtended(known, "is another one now")
			}
		}
		if reached = here.Size; r.Seq < start.Size || r.Seq >= limit {
			return nil
		}
		row := encode(r)
		if earlier.has(r, row) {
			x.from.Mark = here
			return nil
		} else if x.first == nil {
			x.first = append([]byte{}, row...)
		}
		x.end = here
		x.fed.Add(r)
		_, err := w.Write(row)
		return err
	})
	switch {
	case shard == nil:
		return err
	case verify.Absent(shard) && furthest.Size == 0 && x.from.Shard != x.Shard: // a successor that has no entries yet
		return nil
	case shard.Pruned && shard.Status == verdict.OK && errors.Is(err, fault.ErrNotFound):
		return x.endAtTombstone(shard)
	case reached < furthest.Size:
		return x.notExtended(furthest, "is gone or cannot be read")
	case err != nil:
		return err
	case shard.PrunedRest > 0 && x.first == nil: // a mirror has kept only this much
		return x.prunedTooSoon()
	}
	unpinned := shard.Total - min(shard.Total, limit)
	x.fed.Unpinned += unpinned
	x.ended = journal.Phase(shard.Lifecycle).Reached(journal.Sealed) && unpinned+shard.PrunedRest == 0
	return earlier.sync()
}

func (x *batch) endAtTombstone(shard *verdict.Shard) error {
	switch {
	case x.from.Size < shard.Total:
		return x.prunedTooSoon()
	case x.from.Mark != journal.Mark{Size: shard.Total, Tip: shard.Tip}:
		return x.notExtended(x.from.Mark, "is not the one that the shard was sealed with")
	}
	x.ended = true
	return nil
}

func (x *batch) prunedTooSoon() error {
	return fault.NotFound("shard %q was pruned, and its entries from %d on were not exported", x.from.Shard, x.from.Size).
		WithHint("find its archive with: dsm sealed, and run this once with --data-dir ARCHIVE")
}

func (x *batch) notExtended(m journal.Mark, how string) error {
	return fault.Damaged("shard %q no longer extends the cursor: entry %d, exported as %s, %s", x.from.Shard, m.Size-1, m.Tip.Short(), how).
		WithHint("unless this is a copy that lags, it was rolled back, truncated or rewritten: see dsm verify. " +
			"To go on, remove the cursor and name the last entry that still stands with --after")
}
