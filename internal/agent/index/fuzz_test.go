package index

import (
	"bytes"
	"maps"
	"testing"
)

// A header that can be read makes no more sections than it has bytes, and is written back as it was read.
func FuzzHeader(f *testing.F) {
	p := &part{signers: map[string]uint64{"key": 7}, hasWords: true, texts: 2, length: 9, sections: make([][]byte, fixedSections)}
	p.words = dictionaryWriter{"word": {row: 1, count: 2}}.appendTo(p)
	f.Add(p.encodeHeader())
	f.Fuzz(func(t *testing.T, header []byte) {
		read, again := new(part), new(part)
		sizes, err := read.decodeHeader(header)
		if err != nil {
			return
		} else if len(sizes) > len(header) {
			t.Fatalf("%d sections", len(sizes))
		}
		read.sections = make([][]byte, len(sizes))
		_, err = again.decodeHeader(read.encodeHeader())
		if again.sections = read.sections; err != nil || !bytes.Equal(again.encodeHeader(), read.encodeHeader()) {
			t.Errorf("%+v reads back as %+v, %v", read, again, err)
		}
	})
}

// A dictionary gives the rows that have a term and no others, as a scan would.
func FuzzDictionary(f *testing.F) {
	f.Add([]byte("a b a\n\nb "+string(bytes.Repeat([]byte("c"), maxTerm))), "a", uint8(0))
	f.Add([]byte("b\nb d"), "c", uint8(255))
	f.Fuzz(func(t *testing.T, text []byte, sought string, padding uint8) {
		w, want := dictionaryWriter{}, map[uint64]bool{}
		for row, line := range bytes.Split(text, []byte("\n")) {
			for _, term := range bytes.Fields(line) {
				if w.add(term, uint32(row)); string(term) == sought {
					want[uint64(row)] = true
				}
			}
		}
		for i := range int(padding) * 8 { // over several pages; no term has a space
			w.add([]byte{byte(i), ' ', byte(i >> 8), 0, 0, 0, 0, 0}, 0)
		}
		p, got := new(part), map[uint64]bool{}
		found, err := p.lookUp(w.appendTo(p), sought)
		for found.next() {
			got[found.row] = true
		}
		if err != nil || !maps.Equal(got, want) && !bytes.ContainsRune([]byte(sought), ' ') {
			t.Errorf("found rows %v, %v, want %v", got, err, want)
		}
	})
}
