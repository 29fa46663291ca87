// Package spelling finds a text however it is written: in any letter case or Unicode
// normal form, escaped, encoded or compressed, and in any nesting of those. A text
// counts only where it is no part of a longer word or address.
//
// It decodes the data and does not encode the text, since the spellings of a text
// multiply with each layer. Escapes are undone one kind at a time, and every step is
// searched, so a step that was wrong for the data loses nothing that came before it.
package spelling

import (
	"bytes"
	"slices"
	"sync"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// Result is what a search can say.
type Result int

// Embedded means that the text is there only as a part of a longer word or address.
// Unread means that it was not found, and that part of the data could not be read as text.
const (
	Absent Result = iota
	Embedded
	Unread
	Found
)

const (
	// maxLayers bounds encodings within encodings, and maxRounds the escapes within one.
	maxLayers = 12
	maxRounds = 48
	// A text shorter than telling bytes turns up in random ones by chance. There it
	// counts only within a stretch of surrounded bytes that read as text.
	telling    = 7
	surrounded = 16
)

// Finder looks for any of some texts. It is safe for concurrent use.
type Finder struct {
	folded [][]byte
	// shortest is the fewest bytes that a spelling can have.
	shortest int
	// wide means that a text is not ASCII.
	wide bool
	// textual has the single bytes that a spelling can be made of.
	textual  [256]bool
	searches sync.Pool
}

// New refuses a text that is too short to tell anyone apart. No error quotes a text.
func New(texts ...string) (*Finder, error) {
	f := &Finder{shortest: 1 << 20}
	for b := range f.textual {
		f.textual[b] = b < utf8.RuneSelf && !isControl(byte(b))
	}
	for _, text := range texts {
		folded := bytes.TrimSpace(fold(nil, []byte(text)))
		composed := norm.NFC.Bytes(folded)
		if !utf8.ValidString(text) || len(composed) < 3 || utf8.RuneCount(composed) < 2 {
			return nil, fault.Invalid("a text to look for must be UTF-8, of at least three letters or two ideographs")
		}
		f.folded = append(f.folded, folded)
		f.shortest = min(f.shortest, utf8.RuneCount(composed), utf8.RuneCountInString(text))
		for _, r := range text + string(folded) + string(composed) {
			if r < utf8.RuneSelf {
				continue
			}
			f.wide = true
			for _, unit := range utf16.Encode([]rune{r, unicode.ToUpper(r), unicode.ToLower(r)}) {
				f.textual[unit>>8], f.textual[unit&0xff] = true, true
			}
		}
	}
	return f, nil
}

// Text searches data that is text, such as JSON.
func (f *Finder) Text(data []byte) Result {
	if len(data) < f.shortest {
		return Absent
	}
	s := f.begin()
	return s.end(s.text(data, 0))
}

// Holds reports whether a string has one of the texts.
func (f *Finder) Holds(text string) bool { return f.Text([]byte(text)) == Found }

// Mentions is Holds, but a part of a longer word counts too.
func (f *Finder) Mentions(text string) bool {
	s := f.begin()
	s.unframed = true
	return s.end(s.text([]byte(text), 0)) == Found
}

// search is the state of one call. Its methods report whether a text was found.
type search struct {
	*Finder
	unread, withinWord bool
	// unframed means that what is next to a text says nothing, as where fields are packed end to end.
	unframed bool
	// expandable is how many more bytes may be decompressed.
	expandable int64
	spare      [][]byte
	// runs has the hashes of the latest that were searched, since most outlast a step.
	runs []uint64
}

func (f *Finder) begin() *search {
	s, _ := f.searches.Get().(*search)
	if s == nil {
		s = &search{Finder: f}
	}
	*s = search{Finder: f, expandable: maxExpansion, spare: s.spare, runs: s.runs[:0]}
	return s
}

func (s *search) end(found bool) Result {
	defer s.searches.Put(s)
	if found {
		return Found
	} else if s.unread {
		return Unread
	} else if s.withinWord {
		return Embedded
	}
	return Absent
}

// giveUp notes that something was not read.
func (s *search) giveUp() (found bool) {
	s.unread = true
	return false
}

func (s *search) borrow() (buffer []byte) {
	if last := len(s.spare) - 1; last >= 0 {
		buffer, s.spare = s.spare[last], s.spare[:last]
	}
	return buffer[:0]
}

func (s *search) release(buffer []byte) { s.spare = append(s.spare, buffer) }

// text undoes the exact escapes in turn until none is left, and only then tries one of the rough.
func (s *search) text(data []byte, layer int) bool {
	if layer > maxLayers {
		return s.giveUp()
	}
	found, spared := s.step(data, layer)
	if found {
		return true
	}
	next, last := s.borrow(), s.borrow()
	defer func() { s.release(next); s.release(last) }()
	for range maxRounds {
		changed := false
		for i, e := range escapes {
			if i >= exactEscapes && changed {
				break
			}
			var undone bool
			if next, undone = e.undo(next[:0], data); undone {
				changed, data, next, last = true, next, last, next
				before := spared
				// What split a text may also have been all that parted it from its neighbours.
				if found, spared = s.step(data, layer); found || e.parts && spared > before {
					return true
				}
			}
		}
		if !changed {
			return false
		}
	}
	return s.giveUp()
}

// step searches data as it stands, and the encoded runs in it.
func (s *search) step(data []byte, layer int) (found bool, spared int) {
	found, spared = s.contains(data)
	return found || s.wide && s.inUTF16(data) || s.inRuns(data, base64Digits, layer) || s.inRuns(data, hexDigits, layer), spared
}

// contains also counts the texts that it passed over within longer words.
func (s *search) contains(data []byte) (found bool, spared int) {
	folded := fold(s.borrow(), data)
	s.release(folded)
	for _, text := range s.folded {
		for at := 0; ; at++ {
			next := bytes.Index(folded[at:], text)
			if next < 0 {
				break
			} else if at += next; s.unframed || standsAlone(folded[:at], text, folded[at+len(text):]) {
				return true, spared
			}
			spared, s.withinWord = spared+1, true
		}
	}
	return false, spared
}

// unframe disregards neighbours until the function that it returns is called.
func (s *search) unframe() (restore func()) {
	was := s.unframed
	s.unframed = true
	return func() { s.unframed = was }
}

// inUTF16 tries both byte orders at both alignments. ASCII needs only its zeros dropped.
func (s *search) inUTF16(data []byte) bool {
	if utf8.Valid(data) && !slices.ContainsFunc(data, func(b byte) bool { return b == 0 || isControl(b) }) {
		return false
	}
	decoded := s.borrow()
	defer func() { s.release(decoded) }()
	for way := range 4 {
		decoded = fromUTF16(decoded[:0], data[min(way/2, len(data)):], way%2)
		if found, _ := s.contains(decoded); found {
			return true
		}
	}
	return false
}

// fromUTF16 takes each unit's high byte from the given place, 0 or 1.
func fromUTF16(dst, data []byte, high int) []byte {
	unit := func(at int) rune { return rune(data[at+high])<<8 | rune(data[at+1-high]) }
	for at := 0; at+2 <= len(data); at += 2 {
		r := unit(at)
		if utf16.IsSurrogate(r) && at+4 <= len(data) {
			if pair := utf16.DecodeRune(r, unit(at+2)); pair != utf8.RuneError {
				r, at = pair, at+2
			}
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}

// binary searches the stretches of data that could be text.
func (s *search) binary(data []byte, layer int) bool {
	least := s.shortest
	if least < telling {
		least = max(least, min(surrounded, len(data)-2))
	}
	for start := 0; start+least <= len(data); {
		// Looking backwards from where a stretch would end skips most of any noise.
		from := start + least
		for from > start && s.mayBeText(data, from-1) {
			from--
		}
		if from > start {
			start = from
			continue
		}
		end := start + s.stretch(data[start:])
		if end-start >= least && s.inStretch(data[start:end], end-start == len(data), layer) {
			return true
		}
		start = end + 1
	}
	return false
}

// inStretch trusts neighbours only if all the data was text.
func (s *search) inStretch(stretch []byte, whole bool, layer int) bool {
	if !whole {
		defer s.unframe()()
	}
	return s.text(stretch, layer)
}

// mayBeText judges a byte of UTF-8 by one neighbour.
func (s *search) mayBeText(data []byte, at int) bool {
	switch b := data[at]; {
	case b < utf8.RuneSelf || s.textual[b]:
		return s.textual[b]
	case utf8.RuneStart(b):
		return at+1 < len(data) && !utf8.RuneStart(data[at+1])
	}
	return at > 0 && data[at-1] >= utf8.RuneSelf
}

// stretch returns how many bytes at the start of data could be text.
func (s *search) stretch(data []byte) (length int) {
	for length < len(data) {
		_, size := utf8.DecodeRune(data[length:])
		if size == 1 && !s.textual[data[length]] {
			break
		}
		length += size
	}
	return length
}

// isControl is false for the zeros of UTF-16, and for what terminals and printers take.
func isControl(b byte) bool { return b != 0 && b < '\a' || b > '\r' && b < ' ' && b != escapeByte }

// fold appends the form in which spellings of one text are equal: lower case, decomposed,
// with nothing invisible, and with one space for any run of them. A plus is a space, as
// in a URL's query. A byte that is not UTF-8 is taken for Latin-1.
func fold(dst, data []byte) []byte {
	for at := 0; at < len(data); {
		if data[at] < utf8.RuneSelf {
			var size int
			dst, size = foldASCII(dst, data[at:])
			at += size
			continue
		}
		r, size := utf8.DecodeRune(data[at:])
		if size == 1 {
			r = rune(data[at])
		}
		at += size
		var one [utf8.UTFMax]byte
		spelled := utf8.AppendRune(one[:0], r)
		if parts := norm.NFKD.Properties(spelled).Decomposition(); parts != nil {
			spelled = parts
		} else if unicode.Is(unicode.Hangul, r) { // which is decomposed by rule, not by table
			spelled = norm.NFKD.Bytes(spelled)
		}
		for _, r := range string(spelled) {
			dst = foldRune(dst, r)
		}
	}
	return dst
}

var foldedASCII = func() (table [utf8.RuneSelf]byte) {
	for b := range table {
		if table[b] = byte(unicode.ToLower(rune(b))); unicode.IsSpace(rune(b)) || b == '+' {
			table[b] = ' '
		}
	}
	return table
}()

// foldASCII folds data up to its first byte that is not ASCII.
func foldASCII(dst, data []byte) (_ []byte, size int) {
	var last byte
	n := len(dst)
	if n > 0 {
		last = dst[n-1]
	}
	dst = slices.Grow(dst, len(data))[:n+len(data)]
	for ; size < len(data) && data[size] < utf8.RuneSelf; size++ {
		b := foldedASCII[data[size]]
		if dst[n] = b; (b^' ')|(last^' ') != 0 { // not a second space, tested with no branch to mispredict
			n++
		}
		last = b
	}
	return dst[:n], size
}

func foldRune(dst []byte, r rune) []byte {
	const dotAbove = '\u0307' // all that sets the Turkish capital of i apart
	switch r = unicode.ToLower(unicode.ToUpper(r)); {
	case r < utf8.RuneSelf:
		dst, _ = foldASCII(dst, []byte{byte(r)})
		return dst
	case r == 'ß':
		return append(dst, "ss"...)
	case r == '’':
		return append(dst, '\'')
	case r == dotAbove && bytes.HasSuffix(dst, []byte("i")) || unicode.Is(unicode.Cf, r):
		return dst
	}
	return utf8.AppendRune(dst, r)
}
