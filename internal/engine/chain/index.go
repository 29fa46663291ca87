package chain

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/verdict"
)

// IndexNotes is what a pack's index says of one block: its times, and the
// digests of its entries, bodies, akas, blobs and sessions.
type IndexNotes struct {
	Span    pack.Span
	Digests []objects.ID
	session string
	// Blobs are the attachments of a block as it was decoded. join leaves them out.
	Blobs []objects.Blob
}

func sessionDigest(session string) objects.ID { return objects.Sum([]byte("session " + session)) }

// Add takes the block's next entry.
func (n *IndexNotes) Add(id objects.ID, e *objects.Entry, body []byte) {
	at := e.Time.UnixMicro()
	n.join(&IndexNotes{Span: pack.Span{First: e.Seq, End: e.Seq + 1, Earliest: at, Latest: at}})
	if n.Digests = append(n.Digests, id, e.BodyID); e.SessionID != n.session {
		if n.session = e.SessionID; n.session != "" {
			n.Digests = append(n.Digests, sessionDigest(n.session))
		}
	}
	var parsed objects.Body
	// A body that ends with its metadata has no aka and no blobs.
	if !bytes.HasSuffix(body, []byte("}}")) && parsed.Parse(body) == nil {
		if aka, err := objects.ParseID(parsed.Aka); err == nil {
			n.Digests = append(n.Digests, aka)
		}
		for _, blob := range parsed.Blobs {
			n.Digests, n.Blobs = append(n.Digests, blob.ID), append(n.Blobs, objects.Blob{ID: blob.ID, Size: blob.Size})
		}
	}
}

// join extends n by the block that follows it.
func (n *IndexNotes) join(next *IndexNotes) {
	if n.Span.End == 0 {
		n.Span = next.Span
	}
	n.Span.End = next.Span.End
	n.Span.Earliest, n.Span.Latest = min(n.Span.Earliest, next.Span.Earliest), max(n.Span.Latest, next.Span.Latest)
	n.Digests = append(n.Digests, next.Digests...)
}

// withIndex calls use with a pack's index. One that is missing, damaged or made
// for other bytes gives pack.ErrBadIndex.
func (files *Files) withIndex(p PackName, use func(*pack.Index) error) error {
	file, size, err := disk.OpenSized(files.FS, p.IndexPath())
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
	if index.PackSize() != p.Bytes {
		return pack.ErrBadIndex
	}
	return use(index)
}

// spanPicker returns the blocks of a pack that may hold what is sought.
type spanPicker func(*pack.Index) ([]pack.Span, error)

// SpansMentioning returns the blocks that may hold a digest which starts with some digits.
func SpansMentioning(index *pack.Index, prefix objects.ID, digits int) ([]pack.Span, error) {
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

// Narrow yields the parts of r that the indexes do not rule out, in the order of
// reading. They name entries and not bytes, so a repack cannot spoil them.
func (files *Files) Narrow(shard string, r seqs.Span, backwards bool, pick spanPicker) iter.Seq2[seqs.Span, error] {
	return func(yield func(seqs.Span, error) bool) {
		l, err := files.ListPacks(shard)
		if err != nil {
			yield(seqs.Span{}, err)
			return
		}
		parts := partition(l.From(r.From), r)
		if backwards {
			slices.Reverse(parts)
		}
		for _, part := range parts {
			ranges, err := files.pickRanges(part, pick)
			if err != nil {
				yield(seqs.Span{}, err)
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
	seqs.Span
	pack *PackName
}

func partition(packs []PackName, r seqs.Span) (parts []part) {
	for i := 0; i < len(packs) && packs[i].First < r.To && r.From < r.To; i++ {
		if p := &packs[i]; p.First > r.From {
			parts = append(parts, part{seqs.Span{From: r.From, To: p.First}, nil}, part{seqs.Span{From: p.First, To: min(p.End, r.To)}, p})
		} else {
			parts = append(parts, part{seqs.Span{From: r.From, To: min(p.End, r.To)}, p})
		}
		r.From = packs[i].End
	}
	if r.From < r.To {
		parts = append(parts, part{r, nil})
	}
	return parts
}

func (files *Files) pickRanges(p part, pick spanPicker) (ranges []seqs.Span, err error) {
	if p.pack == nil {
		return []seqs.Span{p.Span}, nil
	}
	err = files.withIndex(*p.pack, func(index *pack.Index) error {
		spans, err := pick(index)
		for _, span := range spans {
			if r := (seqs.Span{From: max(span.First, p.From), To: min(span.End, p.To)}); r.From < r.To {
				ranges, p.From = append(ranges, r), r.To
			}
		}
		return err
	})
	if errors.Is(err, pack.ErrBadIndex) {
		return []seqs.Span{p.Span}, nil
	}
	return ranges, err
}

// FullDigits is the length of an ID in hex.
const FullDigits = 2 * len(objects.ID{})

// MentioningAny picks the blocks that may hold one of some digests.
func MentioningAny(ids []objects.ID) spanPicker {
	return func(index *pack.Index) (all []pack.Span, err error) {
		for _, id := range ids {
			spans, err := SpansMentioning(index, id, FullDigits)
			if err != nil {
				return nil, err
			}
			all = append(all, spans...)
		}
		slices.SortFunc(all, func(a, b pack.Span) int { return int(a.Offset - b.Offset) })
		return slices.Compact(all), nil
	}
}

// IndexIsSound reports whether a pack has exactly the index that its blocks give.
func (files *Files) IndexIsSound(p PackName) (bool, error) {
	want, err := files.buildIndex(p)
	if err != nil {
		return false, err
	}
	got, err := disk.ReadFile(files.FS, p.IndexPath(), int64(len(want))+1)
	if disk.Missing(err) {
		return false, nil
	}
	return bytes.Equal(got, want), err
}

// buildIndex returns the index that a closed pack should have.
func (files *Files) buildIndex(p PackName) ([]byte, error) {
	var index pack.IndexBuilder
	for f := range files.SoundFrames([]PackName{p}, seqs.Unbounded, false, nil) {
		if f.Err != nil {
			return nil, f.Err
		}
		index.Add(f.Notes.Span, f.Size, f.Notes.Digests)
	}
	return index.Encode(), nil
}

// JudgeIndex fails a shard whose index could mislead a lookup. A missing one only slows it.
func (files *Files) JudgeIndex(r *verdict.Shard, p PackName) error {
	stamps := func() (both [2]disk.Stamp, err error) {
		if both[0], err = disk.StampOf(files.FS, p.Path()); err == nil {
			both[1], err = disk.StampOf(files.FS, p.IndexPath())
		}
		return both, err
	}
	before, err := stamps()
	if err != nil {
		return err
	}
	if !before[1].Exists() {
		r.Note(verdict.Finding{Code: "index_missing", File: p.IndexPath(), Message: "the pack has no index, which only slows lookups", Hint: "dsm gc"})
		return nil
	}
	sound, cause := files.IndexIsSound(p)
	after, err := stamps()
	switch {
	case err != nil || sound || !after[0].Exists() || !before[0].Equal(after[0]) || !before[1].Equal(after[1]):
		return err // gc was at work on it
	case cause != nil && !errors.Is(cause, fault.ErrDamaged):
		return cause
	}
	r.Fail(verdict.Tampered, verdict.Finding{Code: "index_damaged", File: p.IndexPath(), Hint: "rebuild it with: dsm gc",
		Message: fmt.Sprintf("%v, or is not this pack's; the entries do not depend on it", pack.ErrBadIndex)})
	return nil
}
