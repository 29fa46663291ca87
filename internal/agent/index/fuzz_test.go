package index

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// A header that can be read makes no more sections than it has bytes, and is written back as it was read.
func FuzzHeader(f *testing.F) {
	p := &part{signers: map[string]uint64{"key": 7}, hasWords: true, texts: 2, length: 9, sections: make([][]byte, fixedSections)}
	p.words = dictionaryWriter{"word": {row: 1, count: 2}}.appendTo(p)
	f.Add(p.encodeHeader(p.sections))
	f.Fuzz(func(t *testing.T, header []byte) {
		read, again := new(part), new(part)
		sizes, err := read.decodeHeader(header)
		if err != nil {
			return
		} else if len(sizes) > len(header) {
			t.Fatalf("%d sections", len(sizes))
		}
		read.sections = make([][]byte, len(sizes))
		_, err = again.decodeHeader(read.encodeHeader(read.sections))
		if err != nil || !bytes.Equal(again.encodeHeader(nil), read.encodeHeader(nil)) {
			t.Errorf("%+v reads back as %+v, %v", read, again, err)
		}
	})
}

// A dictionary gives the rows that have a term, how often, and no others, as a scan would.
func FuzzDictionary(f *testing.F) {
	f.Add([]byte("a b a\n\nb "+string(bytes.Repeat([]byte("c"), maxTerm))), "a", uint8(0))
	f.Add([]byte("b\nb d"), "c", uint8(255))
	for _, run := range []int{1, 2, 3, 255, 256, 257, 258, 600} {
		f.Add(slices.Concat(bytes.Repeat([]byte("a\n"), run), bytes.Repeat([]byte("a a\n\n"), run), []byte("a")), "a", uint8(0))
	}
	f.Fuzz(func(t *testing.T, text []byte, sought string, padding uint8) {
		w, want := dictionaryWriter{}, map[uint64]uint16{}
		for row, line := range bytes.Split(text, []byte("\n")) {
			for _, term := range bytes.Fields(line) {
				if w.add(term, uint32(row)); string(term) == sought {
					want[uint64(row)] = min(want[uint64(row)], words.MaxCount-1) + 1
				}
			}
		}
		for i := range int(padding) * 8 { // over several pages; no term has a space
			w.add([]byte{byte(i), ' ', byte(i >> 8), 0, 0, 0, 0, 0}, 0)
		}
		p, got := new(part), map[uint64]uint16{}
		found, err := p.lookUp(w.appendTo(p), sought)
		for found.next() {
			got[found.row] = found.count
		}
		if err != nil || !maps.Equal(got, want) && !bytes.ContainsRune([]byte(sought), ' ') {
			t.Errorf("found rows %v, %v, want %v", got, err, want)
		}
	})
}

func sampleSection(section int) []byte {
	b := Using(plain{}).newBuilder(new(view.Stretch), false)
	for seq, kind := range []string{shape.TypeResult, shape.TypeModelCall, shape.TypeIntent, shape.TypePrompt} {
		r := new(objects.Record)
		r.Seq, r.Type, r.SessionID, r.Time, r.Links = uint64(9-seq), kind, "s", epoch, []objects.ID{{1}}
		r.Content = []byte(`{"action":"Edit","outcome":"ok","model":"m","usage":{"input_tokens":3}}`)
		b.addRow(r)
	}
	return b.finish().sections[section]
}

func partWith(section int, data []byte) *part {
	p := &part{stretch: new(view.Stretch), sections: make([][]byte, fixedSections)}
	p.sections[section] = data
	return p
}

// Rows that can be read are fewer than their bytes, and read the same once they are written again.
func FuzzRows(f *testing.F) {
	f.Add(sampleSection(sectionRows))
	rewritten := func(section []byte) (_ []byte, read []row, _ error) {
		rows, err := partWith(sectionRows, section).rows()
		if err != nil {
			return nil, nil, err
		}
		w := rowWriter{traits: map[trail.Traits]int{}, texts: map[string]int{}}
		for rows.next() {
			w.add(&rows.row)
			kept := rows.row
			for _, count := range kept.Usage.Counts() {
				if *count != nil { // which is the reader's own
					*count = new(**count)
				}
			}
			read = append(read, kept)
		}
		return w.encode(), read, rows.err()
	}
	f.Fuzz(func(t *testing.T, section []byte) {
		written, read, err := rewritten(section)
		if err != nil {
			return
		}
		if _, again, err := rewritten(written); err != nil || len(read) > len(section) || !reflect.DeepEqual(again, read) {
			t.Errorf("%+v reads back as %+v, %v", read, again, err)
		}
	})
}

// A summary that can be read is the same once it is written again.
func FuzzSummary(f *testing.F) {
	f.Add(sampleSection(sectionSummary))
	f.Add((&summary{joins: []join{{"trace", "session"}}}).encode())
	f.Fuzz(func(t *testing.T, section []byte) {
		read, err := partWith(sectionSummary, section).summary()
		if err != nil {
			return
		}
		(&loaded{summary: read}).holds(func(string) bool { return false }) // which decodes the sessions, and must end
		if again, err := partWith(sectionSummary, read.encode()).summary(); err != nil || !reflect.DeepEqual(again, read) {
			t.Errorf("%+v reads back as %+v, %v", read, again, err)
		}
	})
}
