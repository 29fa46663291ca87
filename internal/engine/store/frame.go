package store

import (
	"bytes"
	"iter"
	"sync"

	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// absentBody stands in a pack where a body has been erased.
const absentBody = "null"

// defect is a set of things wrong with one entry.
type defect uint8

const (
	malformed defect = 1 << iota // not an entry, or not this shard's at this seq
	unlinked                     // does not name the entry before it in the block
	bodyAltered
	bodyAbsent
	bodyMalformed
)

// link is the little that a check needs of an entry.
type link struct {
	id      objects.ID
	key     string
	defects defect
	// withheld excuses an absent body.
	withheld bool
}

// frame is a decoded piece. It has no links if the block cannot be decoded; a
// block that only fails its checksum still has, so that the entry can be named.
type frame struct {
	piece
	first uint64
	// prev is what the first link names as the entry before it.
	prev  objects.ID
	links []link
	// signatures are those that end on a link. valid runs beside them.
	signatures []pack.Signature
	valid      []bool
	records    []*objects.Record
	lines      []byte
	notes      indexNotes
	contents   contents
	// A reader's frame that has records has a chain, which is the links and those that
	// lead on from them to a signature, and what each signature that it needs reaches.
	chain  []link
	signed []signed
	// borrowed says that the signature is that of the frame which was read before.
	borrowed bool
}

func (f *frame) end() uint64 { return f.first + uint64(len(f.links)) }

// decoding says what to get from each piece of a shard.
type decoding struct {
	shard string
	// identity, if set, has the signatures from trusted on checked.
	identity objects.ID
	trusted  uint64
	// query, if set, has the records that match it kept.
	query *Query
	// disclosed is set for a bundle, and picks the bodies that it must hold.
	disclosed *Query
	// keepLines and index serve a rewrite.
	keepLines, index bool
	// contents serves a verdict.
	contents bool
	// reading has only the signatures checked that cover a kept record.
	reading bool
	// expected is how many pieces the reader is sure to want, if that is known.
	expected int
}

// decode yields the frames of a shard's pieces, with the records that match q if that
// is given. It checks no signature.
func decode(shard string, q *Query, pieces iter.Seq[piece]) iter.Seq[*frame] {
	return (&decoding{shard: shard, query: q}).frames(pieces)
}

// reading returns how to decode a shard for a reader. With checked, its frames say what
// each signature reaches, under identity if that is given.
func (s *Files) reading(shard string, q *Query, checked bool, identity objects.ID) *decoding {
	d := &decoding{shard: shard, query: q, reading: checked, identity: identity, disclosed: s.disclosed}
	if q.Last > 0 && !q.filters() {
		d.expected = q.Last
	}
	return d
}

// workspace is what one job reuses from block to block.
type workspace struct {
	buffer []byte
	batch  keys.Batch
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// frames decodes pieces on all cores. Small blocks go together, so that their
// signatures are checked in one batch.
func (d *decoding) frames(pieces iter.Seq[piece]) iter.Seq[*frame] {
	const maxJobBytes, maxJobPieces = 1 << 20, 128
	type job struct {
		pieces []piece
		bytes  int
	}
	jobs := func(yield func(job) bool) {
		var j job
		// Jobs start small, for the reader who wants only the first few records.
		limit := min(max(d.expected, 1), maxJobPieces)
		for pc := range pieces {
			if j.pieces = append(j.pieces, pc); pc.block != nil {
				j.bytes += pc.block.PlainSize
			}
			if len(j.pieces) >= limit || j.bytes >= maxJobBytes-maxJobBytes/8 {
				if !yield(j) {
					return
				}
				j, limit = job{}, min(2*limit, maxJobPieces)
			}
		}
		if len(j.pieces) > 0 {
			yield(j)
		}
	}
	return func(yield func(*frame) bool) {
		for frames := range parallel.Map(jobs, func(j job) int { return j.bytes }, func(j job) []frame { return d.decodeAll(j.pieces) }) {
			for i := range frames {
				if !yield(&frames[i]) {
					return
				}
			}
		}
	}
}

func (d *decoding) decodeAll(pieces []piece) []frame {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	frames := make([]frame, len(pieces))
	var answers []*bool
	for i := range frames {
		f := &frames[i]
		if f.piece = pieces[i]; f.block != nil {
			if d.decode(f, w); !d.reading {
				answers = d.queueSignatures(f, &w.batch, answers)
			} else if i > 0 && d.query.NewestSignature && frames[i-1].vouchesFor(f) {
				f.signed, f.borrowed = []signed{{seqRange: seqRange{f.first, f.end()}, first: frames[i-1].signed[0].first}}, true
			} else if !d.identity.IsZero() {
				answers = d.queueCovering(f, &w.batch, answers)
			}
		}
	}
	for i, valid := range w.batch.Verify() {
		*answers[i] = valid
	}
	for i := range frames {
		if frames[i].borrowed {
			frames[i].signed[0].valid = frames[i-1].signed[0].valid
		}
	}
	return frames
}

func (d *decoding) decode(f *frame, w *workspace) {
	const largestKeptBuffer = 2 << 20
	reuse := d.query == nil && !d.keepLines && f.block.PlainSize <= largestKeptBuffer
	var buffer []byte
	if reuse {
		buffer = w.buffer
	}
	lines, err := f.block.Lines(buffer)
	if reuse && err == nil {
		w.buffer = lines
	}
	switch {
	case f.damage != "" && err != nil:
	case err != nil:
		f.damage = err.Error()
	case bytes.Count(lines, newline) == 2*f.block.Count && bytes.HasSuffix(lines, newline):
		d.split(f, lines)
	case f.damage == "":
		f.damage = (&pack.DamageError{Offset: f.offset, Reason: "the block does not hold the lines that it promises"}).Error()
	}
}

var newline = []byte("\n")

func (d *decoding) split(f *frame, lines []byte) {
	f.first = max(f.block.First, f.want.from)
	end := max(f.first, min(f.block.End(), f.want.to))
	f.links = make([]link, end-f.first)
	var scratch objects.Record
	var kept []objects.Record
	rest := lines
	for seq := f.block.First; seq < end; seq++ {
		var entry []byte
		entry, rest = cutLine(rest)
		scratch.RawBody, rest = cutLine(rest)
		if seq >= f.first && d.inspect(f, seq, entry, &scratch) {
			if len(kept) == cap(kept) {
				kept = make([]objects.Record, 0, min(max(4*cap(kept), 8), int(end-seq)))
			}
			kept = append(kept, scratch)
			f.records = append(f.records, &kept[len(kept)-1])
		}
	}
	if d.keepLines {
		f.lines = lines[:len(lines)-len(rest)]
	}
	if f.chain = f.links; d.reading && !d.identity.IsZero() && len(f.records) > 0 {
		d.linkOnward(f, rest)
	}
}

func cutLine(lines []byte) (line, rest []byte) {
	i := bytes.IndexByte(lines, '\n')
	return lines[:i:i], lines[i+1:]
}

// inspect fills in an entry's link, and r, and reports whether to keep r.
func (d *decoding) inspect(f *frame, seq uint64, entry []byte, r *objects.Record) bool {
	i := seq - f.first
	l := &f.links[i]
	l.id = objects.Sum(entry)
	if r.Entry.Parse(entry) != nil || r.Seq != seq || r.Shard != d.shard || (seq == 0) != r.Prev.IsZero() {
		l.defects, r.Entry = malformed, objects.Entry{}
		return false
	}
	if r.ID, l.key = l.id, r.Key; i == 0 {
		f.prev = r.Prev
	} else if r.Prev != f.links[i-1].id {
		l.defects |= unlinked
	}
	if d.query != nil && !d.query.matchesEntry(&r.Entry) {
		return false
	}
	if r.Erased = string(r.RawBody) == absentBody; r.Erased {
		l.defects |= bodyAbsent
		l.withheld = d.disclosed != nil && d.disclosed.Withholds(&r.Entry)
		r.Body, r.RawBody = objects.Body{}, nil
	} else if objects.Sum(r.RawBody) != r.BodyID {
		l.defects |= bodyAltered
		return false
	} else if f.erased != nil && has(f.erased, seq) {
		veil(r)
	}
	if d.index {
		f.notes.add(l.id, &r.Entry, r.RawBody)
	}
	if d.query == nil || d.query.NeedsBody != nil && !d.query.NeedsBody(r.RawBody) {
		r.Body = objects.Body{}
	} else if !r.Erased && r.Body.Parse(r.RawBody) != nil {
		l.defects |= bodyMalformed
		return false
	}
	if d.contents {
		f.contents.add(r)
	}
	return d.query != nil && d.query.matchesBody(r)
}

// queueSignatures adds a frame's signatures to the batch, and to answers the
// place for each result.
func (d *decoding) queueSignatures(f *frame, batch *keys.Batch, answers []*bool) []*bool {
	for _, s := range f.block.Signatures {
		if f.first <= s.Last && s.Last < f.end() {
			f.signatures = append(f.signatures, s)
		}
	}
	if d.identity.IsZero() {
		return answers
	}
	f.valid = make([]bool, len(f.signatures))
	for i := range f.signatures {
		s := &f.signatures[i]
		last := f.links[s.Last-f.first]
		if s.Last < d.trusted {
			f.valid[i] = true
		} else if key, err := keys.ParsePublic(last.key); err == nil {
			batch.Add(key, journal.CommitMessage(d.identity, d.shard, s.First, s.Last, last.id), s.Bytes[:])
			answers = append(answers, &f.valid[i])
		}
	}
	return answers
}
