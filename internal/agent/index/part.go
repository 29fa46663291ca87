package index

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// The first sections of a part. The pages of its two dictionaries follow.
const (
	// sectionSummary has the sessions, and what results say of earlier parts' intents.
	sectionSummary = iota
	// sectionRows has a table of traits, and then a row for each entry, newest first.
	sectionRows
	// sectionTexts has for each row 0, or 1 + the length of its text in words and its gist.
	sectionTexts
	// sectionPaths has each file that changed, with the seq of its latest change, the latest first.
	sectionPaths
	fixedSections
)

// part is the index of one stretch, on disk or in memory.
type part struct {
	stretch *view.Stretch
	sealer  *sealer

	stamp objects.ID
	// signers has the last seq that each key signed.
	signers  map[string]uint64
	hasWords bool
	// tooManyWords says that they were given up, so that a search must read the stretch.
	tooManyWords bool
	// texts counts the entries that can be searched, and length their words.
	texts, length uint64
	names, words  dictionary

	// A part on disk has offsets, at which its sections start and end, and one in memory has sections.
	offsets  []int64
	sections [][]byte
	// whole says that every entry was read and verified.
	whole  bool
	doubts view.Doubts
}

// stands reports whether reading the stretch would still give what the part says.
func (p *part) stands() bool {
	for key, last := range p.signers {
		if !p.stretch.Counts(key, last) {
			return false
		}
	}
	return p.stamp == p.stretch.Stamp
}

// encodeHeader takes the sections as they are stored.
func (p *part) encodeHeader(stored [][]byte) []byte {
	var e encoder
	e.text(string(p.stamp[:]))
	e.count(len(p.signers))
	for _, key := range slices.Sorted(maps.Keys(p.signers)) {
		e.text(key)
		e.uint(p.signers[key])
	}
	e.flag(p.hasWords)
	e.flag(p.tooManyWords)
	e.uint(p.texts)
	e.uint(p.length)
	for _, d := range []dictionary{p.names, p.words} {
		e.count(len(d.firsts))
		for _, first := range d.firsts {
			e.text(string(first))
		}
	}
	for _, section := range stored {
		e.count(len(section))
	}
	return e
}

// decodeHeader returns the sizes of the sections.
func (p *part) decodeHeader(header []byte) (sizes []int64, _ error) {
	d := decoder{data: header}
	copy(p.stamp[:], d.bytes())
	p.signers = map[string]uint64{}
	for range d.count() {
		key := d.text()
		p.signers[key] = d.uint()
	}
	p.hasWords, p.tooManyWords, p.texts, p.length = d.flag(), d.flag(), d.uint(), d.uint()
	sections := fixedSections
	for _, dict := range []*dictionary{&p.names, &p.words} {
		dict.start, dict.firsts = sections, make([][]byte, d.count())
		for i := range dict.firsts {
			dict.firsts[i] = d.bytes()
		}
		sections += len(dict.firsts)
	}
	sizes = make([]int64, sections)
	for i := range sizes {
		sizes[i] = int64(uint32(d.uint()))
	}
	return sizes, d.err()
}

// summary is what is known of a part without reading its rows.
type summary struct {
	// seen has each session and the latest time in it, the one with the newest entry first.
	// It stays encoded, since there may be as many as entries.
	seen []byte
	// first and last are the earliest and the latest time at which an entry happened, in microseconds.
	first, last int64
	// answers has the outcomes of intents that are not in the part.
	answers map[digest]string
	// joins has the newest first.
	joins []join
}

func (s *summary) encode() []byte {
	var e encoder
	e.text(string(s.seen))
	e.int(s.first)
	e.int(s.last)
	e.count(len(s.answers))
	for _, intent := range slices.Sorted(maps.Keys(s.answers)) {
		e.digest(intent)
		e.text(s.answers[intent])
	}
	e.count(len(s.joins))
	for _, j := range s.joins {
		e.text(j.trace)
		e.text(j.session)
	}
	return e
}

func (p *part) summary() (s summary, err error) {
	var d decoder
	if d.data, err = p.section(sectionSummary); err != nil {
		return s, err
	}
	s.seen, s.first, s.last = d.bytes(), d.int(), d.int()
	s.answers = map[digest]string{}
	for range d.count() {
		intent := d.digest()
		s.answers[intent] = d.text()
	}
	s.joins = make([]join, d.count())
	for i := range s.joins {
		s.joins[i] = join{d.text(), d.text()}
	}
	return s, d.err()
}

// row is an entry as a part holds it.
type row struct {
	trail.Fact
	// written is the entry's own timestamp, in microseconds.
	written int64
	// id is that of an intent, by which a later part's results name it.
	id digest
}

func texts(t *trail.Traits) [6]*string {
	return [...]*string{&t.Type, &t.Session, &t.Source, &t.Key, &t.Name, &t.Outcome}
}

// rowWriter writes each row as its difference from the one before.
type rowWriter struct {
	table, rows encoder
	traits      map[trail.Traits]int
	// Most texts are in many traits, so the table gives each once and then its number.
	texts   map[string]int
	seq     uint64
	written int64
}

func (w *rowWriter) add(r *row) {
	number, known := w.traits[*r.Traits]
	if !known {
		number = w.define(*r.Traits)
	}
	w.rows.count(number)
	w.rows.int(int64(w.seq - r.Seq))
	w.rows.int(w.written - r.written)
	w.rows.int(r.written - r.Time.UnixMicro())
	switch w.seq, w.written = r.Seq, r.written; r.Type {
	case shape.TypeIntent:
		w.rows.digest(r.id)
	case shape.TypeModelCall:
		for _, count := range r.Usage.Counts() {
			if w.rows.flag(*count != nil); *count != nil {
				w.rows.int(**count)
			}
		}
	}
}

func (w *rowWriter) define(t trail.Traits) int {
	for _, text := range texts(&t) {
		*text = strings.Clone(*text) // or it would keep its block in memory
		number, known := w.texts[*text]
		if !known {
			number = len(w.texts)
			w.texts[*text] = number
		}
		if w.table.count(number); !known {
			w.table.text(*text)
		}
	}
	w.table.flag(t.Erased)
	w.table.flag(t.Unverified)
	w.table.flag(t.Repeats)
	w.table.flag(t.Alone)
	w.table.flag(t.Withheld)
	number := len(w.traits)
	w.traits[t] = number
	return number
}

func (w *rowWriter) encode() []byte {
	var e encoder
	e.count(len(w.traits))
	return slices.Concat(e, w.table, w.rows)
}

// rowReader reads the rows of a part into one row, which is valid until the next.
type rowReader struct {
	row
	decoder
	table  []trail.Traits
	counts [4]int64
}

func (p *part) rows() (*rowReader, error) {
	section, err := p.section(sectionRows)
	if err != nil {
		return nil, err
	}
	r := &rowReader{decoder: decoder{data: section}}
	r.Shard, r.table = p.stretch.Shard, make([]trail.Traits, r.count())
	var known []string
	for i := range r.table {
		for _, text := range texts(&r.table[i]) {
			number := r.uint()
			if number >= uint64(len(known)) {
				number, known = uint64(len(known)), append(known, r.text())
			}
			*text = known[number]
		}
		r.table[i].Erased, r.table[i].Unverified, r.table[i].Repeats, r.table[i].Alone = r.flag(), r.flag(), r.flag(), r.flag()
		r.table[i].Withheld = r.flag()
	}
	return r, r.err()
}

func (r *rowReader) next() bool {
	if !r.more() {
		return false
	}
	number := r.uint()
	if number >= uint64(len(r.table)) {
		r.fail()
		return false
	}
	if r.Traits = &r.table[number]; r.Usage != (shape.Usage{}) {
		r.Usage = shape.Usage{}
	}
	r.Seq -= uint64(r.int())
	r.written -= r.int()
	r.Time = time.UnixMicro(r.written - r.int()).UTC()
	switch r.Type {
	case shape.TypeIntent:
		r.id = r.digest()
	case shape.TypeModelCall:
		for i, count := range r.Usage.Counts() {
			if r.flag() {
				r.counts[i], *count = r.int(), &r.counts[i]
			}
		}
	}
	return !r.bad
}
