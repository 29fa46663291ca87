package index

import (
	"bytes"
	"crypto/sha256"
	"maps"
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

// postings are the rows that have a term, in order, and how often each has it.
type postings struct {
	decoder
	row   uint64
	count uint16
}

func (p *postings) next() bool {
	if !p.more() {
		return false
	}
	step := p.uint()
	if p.row, p.count = p.row+step>>1, 1; step&1 != 0 {
		p.count = uint16(p.uint())
	}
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
	row, written uint32
	count        uint16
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
	if step := uint64(p.row-p.written) << 1; p.count == 1 {
		p.uint(step)
	} else {
		p.uint(step | 1)
		p.uint(uint64(p.count))
	}
	p.written = p.row
}

// appendTo adds the pages to a part.
func (w dictionaryWriter) appendTo(p *part) dictionary {
	dict := dictionary{start: len(p.sections)}
	for _, term := range slices.Sorted(maps.Keys(w)) {
		list := w[term]
		list.flush()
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
