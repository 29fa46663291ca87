package store

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// indexNotes is what a pack's index says of one block: its times, and the
// digests of its entries, bodies, akas, blobs and sessions.
type indexNotes struct {
	span    pack.Span
	digests []objects.ID
	session string
	// blobs are the attachments of a block as it was decoded. join leaves them out.
	blobs []objects.Blob
}

func sessionDigest(session string) objects.ID { return objects.Sum([]byte("session " + session)) }

func (n *indexNotes) add(id objects.ID, e *objects.Entry, body []byte) {
	at := e.Time.UnixMicro()
	n.join(&indexNotes{span: pack.Span{First: e.Seq, End: e.Seq + 1, Earliest: at, Latest: at}})
	if n.digests = append(n.digests, id, e.BodyID); e.SessionID != n.session {
		if n.session = e.SessionID; n.session != "" {
			n.digests = append(n.digests, sessionDigest(n.session))
		}
	}
	var parsed objects.Body
	// A body that ends with its metadata has no aka and no blobs.
	if !bytes.HasSuffix(body, []byte("}}")) && parsed.Parse(body) == nil {
		if aka, err := objects.ParseID(parsed.Aka); err == nil {
			n.digests = append(n.digests, aka)
		}
		for _, blob := range parsed.Blobs {
			n.digests, n.blobs = append(n.digests, blob.ID), append(n.blobs, objects.Blob{ID: blob.ID, Size: blob.Size})
		}
	}
}

// join extends n by the block that follows it.
func (n *indexNotes) join(next *indexNotes) {
	if n.span.End == 0 {
		n.span = next.span
	}
	n.span.End = next.span.End
	n.span.Earliest, n.span.Latest = min(n.span.Earliest, next.span.Earliest), max(n.span.Latest, next.span.Latest)
	n.digests = append(n.digests, next.digests...)
}

// withIndex calls use with a pack's index. One that is missing, damaged or made
// for other bytes gives pack.ErrBadIndex.
func (s *Files) withIndex(p closedPack, use func(*pack.Index) error) error {
	file, size, err := disk.OpenSized(s.FS, p.indexPath())
	if disk.Missing(err) || errors.Is(err, fault.ErrDamaged) {
		return pack.ErrBadIndex
	} else if err != nil {
		return err
	}
	defer disk.Close(file)
	index, err := pack.OpenIndex(file, size)
	if err != nil {
		return err
	}
	if index.PackSize() != p.size {
		return pack.ErrBadIndex
	}
	return use(index)
}

// spanPicker returns the blocks of a pack that may hold what is sought.
type spanPicker func(*pack.Index) ([]pack.Span, error)

func spansMentioning(index *pack.Index, prefix objects.ID, digits int) ([]pack.Span, error) {
	blocks, err := index.Lookup(prefix, digits)
	if err != nil || len(blocks) == 0 {
		return nil, err
	}
	spans, err := index.Spans()
	if err != nil {
		return nil, err
	}
	for i, block := range blocks {
		spans[i] = spans[block]
	}
	return spans[:len(blocks)], nil
}

// narrow yields the parts of r that the indexes do not rule out, in the order of
// reading. They name entries and not bytes, so a repack cannot spoil them.
func (s *Files) narrow(shard string, r seqRange, backwards bool, pick spanPicker) iter.Seq2[seqRange, error] {
	return func(yield func(seqRange, error) bool) {
		l, err := s.listPacks(shard)
		if err != nil {
			yield(seqRange{}, err)
			return
		}
		parts := partition(l.from(r.from), r)
		if backwards {
			slices.Reverse(parts)
		}
		for _, part := range parts {
			ranges, err := s.pickRanges(part, pick)
			if err != nil {
				yield(seqRange{}, err)
				return
			}
			if backwards {
				slices.Reverse(ranges)
			}
			for _, found := range ranges {
				if !yield(found, nil) {
					return
				}
			}
		}
	}
}

// part is a range and the closed pack, if any, that holds it.
type part struct {
	seqRange
	pack *closedPack
}

func partition(packs []closedPack, r seqRange) (parts []part) {
	for i := 0; i < len(packs) && packs[i].first < r.to && r.from < r.to; i++ {
		if p := &packs[i]; p.first > r.from {
			parts = append(parts, part{seqRange{r.from, p.first}, nil}, part{seqRange{p.first, min(p.end, r.to)}, p})
		} else {
			parts = append(parts, part{seqRange{r.from, min(p.end, r.to)}, p})
		}
		r.from = packs[i].end
	}
	if r.from < r.to {
		parts = append(parts, part{r, nil})
	}
	return parts
}

func (s *Files) pickRanges(p part, pick spanPicker) (ranges []seqRange, err error) {
	if p.pack == nil {
		return []seqRange{p.seqRange}, nil
	}
	err = s.withIndex(*p.pack, func(index *pack.Index) error {
		spans, err := pick(index)
		for _, span := range spans {
			if r := (seqRange{max(span.First, p.from), min(span.End, p.to)}); r.from < r.to {
				ranges, p.from = append(ranges, r), r.to
			}
		}
		return err
	})
	if errors.Is(err, pack.ErrBadIndex) {
		return []seqRange{p.seqRange}, nil
	}
	return ranges, err
}
