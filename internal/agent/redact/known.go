package redact

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const (
	// minKnown and maxKnown bound the length of a value that is looked for elsewhere.
	minKnown = 4
	maxKnown = 4096
	// maxLearnt bounds the bytes that one search learns, and a quarter of all that is known.
	maxLearnt = 1 << 20
	// minVariable is the length of the shortest secret that the environment gives away.
	minVariable = 8
)

// reach is where a known value is hidden. The less it looks like a secret, the more
// likely the same letters mean something else.
type reach int

const (
	anywhere reach = iota
	asWord         // not inside a longer word
	alone          // as all of a string or a line
)

type knownValue struct {
	text  string
	reach reach
}

// findings are the values that a search has found.
type findings struct {
	values []knownValue
	size   int
}

func (f *findings) add(value []byte, where reach) {
	if minKnown <= len(value) && len(value) <= maxKnown && f.size < maxLearnt && !contains(value, Mark) {
		f.values, f.size = append(f.values, knownValue{string(value), where}), f.size+len(value)
	}
}

func (r Redactor) noting(found *findings) Redactor {
	r.found = found
	return r
}

// note keeps a value that a rule has found, unless it is short or an ordinary word.
func (r Redactor) note(value []byte) {
	if r.found == nil || len(value) < 6 || len(value) > maxKnown {
		return
	}
	switch value = withoutScheme(value); lookOf(value) {
	case random:
		r.found.add(value, anywhere)
	case odd, long:
		r.found.add(value, asWord)
	case word:
		r.found.add(value, alone)
	case common:
		if len(value) >= 12 && !ordinary.Has(value) && !isLocation(value) {
			r.found.add(value, alone)
		}
	case blank, plain:
	}
}

// WithEnvironment returns a redactor that also hides the secrets of variables, given
// as by os.Environ: the value under a secret's name, and the password in a URL.
func (r Redactor) WithEnvironment(environ []string) Redactor {
	var found findings
	for _, variable := range environ {
		name, value, _ := bytes.Cut([]byte(variable), []byte("="))
		if len(value) < minVariable || r.off {
			continue
		}
		isSecret := r.kindOf(name) != plainName
		if isSecret || contains(value, "://") {
			r.noting(&found).find(value, 1)
		}
		switch {
		case !isSecret || isLocation(value) || ordinary.Has(value):
		case lookOf(value) == random:
			found.add(value, anywhere)
		case lookOf(value) >= common:
			found.add(value, asWord)
		}
	}
	return r.knowing(found.values)
}

// Learn returns a redactor that also hides, wherever they stand, the secrets that
// the rules find in data.
func (r Redactor) Learn(data ...[]byte) Redactor {
	if r.off {
		return r
	}
	var found findings
	for _, one := range data {
		r.learner(&found).find(one, 0)
	}
	return r.knowing(found.values)
}

// learner returns a redactor that only adds to found.
func (r Redactor) learner(found *findings) Redactor {
	return Redactor{keys: r.keys, found: found}
}

// known is a set of values that are secret wherever they stand. It never changes.
type known struct {
	sorted []knownValue
	size   int
	// starts has a bit for the first bytes of each value.
	starts [1 << 8]uint64
}

func startHash[T string | []byte](text T) uint32 {
	return (uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16 | uint32(text[3])<<24) * 2654435761 >> 18
}

// knowing returns a redactor that knows values too, in each of their spellings.
func (r Redactor) knowing(values []knownValue) Redactor {
	var old known
	if r.known != nil {
		old = *r.known
	}
	var added []knownValue
	for _, v := range values {
		if at, found := old.search([]byte(v.text)); found && old.sorted[at].reach <= v.reach || old.size > 4*maxLearnt {
			continue
		}
		added, old.size = append(added, v), old.size+len(v.text)
		if !all([]byte(v.text), isNameByte) {
			quoted := jsonx.Quote(nil, v.text)
			for _, spelling := range [...]string{string(quoted[1 : len(quoted)-1]), url.QueryEscape(v.text), url.PathEscape(v.text)} {
				added = append(added, knownValue{spelling, v.reach})
			}
			if decoded, err := url.PathUnescape(v.text); err == nil && len(decoded) >= 6 {
				added = append(added, knownValue{decoded, v.reach})
			}
		}
	}
	if len(added) == 0 {
		return r
	}
	for _, v := range added {
		h := startHash(v.text)
		old.starts[h/64] |= 1 << (h % 64)
	}
	added = append(added, old.sorted...)
	slices.SortFunc(added, func(a, b knownValue) int {
		return cmp.Or(strings.Compare(a.text, b.text), cmp.Compare(a.reach, b.reach))
	})
	r.known = &known{sorted: slices.CompactFunc(added, func(a, b knownValue) bool { return a.text == b.text }), size: old.size, starts: old.starts}
	return r
}

func (k *known) search(text []byte) (at int, found bool) {
	return slices.BinarySearchFunc(k.sorted, text, func(v knownValue, text []byte) int {
		switch {
		case v.text < string(text):
			return -1
		case v.text == string(text):
			return 0
		}
		return 1
	})
}

// find appends the places of the known values.
func (k *known) find(edits []edit, text []byte) []edit {
	if k == nil {
		return edits
	}
	for i, read := 0, 0; i+minKnown <= len(text); i++ {
		if h := startHash(text[i:]); k.starts[h/64]&(1<<(h%64)) == 0 {
			continue
		}
		length, compared := k.longest(text, i)
		if length > 0 {
			edits = append(edits, edit{start: i, end: i + length})
			i += length - 1
		} else if read += compared; read > 64*i+overlap {
			i += compared / 64 // text that keeps almost matching must not cost its square
		}
	}
	return k.findShortened(edits, text)
}

// longest returns the length of the longest value that is to be hidden at text[at], and
// how many bytes it has compared.
func (k *known) longest(text []byte, at int) (length, compared int) {
	for rest := text[at:min(len(text), at+6*maxKnown)]; len(rest) >= minKnown; {
		i, found := k.search(rest)
		if found && k.sorted[i].reach.holds(text, at, at+len(rest)) {
			return len(rest), compared
		} else if i == 0 {
			break
		}
		// Whatever else rest starts with, the value before it starts with too.
		shared, before := 0, k.sorted[i-1].text
		for shared < len(before) && before[shared] == rest[shared] {
			shared++
		}
		rest, compared = rest[:shared], compared+shared
	}
	return 0, compared
}

func (where reach) holds(text []byte, start, end int) bool {
	before, after := byteAt(text, start-1), byteAt(text, end)
	switch where {
	case asWord:
		isFlag := byteAt(text, start-2) == '-' && isSpace(byteAt(text, start-3)) // -pVALUE
		isColour := before == 'm' && contains(text[max(0, start-12):start], "\x1b[")
		return (!isAlnum(text[start]) || startsWord(text, start) || isFlag || isColour) && (!isAlnum(text[end-1]) || !isAlnum(after))
	case alone:
		if isQuote(before) || before == '`' {
			return (after == before || after == '\\') && byteAt(text, end+1) != ':'
		}
		_, startsLine := margin(text, start)
		return startsLine && !inLine(after)
	case anywhere:
	}
	return true
}
