package words

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/room"
)

const maxTerms = 1024

// Terms are the distinct words of a query.
type Terms struct {
	// List gives each its number.
	List   []string
	number map[string]uint16
	// lengths has, for each last byte of a term, a bit for its length. It spares
	// most words the map.
	lengths [256]uint32
}

// ParseQuery refuses a query that has no word, or too many.
func ParseQuery(query string) (*Terms, error) {
	t := &Terms{number: map[string]uint16{}}
	split(fold(nil, []byte(query)), true, func(word []byte) {
		if _, known := t.number[string(word)]; !known && len(t.List) <= maxTerms {
			t.number[string(word)], t.List = uint16(len(t.List)), append(t.List, string(word))
			t.lengths[word[len(word)-1]] |= 1 << (len(word) % 32)
		}
	})
	switch {
	case len(t.List) == 0:
		return nil, fault.Invalid("the query %.80q has no letters or digits to look for", query)
	case len(t.List) > maxTerms:
		return nil, fault.Invalid("the query is past the limit of %d different words", maxTerms)
	}
	return t, nil
}

// Splitter splits one text after another. The zero value is ready.
type Splitter struct {
	plain  [maxNesting + 1][]byte
	folded []byte
}

// Each calls visit with each word of a text, in the form in which words are compared.
func (s *Splitter) Each(text []byte, visit func(word []byte)) {
	for len(text) > 0 {
		end := pieceEnd(text)
		s.folded, text = fold(s.folded[:0], text[:end]), text[end:]
		split(s.folded, false, visit)
	}
}

// pieceSize is about how much is folded at once, so that a large text is not copied whole.
const pieceSize = 64 << 10

// pieceEnd stops before a character that neither a word nor a normal form reaches across.
func pieceEnd(text []byte) int {
	for i := pieceSize; i < len(text); i++ {
		if c := text[i]; c < utf8.RuneSelf && (c|0x20)-'a' >= 26 && c-'0' >= 10 || bytes.HasPrefix(text[i:], []byte("。")) {
			return i
		}
	}
	return len(text)
}

// EachOfJSON is [Splitter.Each] for the [Plain] form of valid JSON, of which it makes one string at a time.
func (s *Splitter) EachOfJSON(value []byte, visit func(word []byte)) { s.eachOfJSON(value, 0, visit) }

func (s *Splitter) eachOfJSON(value []byte, nesting int, visit func(word []byte)) {
	// Without escapes, JSON has the same words as its plain form.
	for at := bytes.IndexByte(value, '\\'); at >= 0; at = bytes.IndexByte(value, '\\') {
		start := bytes.LastIndexByte(value[:at], '"')
		end := stringEnd(value, at)
		s.Each(value[:start], visit)
		text, isJSON := unquote(room.Grow(s.plain[nesting][:0], end-start), value[start:end], nesting)
		if s.plain[nesting], value = text, value[end:]; isJSON {
			s.eachOfJSON(text, nesting+1, visit)
		} else {
			s.Each(text, visit)
		}
	}
	s.Each(value, visit)
}

// Hit is how often a text holds a term, up to [MaxCount].
type Hit struct{ Term, Count uint16 }

// MaxCount is where counting a word stops.
const MaxCount = math.MaxUint16

// Counter finds the terms in one text after another.
type Counter struct {
	Splitter
	terms *Terms
	// places holds, for each term, 1 + the index of its hit in the current text.
	places []uint16
}

// NewCounter returns a counter of the terms.
func NewCounter(t *Terms) *Counter { return &Counter{terms: t, places: make([]uint16, len(t.List))} }

// Count appends a text's hits in the order of their terms, and returns its length in words.
func (c *Counter) Count(hits []Hit, text []byte) (_ []Hit, length uint32) {
	return c.count(hits, text, false)
}

// CountJSON is [Counter.Count] for the [Plain] form of valid JSON.
func (c *Counter) CountJSON(hits []Hit, value []byte) (_ []Hit, length uint32) {
	return c.count(hits, value, true)
}

func (c *Counter) count(hits []Hit, text []byte, isJSON bool) (_ []Hit, length uint32) {
	first := len(hits)
	visit := func(word []byte) {
		if length++; c.terms.lengths[word[len(word)-1]]&(1<<(len(word)%32)) == 0 {
			return
		}
		term, ok := c.terms.number[string(word)]
		if !ok {
			return
		}
		if c.places[term] == 0 {
			hits = append(hits, Hit{Term: term})
			c.places[term] = uint16(len(hits) - first)
		}
		if h := &hits[first+int(c.places[term])-1]; h.Count < MaxCount {
			h.Count++
		}
	}
	if isJSON {
		c.EachOfJSON(text, visit)
	} else {
		c.Each(text, visit)
	}
	for _, h := range hits[first:] {
		c.places[h.Term] = 0
	}
	slices.SortFunc(hits[first:], func(a, b Hit) int { return cmp.Compare(a.Term, b.Term) }) // equal sets must give equal sums
	return hits, length
}
