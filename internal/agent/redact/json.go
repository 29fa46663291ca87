package redact

import (
	"bytes"
	"cmp"
	"errors"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/agent/redact/toolcall"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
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
	if len(data) > 0 && isLetter(data[0]) && !oneOf(data[0], "tfn") { // the decoder's error costs more than a label's search
		return nil, false
	}
	edits, read, whole := r.walk(data, layer, false)
	return edits, whole && all(data[read:], func(c byte) bool { return oneOf(c, " \t\r\n") })
}

// walk returns the edits for the value that data starts with, how far it has
// read, and whether the value was whole.
func (r Redactor) walk(data []byte, layer int, amidText bool) (edits []edit, read int, whole bool) {
	w := walkers.Get().(*walker)
	w.Redactor, w.data, w.layer, w.amidText, w.buffer = r, data, layer, amidText, *bytes.NewBuffer(data)
	w.decoder.Reset(&w.buffer, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	w.value(place{isContent: r.withholds && w.decoder.PeekKind() == '"'})
	edits, read, whole = w.edits, int(w.decoder.InputOffset()), w.err == nil
	if flaw, isFlaw := errors.AsType[*jsontext.SyntacticError](w.err); isFlaw {
		read = max(read, int(flaw.ByteOffset))
	}
	w.Redactor, w.data, w.buffer, w.edits, w.err = Redactor{}, nil, bytes.Buffer{}, nil, nil
	walkers.Put(w)
	return edits, read, whole
}

// place is what the names above a value say of it.
type place struct {
	kind nameKind
	// atLeast is the look from which it is a secret, if kind is not plainName.
	atLeast look
	// isScript means shell text, and isContent what a withheld file holds.
	isScript, isContent bool
	// isName means that it is a member's name, and isData that it may be a Kubernetes Secret's data.
	isName, isData bool
}

// under returns the place of a value whose name has a kind. A call's own data has no
// other use for such a name, but a file may: as a package's, or a message's.
func (w *walker) under(kind nameKind) place {
	if w.layer == 0 && !w.amidText {
		return place{kind: kind, atLeast: least(kind, argument)}
	}
	return place{kind: kind, atLeast: min(odd, least(kind, setting))}
}

// item is a value that has been walked. Only a string or a number has text.
type item struct {
	start, end int
	text       []byte
	// elements are those of a short list, or the values of an object.
	elements []item
}

// maxElements bounds the elements that an item keeps.
const maxElements = 256

func (it *item) keep(element item) {
	if len(it.elements) < maxElements && element.text != nil {
		it.elements = append(it.elements, element)
	}
}

// value walks the next value.
func (w *walker) value(p place) item {
	kind := w.decoder.PeekKind()
	if (kind == '{' || kind == '[') && p.kind != chosenName {
		_, w.err = w.decoder.ReadToken()
		var it item
		if kind == '{' {
			it = w.members(p)
		} else {
			it = w.elements(p)
		}
		if w.err == nil {
			_, w.err = w.decoder.ReadToken()
		}
		return it
	}
	raw, err := w.decoder.ReadValue()
	if w.err = err; err != nil {
		return item{}
	}
	it := item{end: int(w.decoder.InputOffset())}
	it.start = it.end - len(raw)
	switch it.text = w.data[it.start:it.end]; kind {
	case 'n', 't', 'f':
		return item{}
	case '"':
		if it.text = it.text[1 : len(raw)-1]; bytes.IndexByte(it.text, '\\') >= 0 {
			it.text, _ = jsonx.Unescape(make([]byte, 0, len(raw)), it.text, len(raw))
		}
	}
	switch {
	case p.isContent && kind == '"' && len(it.text) > 0 && string(it.text) != Mark:
		w.edits = append(w.edits, edit{start: it.start + 1, end: it.end - 1})
	case w.offer(it, p):
	case kind == '"':
		w.text(it, p)
	case len(w.matches(nil, it.text)) > 0 || len(w.known.find(nil, it.text)) > 0: // a card number, say
		w.hide(it)
	}
	return it
}

// offer hides a value if its place and its look make it a secret.
func (w *walker) offer(it item, p place) bool {
	if p.kind == plainName || lookOf(it.text) < p.atLeast {
		return false
	}
	if w.found != nil && w.data[it.start] == '"' && bytes.ContainsAny(it.text, "=:") {
		s := scanner{Redactor: w.Redactor, text: it.text}
		s.cookieValues(0) // its parts may come back alone
		s.labelled()
	}
	w.note(it.text)
	w.hide(it)
	return true
}

func (w *walker) hide(it item) {
	if w.data[it.start] == '"' {
		w.edits = append(w.edits, edit{start: it.start + 1, end: it.end - 1})
	} else {
		w.edits = append(w.edits, edit{start: it.start, end: it.end, with: `"` + Mark + `"`})
	}
}

// offerAll is offer for a value, or for those in it.
func (w *walker) offerAll(it item, p place) {
	w.offer(it, p)
	for _, element := range it.elements {
		w.offer(element, p)
	}
}

// privateParts are the members of a JSON Web Key that must not be published.
const privateParts text.WordList = " d p q dp dq qi k "

// members also knows {"name":"Authorization","value":…}, a JSON Web Key and a Kubernetes Secret.
func (w *walker) members(outer place) (object item) {
	var values, keyParts, data []item
	var labelled nameKind
	isKey, isManifest := false, false
	for w.err == nil && w.decoder.PeekKind() != '}' {
		name := w.value(place{isName: true}).text
		if w.err != nil {
			return object
		}
		p := w.placeOf(name, outer)
		value := w.value(p)
		switch {
		case is(name, "value") || is(name, "values") || is(name, "parametervalue"):
			values = append(values, value)
		case isLabelName(name):
			labelled = max(labelled, w.kindOfLabel(value.text))
		case len(name) <= 2 && privateParts.Has(name):
			keyParts = append(keyParts, value)
		case p.isData:
			data = append(data, value)
		}
		isKey, isManifest = isKey || is(name, "kty"), isManifest || is(name, "kind") && string(value.text) == "Secret"
		if outer.isData {
			object.keep(value)
		}
	}
	for _, value := range values {
		w.offerAll(value, w.under(labelled))
	}
	if !isKey {
		keyParts = nil
	}
	if !isManifest {
		data = nil
	}
	for _, value := range append(keyParts, data...) {
		w.offerAll(value, place{kind: keyName, atLeast: word})
	}
	return object
}

// placeOf returns the place of a member's value. In an object under a secret's name, the
// values are secret too, but for those that describe it.
func (w *walker) placeOf(name []byte, outer place) place {
	p := w.under(w.kindOf(name))
	switch {
	case contains(name, "node_modules/"):
		p = place{}
	case string(name) == "$bytes": // as the Python client writes them
		p = outer
	case p.kind == plainName && outer.kind != plainName && !descriptive.Has(name):
		p = place{kind: vagueName, atLeast: max(outer.atLeast, word)}
	}
	p.isData = is(name, "data") || is(name, "stringdata")
	p.isScript = len(name) >= 3 && oneOf(name[0], "cs") && toolcall.CommandMembers.Has(name)
	p.isContent = w.withholds && (toolcall.ContentMembers.Has(name) || outer.isContent && !descriptive.Has(name))
	return p
}

// elements also knows the pair ["Authorization",…] and a command's words.
func (w *walker) elements(p place) (list item) {
	var c command
	var previous item
	var words []item
	n, runsScript := 0, false
	for ; w.err == nil && w.decoder.PeekKind() != ']'; n++ {
		inner := p
		// Each is one word already, unless a shell is given it.
		inner.isScript = runsScript || p.isScript && n == 0
		it := w.value(inner)
		if w.err != nil {
			return list
		}
		if n < maxElements {
			w.argument(&c, previous.text, it)
			runsScript = runsScript || n < 3 && len(it.text) < 32 && toolcall.IsShell(it.text)
		}
		if n == 1 && !w.amidText && w.decoder.PeekKind() == ']' && len(previous.text) > 0 && previous.text[0] != '-' {
			if kind := w.kindOfLabel(previous.text); w.kindOfLabel(it.text) == plainName && (it.text != nil || isHeader(previous.text)) {
				w.offerAll(it, place{kind: kind, atLeast: max(word, w.under(kind).atLeast)})
			}
		}
		if previous = it; n < 8 {
			list.keep(it)
		}
		if n < 2*maxSetterWords && it.text != nil {
			words = append(words, it)
		}
	}
	w.setting(words)
	return list
}

// argument hides what is secret in a word of a command, or in a flat list of headers.
func (w *walker) argument(c *command, previous []byte, it item) {
	if it.text == nil {
		return
	}
	from, atLeast := c.joinedAt(it.text), common
	switch {
	case from > 0:
	case len(previous) > 1 && previous[0] == '-' && all(previous, isNameByte):
		rule := w.flagRule(c, previous)
		if from, atLeast = rule.secretIn(it.text), rule.atLeast; !rule.takesSecret() {
			from = -1
		}
	case isHeader(previous) && w.kindOfLabel(previous) != plainName && !isHeader(bytes.TrimSuffix(it.text, []byte("2"))): // Cookie2
		atLeast = odd
	default:
		from = -1
	}
	switch {
	case from < 0 || lookOf(it.text[from:]) < atLeast:
		if len(it.text) < 256 {
			c.see(it.text[bytes.LastIndexByte(it.text, '/')+1:])
		}
	case w.data[it.start] == '"':
		w.note(it.text[from:])
		w.within(it, []edit{{start: from, end: len(it.text)}})
	default:
		w.hide(it)
	}
}

// text searches what a string spells.
func (w *walker) text(it item, p place) {
	r := w.Redactor
	if r.withholds = false; p.isName && r.known != nil && lookOf(it.text) < odd {
		r.known = nil // a name is structure
	}
	var edits []edit
	isJSON := false
	if trimmed := bytes.TrimSpace(it.text); w.layer < maxLayers && len(trimmed) > 1 && (trimmed[0] == '{' || trimmed[0] == '[') {
		edits, isJSON = r.inJSON(it.text, w.layer+1)
	}
	if !isJSON {
		if edits = r.inText(it.text, w.layer+1); p.isScript && !startsWith(it.text, "*** Begin Patch") {
			edits = confine(edits, it.text)
		}
	}
	w.within(it, merge(edits))
}

// within takes edits of what a string spells, and finds their places among its escapes.
func (w *walker) within(it item, edits []edit) {
	raw := w.data[it.start+1 : it.end-1]
	var spelled []byte
	read := 0
	locate := func(offset int) int {
		var n int
		spelled, n = jsonx.Unescape(spelled, raw[read:], offset)
		read += n
		return it.start + 1 + read
	}
	for _, e := range edits {
		quoted := strconv.Quote(cmp.Or(e.with, Mark))
		e.start, e.end, e.with = locate(e.start), locate(e.end), quoted[1:len(quoted)-1]
		w.edits = append(w.edits, e)
	}
}
