package redact

import (
	"bytes"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	// minKnown and maxKnown bound the length of a value that is looked for elsewhere.
	minKnown = 6
	maxKnown = 2048
	// minVariable is the length of the shortest secret that the environment gives away.
	minVariable = 8
)

// known is a set of values that are secret wherever they stand. It never changes.
type known struct {
	sorted []string
	// starts has a bit for the first bytes of each value.
	starts [1 << 8]uint64
}

func startHash[T string | []byte](text T) uint32 {
	return (uint32(text[0]) | uint32(text[1])<<8 | uint32(text[2])<<16 | uint32(text[3])<<24) * 2654435761 >> 18
}

// WithEnvironment returns a redactor that also hides the values of the variables,
// given as by os.Environ, that have a secret's name.
func (r Redactor) WithEnvironment(environ []string) Redactor {
	var values []string
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if len(value) >= minVariable && value[0] != '/' && r.isSecretName([]byte(name)) {
			values = append(values, value)
		}
	}
	return r.knowing(values)
}

// Learn returns a redactor that also hides, wherever they stand, the secrets that
// the rules find in data.
func (r Redactor) Learn(data ...[]byte) Redactor {
	if r.off {
		return r
	}
	var values []string
	for _, one := range data {
		r.find(one, &values)
	}
	return r.knowing(values)
}

// ForCall returns the redactor for a tool call's arguments and its result.
func (r Redactor) ForCall(_ string, args []byte) Redactor { return r.Learn(args) }

// note keeps a value that a rule has found.
func (r Redactor) note(value []byte) {
	if r.found != nil && minKnown <= len(value) && len(value) <= maxKnown {
		*r.found = append(*r.found, string(value))
	}
}

// knowing returns a redactor that knows those values that are no ordinary words,
// in each of their spellings.
func (r Redactor) knowing(values []string) Redactor {
	var added []string
	for _, value := range values {
		if len(value) < minKnown || len(value) > maxKnown || strings.Contains(value, Mark) ||
			strings.Trim(value[1:], "abcdefghijklmnopqrstuvwxyz") == "" {
			continue
		}
		escaped := strconv.Quote(value)
		added = append(added, value, escaped[1:len(escaped)-1], url.QueryEscape(value))
	}
	if len(added) == 0 || r.off {
		return r
	}
	if r.known != nil {
		added = append(added, r.known.sorted...)
	}
	slices.Sort(added)
	r.known = &known{sorted: slices.Compact(added)}
	for _, value := range r.known.sorted {
		h := startHash(value)
		r.known.starts[h/64] |= 1 << (h % 64)
	}
	return r
}

// find appends the places of the known values.
func (k *known) find(edits []edit, text []byte) []edit {
	for i := 0; k != nil && i+minKnown <= len(text); i++ {
		if h := startHash(text[i:]); k.starts[h/64]&(1<<(h%64)) == 0 {
			continue
		}
		if n := k.longest(text[i:min(len(text), i+3*maxKnown)]); n > 0 {
			edits = append(edits, edit{i, i + n, Mark})
			i += n - 1
		}
	}
	return edits
}

// longest returns the length of the longest value that text starts with.
func (k *known) longest(text []byte) int {
	for len(text) >= minKnown {
		at, found := slices.BinarySearchFunc(k.sorted, text, func(value string, text []byte) int { return bytes.Compare([]byte(value), text) })
		if found {
			return len(text)
		} else if at == 0 {
			break
		}
		shared, before := 0, k.sorted[at-1]
		for shared < len(before) && before[shared] == text[shared] {
			shared++
		}
		text = text[:shared]
	}
	return 0
}
