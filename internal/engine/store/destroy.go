package store

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// destroy does the work of a journaled erasure, and can be repeated from any
// point. Quarantine and blobs go before the bodies by which they are found. It
// passes over a damaged pack and returns that as left, since an erasure that
// stayed pending would stop the shard for good.
//
// planned, if at hand, has the selection: that cannot be journaled, for it may be the secret.
func (s *Store) destroy(state *journal.State, r *journal.Erasure, planned *copies) (left, err error) {
	c := newCopies(nil, map[objects.ID]bool{})
	if planned != nil {
		c.query, c.places = planned.query, maps.Clone(planned.places)
	}
	sc, err := s.scopeOf(state, r.Shard)
	if errors.Is(err, fault.ErrNotFound) { // pruned
		for _, entries := range r.Entries {
			for seq := entries.First; seq <= entries.Last && len(c.places) < eraseSpan; seq++ {
				c.places[seq] = objects.ID{}
			}
		}
	} else if err != nil {
		return nil, err
	}
	ranges := func(yield func(seqRange, error) bool) {
		for i := 0; i < len(r.Entries) && r.Entries[i].First < sc.to; i++ {
			// Near neighbours are read together, so that no block is decoded twice.
			span := seqRange{r.Entries[i].First, r.Entries[i].Last + 1}
			for ; i+1 < len(r.Entries) && r.Entries[i+1].First < span.to+512; i++ {
				span.to = r.Entries[i+1].Last + 1
			}
			if !yield(span, nil) {
				return
			}
		}
	}

	for record, err := range s.unveiled().readRanges(sc, ranges, &Query{Match: func(e *objects.Record) bool { return has(r.Entries, e.Seq) }}) {
		if err == nil {
			c.note(record)
		} else if !errors.Is(err, fault.ErrDamaged) {
			return nil, err
		}
	}
	// The first pass only gathers the blobs that quarantined bodies attach.
	if _, err := s.scrubQuarantine(r.Shard, c, false); err != nil {
		return nil, err
	}
	if _, err := s.removeUnusedBlobs(state, sortedIDs(c.blobs), ""); err != nil {
		return nil, err
	}
	if err := s.removeQuarantinedBlobs(c.blobs); err != nil {
		return nil, err
	}
	if _, err := s.scrubQuarantine(r.Shard, c, true); err != nil {
		return nil, err
	}
	return s.blankPacks(r.Shard, r.Entries)
}

func (s *Store) blankPacks(shard string, entries []verdict.Range) (left, err error) {
	if err := s.removeLeftovers(shard); err != nil {
		return nil, err
	}
	l, err := s.listPacks(shard)
	if err != nil {
		return nil, err
	}
	for _, p := range l.closed {
		if !overlaps(entries, seqRange{p.first, p.end}) {
			continue
		}
		err := s.writePack(p, s.soundFrames([]closedPack{p}, p.end, true, blanker(entries)))
		if errors.Is(err, fault.ErrDamaged) {
			left = fault.Damaged("the erasure is on record, but some bodies remain: %w", err).
				WithHint("%s; then erase again, by --grep if the entries were cut", repairHint(shard))
		} else if err != nil {
			return nil, err
		}
	}
	return left, nil
}

// overlaps reports whether any entry of r is among the ranges.
func overlaps(ranges []verdict.Range, r seqRange) bool {
	i, _ := slices.BinarySearchFunc(ranges, r.from, func(r verdict.Range, seq uint64) int { return cmp.Compare(r.Last, seq) })
	return i < len(ranges) && ranges[i].First < r.to
}

// blanker returns the edit that drops the bodies of the given entries from a piece.
func blanker(entries []verdict.Range) func(piece) piece {
	return func(pc piece) piece {
		if pc.block == nil || !overlaps(entries, seqRange{pc.block.First, pc.block.End()}) {
			return pc
		}
		return pc.without(func(seq uint64, _, _ []byte) bool { return has(entries, seq) })
	}
}

// without is [blank] for a piece. It leaves a damaged one as it is.
func (pc piece) without(doomed func(seq uint64, entry, body []byte) bool) piece {
	if pc.block == nil || pc.damage != "" {
		return pc
	}
	if block, err := blank(pc.block, doomed); err != nil {
		pc.damage = err.Error()
	} else {
		pc.block, pc.size = block, block.Size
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
	kept, changed := make([]byte, 0, len(lines)), false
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
	stored := (&pack.Contents{First: block.First, Count: block.Count, Lines: kept, Signatures: block.Signatures}).Encode(nil, true)
	return pack.NewReader(bytes.NewReader(stored), int64(len(stored))).Block(0)
}

// copies recognizes, in quarantine, what is being erased from the chain.
type copies struct {
	// contents has the hash of each body's content and metadata, which a retry
	// after a crash shares though its salt differs.
	contents map[objects.ID]bool
	// places stands in where no body is at hand. It has the body's ID by seq, or
	// zero in a pruned shard, where any body at that seq may be a copy.
	places map[uint64]objects.ID
	query  *Query
	blobs  map[objects.ID]bool
}

func newCopies(q *Query, blobs map[objects.ID]bool) *copies {
	return &copies{contents: map[objects.ID]bool{}, places: map[uint64]objects.ID{}, query: q, blobs: blobs}
}

func contentHash(b *objects.Body) objects.ID {
	return objects.Sum(slices.Concat(b.Content, b.Metadata))
}

// note takes a record that is being erased. It remembers as many contents as one
// journal record can cover.
func (c *copies) note(r *objects.Record) {
	if r.RawBody == nil {
		if len(c.places) < eraseSpan {
			c.places[r.Seq] = r.BodyID
		}
		return
	}
	if len(c.contents) < eraseSpan {
		c.contents[contentHash(&r.Body)] = true
	}
	for _, blob := range r.Blobs {
		c.blobs[blob.ID] = true
	}
}

func (c *copies) doomed(_ uint64, entry, body []byte) bool {
	var r objects.Record
	if r.Entry.Parse(entry) != nil || r.Body.Parse(body) != nil {
		return true // nothing shows that it is not a copy
	}
	id, placed := c.places[r.Seq]
	if placed = placed && (id.IsZero() || id == r.BodyID); !placed && !c.contents[contentHash(&r.Body)] && (c.query == nil || !c.query.Matches(&r)) {
		return false
	}
	for _, blob := range r.Blobs {
		c.blobs[blob.ID] = true
	}
	return true
}

// scrubQuarantine returns the files of a shard's quarantine that hold a copy,
// and with apply rewrites them. Bytes that cannot be read cannot be shown to be
// harmless, so they go too. Cut entries and their signatures stay.
func (s *Files) scrubQuarantine(shard string, c *copies, apply bool) (touched []string, err error) {
	err = disk.Walk(s.FS, path.Join(quarantineDir, shard), func(name string, _ int64) error {
		if isQuarantinedBlob(shard, name) {
			return nil
		}
		kept, changed, err := s.scrubFile(name, c, io.Discard)
		if err != nil || !changed {
			return err
		}
		switch touched = append(touched, name); {
		case !apply:
			return nil
		case kept == 0:
			return disk.Remove(s.FS, name)
		}
		return disk.Replace(s.FS, name, func(w io.Writer) error {
			_, _, err := s.scrubFile(name, c, w)
			return err
		})
	})
	return touched, err
}

func (s *Files) scrubFile(name string, c *copies, w io.Writer) (kept int, changed bool, err error) {
	for pc := range s.walkFile(name, closedPack{end: unbounded}, unbounded) {
		if pc.err != nil {
			return 0, false, pc.err
		}
		var block *pack.Block
		if pc.damage == "" {
			block, _ = blank(pc.block, c.doomed) // nil if it cannot be read
		}
		if changed = changed || block == nil || block != pc.block; block != nil {
			if _, err := w.Write(block.Stored); err != nil {
				return 0, false, err
			}
			kept++
		}
	}
	return kept, changed, nil
}

// bodyHolds looks for text wherever a body can hold it, which is further than a
// log's filter looks: a secret must not survive in base64 or in an imported line.
func bodyHolds(r *objects.Record, text string) bool {
	if holdsText(r.RawBody, text) || holdsText(r.Content, text) || holdsText([]byte(r.Original), text) {
		return true
	}
	encoded, _ := jsonx.String(r.Content)
	if r.Encoding != objects.Base64 {
		return false
	}
	captured, _ := base64.StdEncoding.DecodeString(encoded) // as far as it goes
	return bytes.Contains(captured, []byte(text))
}
