package redact

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxLayers bounds how often JSON is looked for inside a string of JSON.
// Deeper layers are read as text.
const maxLayers = 4

// walker finds the secrets of one JSON text.
type walker struct {
	Redactor
	data  []byte
	layer int
	// amidText means that it may be source code, where two strings are seldom a name and its value.
	amidText bool
	buffer   bytes.Buffer
	decoder  jsontext.Decoder
	edits    []edit
	err      error
}

var walkers = sync.Pool{New: func() any { return new(walker) }}

// inJSON returns the edits for data, and whether it is JSON.
func (r Redactor) inJSON(data []byte, layer int) ([]edit, bool) {
	edits, read, whole := r.walk(data, layer, false)
	return merge(edits), whole && len(bytes.TrimLeft(data[read:], " \t\r\n")) == 0
}

// walk returns the edits for the value that data starts with, how far it has
// read, and whether the value was whole.
func (r Redactor) walk(data []byte, layer int, amidText bool) (edits []edit, read int, whole bool) {
	w := walkers.Get().(*walker)
	w.Redactor, w.data, w.layer, w.amidText, w.buffer = r, data, layer, amidText, *bytes.NewBuffer(data)
	w.decoder.Reset(&w.buffer, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	w.value(false)
	edits, read, whole = w.edits, int(w.decoder.InputOffset()), w.err == nil
	if flaw, isFlaw := errors.AsType[*jsontext.SyntacticError](w.err); isFlaw {
		read = max(read, int(flaw.ByteOffset))
	}
	w.data, w.buffer, w.edits, w.err = nil, bytes.Buffer{}, nil, nil
	walkers.Put(w)
	return edits, read, whole
}

// item is a value that has been walked. Only a string has text.
type item struct {
	start, end int
	text       []byte
}

// value walks the next value, or hides it whole.
func (w *walker) value(secret bool) item {
	kind := w.decoder.PeekKind()
	if !secret && (kind == '{' || kind == '[') {
		_, w.err = w.decoder.ReadToken()
		start := int(w.decoder.InputOffset()) - 1
		if kind == '{' {
			w.members()
		} else {
			w.elements()
		}
		if w.err == nil {
			_, w.err = w.decoder.ReadToken()
		}
		return item{start: start, end: int(w.decoder.InputOffset())}
	}
	raw, err := w.decoder.ReadValue()
	if w.err = err; err != nil {
		return item{}
	}
	it := item{end: int(w.decoder.InputOffset())}
	it.start = it.end - len(raw)
	switch {
	case secret:
		w.hide(it)
	case kind == '"':
		it.text = w.text(it.start+1, it.end-1)
	case len(w.matches(nil, raw)) > 0: // a card number, say
		w.hide(it)
	}
	return it
}

func (w *walker) hide(it item) {
	switch string(w.data[it.start:it.end]) {
	case "null", "true", "false", `""`, "[]", "{}", `"` + Mark + `"`:
	default:
		if w.data[it.start] == '"' {
			text, _ := unescape(nil, w.data[it.start+1:it.end-1], it.end-it.start)
			w.note(text)
		}
		w.edits = append(w.edits, edit{it.start, it.end, `"` + Mark + `"`})
	}
}

// members also knows the form {"name":"Authorization","value":…}.
func (w *walker) members() {
	var values []item
	namesSecret := false
	for w.err == nil && w.decoder.PeekKind() != '}' {
		name := w.value(false).text
		if w.err != nil {
			return
		}
		value := w.value(w.isSecretName(name))
		switch {
		case is(name, "value") || is(name, "values") || is(name, "ParameterValue"):
			values = append(values, value)
		case isLabelName(name):
			namesSecret = namesSecret || w.isSecretLabel(value.text)
		}
	}
	if namesSecret && w.err == nil {
		for _, value := range values {
			w.hide(value)
		}
	}
}

// elements also knows the pair ["Authorization",…] and the arguments "--password",….
func (w *walker) elements() {
	var first, previous item
	count := 0
	for ; w.err == nil && w.decoder.PeekKind() != ']'; count++ {
		it := w.value(false)
		if w.isSecretArgument(previous.text, it.text) {
			w.hide(it)
		}
		if previous = it; count == 0 {
			first = it
		}
	}
	if count == 2 && !w.amidText && w.err == nil && w.isSecretLabel(first.text) && first.text[0] != '-' && (len(previous.text) > 0 || isListHeader(first.text)) {
		w.hide(previous)
	}
}

// isSecretLabel is isSecretName for a string that may as well be a sentence.
func (r Redactor) isSecretLabel(text []byte) bool {
	return len(text) <= maxName && span(text, 0, func(c byte) bool { return isNameByte(c) || c == '/' }) == len(text) && r.isSecretName(text)
}

// isLabelName reports whether what stands under a name is the name of a value beside it.
func isLabelName(name []byte) bool {
	return is(name, "name") || is(name, "key") || is(name, "header") || is(name, "ParameterKey")
}

func is(text []byte, word string) bool {
	return len(text) == len(word) && strings.EqualFold(string(text), word)
}

// text searches the inside of a string, and returns what it spells.
func (w *walker) text(start, end int) []byte {
	raw := w.data[start:end]
	text := raw
	if bytes.IndexByte(raw, '\\') >= 0 {
		text, _ = unescape(make([]byte, 0, len(raw)), raw, len(raw))
	}
	var edits []edit
	isJSON := false
	if trimmed := bytes.TrimSpace(text); w.layer < maxLayers && len(trimmed) > 1 && (trimmed[0] == '{' || trimmed[0] == '[') {
		edits, isJSON = w.inJSON(text, w.layer+1)
	}
	if !isJSON {
		edits = w.inText(text, w.layer+1)
	}
	// Spell the text once more to find each edit's place among the escapes.
	var spelled []byte
	read := 0
	locate := func(offset int) int {
		var n int
		spelled, n = unescape(spelled, raw[read:], offset)
		read += n
		return start + read
	}
	for _, e := range edits {
		quoted := strconv.Quote(e.with)
		w.edits = append(w.edits, edit{locate(e.start), locate(e.end), quoted[1 : len(quoted)-1]})
	}
	return text
}

// unescape appends what the inside of a valid string spells until dst holds
// size bytes, and returns how much of raw that took.
func unescape(dst, raw []byte, size int) ([]byte, int) {
	i := 0
	for i < len(raw) && len(dst) < size {
		switch {
		case raw[i] != '\\':
			plain := raw[i:min(len(raw), i+size-len(dst))]
			if n := bytes.IndexByte(plain, '\\'); n >= 0 {
				plain = plain[:n]
			}
			dst, i = append(dst, plain...), i+len(plain)
		case raw[i+1] != 'u':
			dst, i = append(dst, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, raw[i+1])]), i+2
		default:
			r := hexRune(raw[i+2:])
			if i += 6; utf16.IsSurrogate(r) && bytes.HasPrefix(raw[i:], []byte(`\u`)) {
				if pair := utf16.DecodeRune(r, hexRune(raw[i+2:])); pair != utf8.RuneError {
					r, i = pair, i+6
				}
			}
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst, i
}

func hexRune(digits []byte) rune {
	n, _ := strconv.ParseUint(string(digits[:4]), 16, 16)
	return rune(n)
}
