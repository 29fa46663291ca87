package chain

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// Blanker returns the edit that drops the bodies of the given entries from a piece.
func Blanker(entries []verdict.Range) func(Piece) Piece {
	return func(pc Piece) Piece {
		if pc.Block == nil || !seqs.Overlaps(entries, seqs.Span{From: pc.Block.First, To: pc.Block.End()}) {
			return pc
		}
		return pc.without(func(seq uint64, _, _ []byte) bool { return seqs.Has(entries, seq) })
	}
}

// without is [blank] for a piece. It leaves a damaged one as it is.
func (pc Piece) without(doomed func(seq uint64, entry, body []byte) bool) Piece {
	if pc.Block == nil || pc.Damage != "" {
		return pc
	}
	if block, err := blank(pc.Block, doomed); err != nil {
		pc.Damage = err.Error()
	} else {
		pc.Block, pc.Size = block, block.Size
	}
	return pc
}

// blank returns a block without the bodies that doomed picks, or the same block
// if it picks none. Signatures cover entries alone, so they carry over.
func blank(block *pack.Block, doomed func(seq uint64, entry, body []byte) bool) (*pack.Block, error) {
	lines, err := block.Lines(nil)
	if err != nil {
		return nil, err
	}
	if bytes.Count(lines, newline) != 2*block.Count || !bytes.HasSuffix(lines, newline) {
		return nil, &pack.DamageError{Offset: block.Offset, Reason: "the block does not hold the lines that it promises"}
	}
	kept, changed := room.Make(len(lines)), false
	for seq := block.First; seq < block.End(); seq++ {
		var entry, body []byte
		entry, lines = cutLine(lines)
		if body, lines = cutLine(lines); string(body) != absentBody && doomed(seq, entry, body) {
			body, changed = []byte(absentBody), true
		}
		kept = append(append(append(append(kept, entry...), '\n'), body...), '\n')
	}
	if !changed {
		return block, nil
	}
	return blockOf(&pack.Contents{First: block.First, Count: block.Count, Lines: kept, Signatures: block.Signatures})
}

// blockOf returns contents as the block that a reader would find.
func blockOf(contents *pack.Contents) (*pack.Block, error) {
	stored := contents.EncodeTightly(nil)
	return pack.NewReader(bytes.NewReader(stored), int64(len(stored))).Block(0)
}

// BlankedPack puts zeros, which are as damaged, for damaged bytes that may hold an erased body.
func (files *Files) BlankedPack(name string, of PackName, erased []verdict.Range) ([]byte, error) {

	var data []byte
	changed, next, blank := false, of.First, Blanker(erased)
	for pc := range files.WalkFile(name, of, seqs.Unbounded) {
		if pc.Err != nil {
			return nil, pc.Err
		}
		size, stored := pc.Size, pc.Block
		if pc = blank(pc); pc.Damage == "" {
			data, next, changed = append(data, pc.Block.Stored...), pc.Block.End(), changed || pc.Block != stored
		} else {
			data, changed = append(data, make([]byte, size)...), changed || seqs.Overlaps(erased, seqs.Span{From: next, To: of.End})
		}
	}
	if !changed {
		return nil, nil
	}
	return data, nil
}

// CountBodies returns how many of the given entries have their bodies stored,
// whatever the journal says of them. Verification judges the blocks that it cannot read.
func (files *Files) CountBodies(ctx context.Context, shard string, entries []verdict.Range) (n uint64, err error) {
	if len(entries) == 0 {
		return 0, nil
	}
	span := seqs.Span{From: entries[0].First, To: entries[len(entries)-1].Last + 1}
	for pc := range files.Walk(shard, span, span.To) {
		if err := ctx.Err(); err != nil {
			return 0, err
		} else if pc.Err != nil {
			return 0, pc.Err
		}
		if pc.Block != nil && seqs.Overlaps(entries, seqs.Span{From: pc.Block.First, To: pc.Block.End()}) {
			pc.without(func(seq uint64, _, _ []byte) bool {
				if seqs.Has(entries, seq) {
					n++
				}
				return false
			})
		}
	}
	return n, nil
}

// EraseSpan is how many seqs one journal record covers. All writers wait while
// its packs are rewritten, so a large erasure goes in steps.
const EraseSpan = 1 << 16

// Copies recognizes, in quarantine, what is being erased from the chain.
type Copies struct {
	// contents has the hash of each body's content and metadata, which a retry
	// after a crash shares though its salt differs.
	contents map[objects.ID]bool
	// Places stands in where no body is at hand. It has the body's ID by seq, or
	// zero in a pruned shard, where any body at that seq may be a copy.
	Places map[uint64]objects.ID
	Query  *Query
	Blobs  map[objects.ID]bool
	// Spares, if set, picks the copies that must stay.
	Spares func(*objects.Entry) bool
}

// NewCopies returns a recognizer of what q matches and of what it is told of. It notes attachments in blobs.
func NewCopies(q *Query, blobs map[objects.ID]bool) *Copies {
	return &Copies{contents: map[objects.ID]bool{}, Places: map[uint64]objects.ID{}, Query: q, Blobs: blobs}
}

func contentHash(b *objects.Body) objects.ID {
	return objects.Sum(slices.Concat(b.Content, b.Metadata))
}

// Note takes a record that is being erased. It remembers as many contents as one
// journal record can cover.
func (c *Copies) Note(r *objects.Record) {
	if r.RawBody == nil {
		if len(c.Places) < EraseSpan {
			c.Places[r.Seq] = r.BodyID
		}
		return
	}
	if len(c.contents) < EraseSpan {
		c.contents[contentHash(&r.Body)] = true
	}
	for _, blob := range r.Blobs {
		c.Blobs[blob.ID] = true
	}
}

func (c *Copies) doomed(_ uint64, entry, body []byte) bool {
	var r objects.Record
	if r.Entry.Parse(entry) != nil || r.Body.Parse(body) != nil {
		return true // nothing shows that it is not a copy
	}
	id, placed := c.Places[r.Seq]
	if placed = placed && (id.IsZero() || id == r.BodyID); !placed && !c.contents[contentHash(&r.Body)] && (c.Query == nil || !c.Query.Matches(&r)) {
		return false
	} else if c.Spares != nil && c.Spares(&r.Entry) {
		return false
	}
	for _, blob := range r.Blobs {
		c.Blobs[blob.ID] = true
	}
	return true
}

// ScrubQuarantine returns the files of a shard's quarantine that hold a copy,
// and with apply rewrites them. Bytes that cannot be read cannot be shown to be
// harmless, so they go too. Cut entries and their signatures stay.
func (files *Files) ScrubQuarantine(shard string, c *Copies, apply bool) (touched []string, err error) {
	err = disk.Walk(files.FS, path.Join(QuarantineDir, shard), func(name string, _ int64) error {
		if IsQuarantinedBlob(shard, name) {
			return nil
		}
		kept, changed, err := files.scrubFile(name, c, io.Discard)
		if err != nil || !changed {
			return err
		}
		switch touched = append(touched, name); {
		case !apply:
			return nil
		case kept == 0:
			return disk.Remove(files.FS, name)
		}
		return disk.Replace(files.FS, name, func(w io.Writer) error {
			_, _, err := files.scrubFile(name, c, w)
			return err
		})
	})
	return touched, err
}

func (files *Files) scrubFile(name string, c *Copies, w io.Writer) (kept int, changed bool, err error) {
	for pc := range files.WalkFile(name, PackName{End: seqs.Unbounded}, seqs.Unbounded) {
		if pc.Err != nil {
			return 0, false, pc.Err
		}
		var block *pack.Block
		if pc.Damage == "" {
			block, _ = blank(pc.Block, c.doomed) // nil if it cannot be read
		}
		if changed = changed || block == nil || block != pc.Block; block != nil {
			if _, err := w.Write(block.Stored); err != nil {
				return 0, false, err
			}
			kept++
		}
	}
	return kept, changed, nil
}

// SpareQuarantined takes out of ids what the cut and torn entries attach.
func (files *Files) SpareQuarantined(ids map[objects.ID]bool) error {
	if len(ids) == 0 {
		return nil
	}
	c := NewCopies(new(Query), map[objects.ID]bool{})
	err := disk.Walk(files.FS, QuarantineDir, func(name string, _ int64) error {
		if _, _, err := files.scrubFile(name, c, io.Discard); !errors.Is(err, fault.ErrDamaged) && !disk.Missing(err) {
			return err
		}
		return nil
	})
	for id := range c.Blobs {
		delete(ids, id)
	}
	return err
}

// RemoveQuarantinedBlobs destroys the copies of some blobs in every shard's quarantine.
func (files *Files) RemoveQuarantinedBlobs(ids map[objects.ID]bool) error {
	if len(ids) == 0 {
		return nil
	}
	return disk.Walk(files.FS, QuarantineDir, func(name string, _ int64) error {
		id, err := objects.ParseID(path.Base(path.Dir(name)) + path.Base(name))
		if err == nil && ids[id] {
			return disk.Remove(files.FS, name)
		}
		return nil
	})
}
