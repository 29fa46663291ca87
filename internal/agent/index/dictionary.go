package index

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"math"
	"slices"

	"github.com/dsmlog/dsm/internal/base/words"
)

const (
	// pageSize is about how much is read to look up one term.
	pageSize = 8 << 10
	// A longer term, such as a run of base64, is kept as a hash of this size.
	maxTerm = sha256.Size
)

// dictionary says which rows have a term. Its pages are sections, which hold the
// terms in order, each with its postings.
type dictionary struct {
	// firsts has each page's first term, and start is the first page's section.
	firsts [][]byte
	start  int
}

func shortened(term []byte) []byte {
	if len(term) < maxTerm {
		return term
	}
	sum := sha256.Sum256(term)
	return sum[:]
}

// postings are the rows that have a term, in order, and how often each has it. Each is a step
// from the row before, or from -1, with a bit for whether a count follows. A 0 and a number
// repeat the last posting, as for the words of a history that is sent again at every turn.
type postings struct {
	decoder
	row   uint64
	count uint16

	end, step uint64
	repeats   uint8
}

func (p *postings) next() bool {
	if p.repeats > 0 {
		p.repeats--
	} else if !p.more() {
		return false
	} else if head := p.uint(); head == 0 {
		p.repeats = uint8(p.uint()) - 1
	} else if p.step, p.count = head>>1, 1; head&1 != 0 {
		p.count = uint16(p.uint())
	}
	p.end += p.step
	p.row = p.end - 1
	return true
}

func (p *part) lookUp(dict dictionary, term string) (found postings, _ error) {
	sought := shortened([]byte(term))
	page, starts := slices.BinarySearchFunc(dict.firsts, sought, bytes.Compare)
	if !starts {
		page--
	}
	if page < 0 {
		return found, nil
	}
	section, err := p.section(dict.start + page)
	if err != nil {
		return found, err
	}
	d := decoder{data: section}
	for d.more() && found.data == nil {
		if name, list := d.bytes(), d.bytes(); bytes.Equal(name, sought) {
			found.data = list
		}
	}
	return found, d.err()
}

// dictionaryWriter takes rows in order.
type dictionaryWriter map[string]*postingWriter

type postingWriter struct {
	encoder
	// row has the term count times so far, and is written once another row has it.
	row   uint32
	count uint16
	// The last posting ended at end, and is yet to be repeated so many times.
	lastCount     uint16
	lastStep, end uint32
	repeats       uint8
}

func (w dictionaryWriter) add(term []byte, row uint32) {
	term = shortened(term)
	p := w[string(term)]
	switch {
	case p == nil:
		w[string(term)] = &postingWriter{row: row, count: 1}
	case p.row != row:
		p.flush()
		p.row, p.count = row, 1
	case p.count < words.MaxCount:
		p.count++
	}
}

func (p *postingWriter) flush() {
	step := p.row + 1 - p.end
	if p.end += step; step == p.lastStep && p.count == p.lastCount {
		if p.repeats++; p.repeats == math.MaxUint8 {
			p.endRun()
		}
		return
	}
	p.endRun()
	p.lastStep, p.lastCount = step, p.count
	p.writeLast()
}

func (p *postingWriter) writeLast() {
	if head := uint64(p.lastStep) << 1; p.lastCount == 1 {
		p.uint(head)
	} else {
		p.uint(head | 1)
		p.uint(uint64(p.lastCount))
	}
}

func (p *postingWriter) endRun() {
	if p.repeats == 1 {
		p.writeLast()
	} else if p.repeats > 1 {
		p.uint(0)
		p.uint(uint64(p.repeats))
	}
	p.repeats = 0
}

// appendTo adds the pages to a part.
func (w dictionaryWriter) appendTo(p *part) dictionary {
	dict := dictionary{start: len(p.sections)}
	terms := slices.AppendSeq(make([]string, 0, len(w)), maps.Keys(w))
	slices.Sort(terms)
	for _, term := range terms {
		list := w[term]
		list.flush()
		list.endRun()
		if len(dict.firsts) == 0 || len(p.sections[len(p.sections)-1])+len(list.encoder) > pageSize {
			dict.firsts, p.sections = append(dict.firsts, []byte(term)), append(p.sections, nil)
		}
		page := (*encoder)(&p.sections[len(p.sections)-1])
		page.text(term)
		page.count(len(list.encoder))
		*page = append(*page, list.encoder...)
	}
	return dict
}
