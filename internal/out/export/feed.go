package export

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Feed delivers the entries of a shard that came after its last run.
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
	// Ended says that the shard is sealed, and all of it delivered.
	Ended bool
}

// Two files go beside the cursor. The second is a hard link to the output while that is
// being written, which still leads to it if it is rotated after a crash.
const (
	lockSuffix = ".lock"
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
	// end is where the new rows lead, and first is the first of them.
	end   journal.Mark
	first []byte
	fed   Fed
}

func (x *run) do(ctx context.Context) (Fed, error) {
	if err := x.load(); err != nil {
		return Fed{}, err
	}
	err := disk.Spool(func(w io.Writer) error { return x.gather(ctx, w) }, func(rows io.Reader) error {
		if err := x.settle(); err != nil || x.first == nil {
			return err
		}
		begin := func(file string, offset int64) error {
			c := x.at
			if c.Pending = (&pending{x.end, file, offset}); file != "" {
				_ = os.Link(file, x.Cursor+linkSuffix) // on another filesystem, its name must do
			}
			return x.save(c)
		}
		if err := x.deliver(x.Format.header(), x.first, rows, begin); err != nil {
			return err
		}
		x.at.Mark, x.saved = x.end, false
		return x.settle()
	})
	return x.fed, err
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
	c, err := readCursor(x.Cursor)
	switch {
	case err != nil:
		return err
	case c == nil:
		x.at = cursor{Schema: cursorSchema, Identity: identity.ID, Shard: x.Shard}
		x.at.Mark, err = markAt(x.source, x.Shard, x.After)
		return err
	case c.Identity != identity.ID:
		return fault.Refused("the cursor %s is of another repository than %s", x.Cursor, r.Dir()).
			WithHint("give each repository its own; if this one should be the same, it has been replaced")
	case c.Shard != x.Shard:
		return fault.Refused("the cursor %s is of the shard %q", x.Cursor, c.Shard).WithHint("give each shard its own")
	}
	x.at, x.saved = *c, c.Pending == nil
	return nil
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
func (x *run) gather(ctx context.Context, w io.Writer) error {
	start, furthest := x.at.Mark, x.at.Mark
	var earlier *delivered
	if p := x.at.Pending; p != nil {
		furthest, earlier = p.Mark, openDelivered(p.Offset, x.Cursor+linkSuffix, p.File)
		defer earlier.close()
	}
	// Only what is pinned is sure to be durable. The verdict tells of a damaged pin.
	pinned, _ := pin.Last(x.source.Reader().Files.FS, x.Shard)
	limit, reached, encode := max(pinned.Size, furthest.Size), uint64(0), x.Format.encoder()
	shard, err := verify.EachFrom(ctx, x.source, x.Shard, max(start.Size, 1)-1, func(r *objects.Record) error {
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
			x.at.Mark = here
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
	case shard.Pruned && shard.Status == verdict.OK && errors.Is(err, fault.ErrNotFound):
		return x.endAtTombstone(shard)
	case reached < furthest.Size:
		return x.notExtended(furthest, "is gone or cannot be read")
	case err != nil:
		return err
	case shard.PrunedRest > 0 && x.first == nil: // a mirror has kept only this much
		return x.prunedTooSoon()
	}
	x.fed.Unpinned = shard.Total - min(shard.Total, limit)
	x.fed.Ended = journal.Phase(shard.Lifecycle).Reached(journal.Sealed) && x.fed.Unpinned+shard.PrunedRest == 0
	return earlier.sync()
}

func (x *run) endAtTombstone(shard *verdict.Shard) error {
	switch {
	case x.at.Size < shard.Total:
		return x.prunedTooSoon()
	case x.at.Mark != journal.Mark{Size: shard.Total, Tip: shard.Tip}:
		return x.notExtended(x.at.Mark, "is not the one that the shard was sealed with")
	}
	x.fed.Ended = true
	return nil
}

func (x *run) prunedTooSoon() error {
	return fault.NotFound("shard %q was pruned, and its entries from %d on were not exported", x.Shard, x.at.Size).
		WithHint("find its archive with: dsm sealed, and run this once with --data-dir ARCHIVE")
}

func (x *run) notExtended(m journal.Mark, how string) error {
	return fault.Damaged("shard %q no longer extends the cursor: entry %d, exported as %s, %s", x.Shard, m.Size-1, m.Tip.Short(), how).
		WithHint("unless this is a copy that lags, it was rolled back, truncated or rewritten: see dsm verify. " +
			"To go on, remove the cursor and name the last entry that still stands with --after")
}
