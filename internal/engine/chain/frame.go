package chain

import (
	"bytes"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/internal/format/shape"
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

// Frame is a decoded piece. It has no links if the block cannot be decoded; a
// block that only fails its checksum still has, so that the entry can be named.
type Frame struct {
	Piece
	First uint64
	// prev is what the first link names as the entry before it.
	prev  objects.ID
	links []link
	// signatures are those that end on a link. valid runs beside them.
	signatures []pack.Signature
	valid      []bool
	Records    []*objects.Record
	lines      []byte
	Notes      IndexNotes
	contents   contents
	// A reader's frame that has records has a chain, which is the links and those that
	// lead on from them to a signature, and what each signature that it needs reaches.
	chain  []link
	Signed []signed
	// borrowed says that the signature is that of the frame which was read before.
	borrowed bool
}

// End returns the seq after the last that was decoded.
func (f *Frame) End() uint64 { return f.First + uint64(len(f.links)) }

// Decoding says what to get from each piece of a shard.
type Decoding struct {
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

// Decode yields the frames of a shard's pieces, with the records that match q if that
// is given. It checks no signature.
func Decode(shard string, q *Query, pieces iter.Seq[Piece]) iter.Seq[*Frame] {
	return (&Decoding{shard: shard, query: q}).Frames(pieces)
}

// Reading returns how to decode a shard for a reader. With checked, its frames say what
// each signature reaches, under identity if that is given.
func (files *Files) Reading(shard string, q *Query, checked bool, identity objects.ID) *Decoding {
	d := &Decoding{shard: shard, query: q, reading: checked, identity: identity, disclosed: files.disclosed}
	if q.Last > 0 && !q.Filters() {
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

// Frames decodes pieces on all cores. Small blocks go together, so that their
// signatures are checked in one batch.
func (d *Decoding) Frames(pieces iter.Seq[Piece]) iter.Seq[*Frame] {
	const maxJobBytes, maxJobPieces = 1 << 20, 128
	type job struct {
		pieces []Piece
		bytes  int
	}
	jobs := func(yield func(job) bool) {
		var j job
		// Jobs start small, for the reader who wants only the first few records.
		limit := min(max(d.expected, 1), maxJobPieces)
		for pc := range pieces {
			j.pieces, j.bytes = append(j.pieces, pc), j.bytes+pc.PlainSize()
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
	return func(yield func(*Frame) bool) {
		for frames := range parallel.Map(jobs, func(j job) int { return j.bytes }, func(j job) []Frame { return d.DecodeAll(j.pieces) }) {
			for i := range frames {
				if !yield(&frames[i]) {
					return
				}
			}
		}
	}
}

// DecodeAll decodes pieces on this goroutine, and checks their signatures in one batch.
func (d *Decoding) DecodeAll(pieces []Piece) []Frame {
	w := workspaces.Get().(*workspace)
	defer workspaces.Put(w)
	frames := make([]Frame, len(pieces))
	var answers []*bool
	for i := range frames {
		f := &frames[i]
		if f.Piece = pieces[i]; f.Block != nil {
			if d.decode(f, w); !d.reading {
				answers = d.queueSignatures(f, &w.batch, answers)
			} else if i > 0 && d.query.NewestSignature && frames[i-1].vouchesFor(f) {
				f.Signed, f.borrowed = []signed{{Span: seqs.Span{From: f.First, To: f.End()}, first: frames[i-1].Signed[0].first}}, true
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
			frames[i].Signed[0].Valid = frames[i-1].Signed[0].Valid
		}
	}
	return frames
}

func (d *Decoding) decode(f *Frame, w *workspace) {
	const largestKeptBuffer = 2 << 20
	reuse := d.query == nil && !d.keepLines && f.Block.PlainSize <= largestKeptBuffer
	var buffer []byte
	if reuse {
		buffer = w.buffer
	}
	lines, err := f.Block.Lines(buffer)
	if reuse && err == nil {
		w.buffer = lines
	}
	if !d.index { // no rewrite or transfer will copy it
		f.Block.Release()
	}
	switch {
	case f.Damage != "" && err != nil:
	case err != nil:
		f.Damage = err.Error()
	case bytes.Count(lines, newline) == 2*f.Block.Count && bytes.HasSuffix(lines, newline):
		d.split(f, lines)
	case f.Damage == "":
		f.Damage = (&pack.DamageError{Offset: f.Offset, Reason: "the block does not hold the lines that it promises"}).Error()
	}
}

var newline = []byte("\n")

func (d *Decoding) split(f *Frame, lines []byte) {
	f.First = max(f.Block.First, f.Want.From)
	end := max(f.First, min(f.Block.End(), f.Want.To))
	f.links = make([]link, end-f.First)
	var scratch objects.Record
	var kept []objects.Record
	rest := lines
	var parsed []byte // the line that scratch was last set from
	for seq := f.Block.First; seq < end; seq++ {
		var entry []byte
		entry, rest = cutLine(rest)
		scratch.RawBody, rest = cutLine(rest)
		if seq < f.First {
			continue
		}
		keep := d.inspect(f, seq, parsed, entry, &scratch)
		if parsed = entry; f.links[seq-f.First].defects&malformed != 0 {
			parsed = nil
		}
		if keep {
			if len(kept) == cap(kept) {
				kept = make([]objects.Record, 0, min(max(4*cap(kept), 8), int(end-seq)))
			}
			kept = append(kept, scratch)
			f.Records = append(f.Records, &kept[len(kept)-1])
		}
	}
	if d.keepLines {
		f.lines = lines[:len(lines)-len(rest)]
	}
	if f.chain = f.links; d.reading && !d.identity.IsZero() && len(f.Records) > 0 {
		d.linkOnward(f, rest)
	}
}

func cutLine(lines []byte) (line, rest []byte) {
	i := bytes.IndexByte(lines, '\n')
	return lines[:i:i], lines[i+1:]
}

// inspect fills in an entry's link, and r, and reports whether to keep r.
func (d *Decoding) inspect(f *Frame, seq uint64, before, entry []byte, r *objects.Record) bool {
	i := seq - f.First
	l := &f.links[i]
	l.id = objects.Sum(entry)
	if r.ParseAfter(before, entry) != nil || r.Seq != seq || r.Shard != d.shard || (seq == 0) != r.Prev.IsZero() {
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
	} else if f.Erased != nil && seqs.Has(f.Erased, seq) {
		veil(r)
	}
	if r.Withheld = l.withheld && !seqs.Has(f.Erased, seq); d.index {
		f.Notes.Add(l.id, &r.Entry, r.RawBody)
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
func (d *Decoding) queueSignatures(f *Frame, batch *keys.Batch, answers []*bool) []*bool {
	for _, s := range f.Block.Signatures {
		if f.First <= s.Last && s.Last < f.End() {
			f.signatures = append(f.signatures, s)
		}
	}
	if d.identity.IsZero() {
		return answers
	}
	f.valid = make([]bool, len(f.signatures))
	for i := range f.signatures {
		s := &f.signatures[i]
		last := f.links[s.Last-f.First]
		if s.Last < d.trusted {
			f.valid[i] = true
		} else if key, err := keys.ParsePublic(last.key); err == nil {
			batch.Add(key, journal.CommitMessage(d.identity, d.shard, s.First, s.Last, last.id), s.Bytes[:])
			answers = append(answers, &f.valid[i])
		}
	}
	return answers
}

func (f *Frame) defects() (all defect) {
	for i := range f.links {
		all |= f.links[i].defects
	}
	return all
}

func veil(r *objects.Record) {
	r.Erased, r.Withheld, r.Body, r.RawBody = true, false, objects.Body{}, nil
}

// IDAt returns the hash of the entry that is stored at seq.
func (files *Files) IDAt(shard string, seq uint64) (objects.ID, error) {
	ids, err := files.IDsOf(shard, seqs.Span{From: seq, To: seq + 1})
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}

// IDsOf returns the hashes of the entries that are stored in a range.
func (files *Files) IDsOf(shard string, r seqs.Span) (ids []objects.ID, err error) {
	d := &Decoding{shard: shard}
	for _, f := range d.DecodeAll(slices.Collect(files.Fetch(shard, Whole(r), false))) {
		if f.Err != nil {
			return nil, f.Err
		}
		if f.Damage != "" {
			return nil, damaged(shard, f.File, seqs.Describe(f.Want)+" cannot be read: "+f.Damage)
		}
		for _, l := range f.links {
			ids = append(ids, l.id)
		}
	}
	return ids, nil
}

// EachRecordIn shows visit the readable records of one file.
func (files *Files) EachRecordIn(shard, name string, visit func(*objects.Record)) error {
	for f := range Decode(shard, new(Query), files.WalkFile(name, PackName{Shard: shard, End: seqs.Unbounded}, seqs.Unbounded)) {
		if disk.Missing(f.Err) || errors.Is(f.Err, fault.ErrDamaged) {
			return nil
		} else if f.Err != nil {
			return f.Err
		}
		for _, r := range f.Records {
			visit(r)
		}
	}
	return nil
}

// contents is what a verdict needs of bodies, besides their hashes.
type contents struct {
	Attachments []Attachment
	Gaps        []gap
}

// Attachment is a blob, and the entry that attaches it.
type Attachment struct {
	objects.Blob
	Seq uint64
}

type gap struct{ Seq, Lost uint64 }

// add parses a body only if that may have something to say.
func (c *contents) add(r *objects.Record) {
	body := &r.Body
	if r.Content == nil && !r.Erased {
		if r.Type != shape.TypeGap && !MayAttach(r.RawBody) {
			return
		}
		if body = new(objects.Body); body.Parse(r.RawBody) != nil {
			return
		}
	}
	for _, blob := range body.Blobs {
		c.Attachments = append(c.Attachments, Attachment{blob, r.Seq})
	}
	if r.Type == shape.TypeGap {
		var content struct {
			Lost uint32 `json:"lost"`
		}
		_ = json.Unmarshal(body.Content, &content) // with no count, at least one was lost
		c.Gaps = append(c.Gaps, gap{r.Seq, max(uint64(content.Lost), 1)})
	}
}

// MayAttach costs the usual body nothing: the list of blobs follows the metadata,
// so a body that ends with that has none.
func MayAttach(body []byte) bool {
	return !bytes.HasSuffix(body, []byte("}}")) && bytes.Contains(body, []byte(`"blobs"`))
}

func (c *contents) join(other *contents) {
	c.Attachments, c.Gaps = append(c.Attachments, other.Attachments...), append(c.Gaps, other.Gaps...)
}
