package objects

import (
	"bytes"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Parse sets e from the bytes that [Entry.AppendJSON] writes, and refuses every
// other spelling. Parsing into the previous entry shares its strings.
func (e *Entry) Parse(line []byte) error {
	p := entryParser{rest: line}
	p.expect(`{"body":`)
	p.id(&e.BodyID)
	if p.accept(`,"key":"`) {
		p.key(&e.Key)
	} else {
		e.Key = ""
	}
	e.Links = nil
	if p.accept(`,"links":[`) {
		e.Links = p.links()
	}
	p.expect(`,"prev_hash":`)
	if e.Prev = (ID{}); !p.accept("null") {
		p.id(&e.Prev)
		p.require(!e.Prev.IsZero())
	}
	p.expect(`,"seq":`)
	e.Seq = p.number()
	p.expect(`,"session_id":"`)
	p.label(&e.SessionID)
	p.expect(`,"shard":"`)
	p.label(&e.Shard)
	p.expect(`,"source":"`)
	p.label(&e.Source)
	p.expect(`,"timestamp":"`)
	e.Time = p.time()
	p.expect(`","type":"`)
	p.label(&e.Type)
	p.expect(`,"v":1}`)
	if p.require(len(p.rest) == 0); p.failed {
		return fmt.Errorf("not an entry in canonical form, from byte %d on", len(line)-p.left+1)
	}
	return nil
}

// entryParser stops consuming at its first failure, so callers check once.
type entryParser struct {
	rest   []byte
	failed bool
	left   int
}

func (p *entryParser) require(ok bool) bool {
	if !ok && !p.failed {
		p.failed, p.left, p.rest = true, len(p.rest), nil
	}
	return !p.failed
}

func (p *entryParser) accept(literal string) bool {
	if len(p.rest) < len(literal) || string(p.rest[:len(literal)]) != literal {
		return false
	}
	p.rest = p.rest[len(literal):]
	return true
}

func (p *entryParser) expect(literal string) { p.require(p.accept(literal)) }

func (p *entryParser) id(id *ID) {
	p.expect(`"` + idPrefix)
	p.digest(id)
}

// hexValue maps lower-case hex digits to their value plus 16, and all else to 0.
var hexValue = [256]byte{
	'0': 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
	'a': 26, 27, 28, 29, 30, 31,
}

// digest reads 64 lower-case hex digits and the closing quote.
func (p *entryParser) digest(id *ID) {
	if !p.require(len(p.rest) > 2*len(id)) {
		return
	}
	digits, valid := (*[2 * len(ID{})]byte)(p.rest), byte(16)
	for i := range id {
		high, low := hexValue[digits[2*i]], hexValue[digits[2*i+1]]
		valid &= high & low
		id[i] = high<<4 | low&15
	}
	if p.require(valid != 0) {
		p.rest = p.rest[len(digits):]
		p.expect(`"`)
	}
}

func (p *entryParser) key(key *string) {
	start := p.rest
	if len(*key) == 2*len(ID{}) && p.accept(*key) {
		p.expect(`"`)
	} else if p.digest(new(ID)); !p.failed {
		*key = string(start[:2*len(ID{})])
	}
}

func (p *entryParser) links() (links []ID) {
	for more := true; more && p.require(len(links) < maxLinks); more = p.accept(",") {
		links = append(links, ID{})
		p.id(&links[len(links)-1])
	}
	p.expect("]")
	return links
}

func (p *entryParser) number() (n uint64) {
	i := 0
	for ; i < len(p.rest) && p.rest[i]-'0' <= 9 && n <= maxSeq; i++ {
		n = n*10 + uint64(p.rest[i]-'0')
	}
	if p.require(i > 0 && n <= maxSeq && (i == 1 || p.rest[0] != '0')) {
		p.rest = p.rest[i:]
	}
	return n
}

// label reads a string whose opening quote is already consumed.
func (p *entryParser) label(label *string) {
	end, plain := 0, true
	for ; end < len(p.rest) && p.rest[end] != '"'; end++ {
		if c := p.rest[end]; c == '\\' {
			plain = false
			end++
		} else if c < ' ' || c > '~' {
			plain = false
		}
	}
	if !p.require(end < len(p.rest) && end <= len(`\u0000`)*maxLabel) {
		return
	}
	if !plain {
		quoted := append([]byte{'"'}, p.rest[:end+1]...)
		*label, _ = jsonx.String(quoted)
		p.require(bytes.Equal(jsonx.Quote(nil, *label), quoted))
	} else if string(p.rest[:end]) != *label {
		*label = string(p.rest[:end])
	}
	if p.require(len(*label) <= maxLabel) {
		p.rest = p.rest[end+1:]
	}
}

func (p *entryParser) time() (t time.Time) {
	if !p.require(len(p.rest) >= len(timeLayout)) {
		return t
	}
	// The RFC 3339 parser is lax about field widths and the decimal mark.
	text := p.rest[:len(timeLayout)]
	shaped := text[13] == ':' && text[19] == '.' && text[len(text)-1] == 'Z'
	if p.require(shaped && t.UnmarshalText(text) == nil) {
		p.rest = p.rest[len(text):]
	}
	return t
}
