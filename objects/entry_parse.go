package objects

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Parse sets e from the bytes that [Entry.AppendJSON] writes, and refuses every
// other spelling. Parsing into the previous entry shares its strings.
func (e *Entry) Parse(line []byte) error { return e.ParseAfter(nil, line) }

// ParseAfter is Parse for an entry that was last set from the line before, if that is not
// nil. It is quicker where the two end alike, as the entries of one commit do.
func (e *Entry) ParseAfter(before, line []byte) error {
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
	// This name can stand in only one place of an entry, since a label's quotes are escaped.
	if rest := p.rest; p.require(p.accept(`,"session_id":"`)) && bytes.HasSuffix(before, rest) {
		return nil
	}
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

// digest reads 64 lower-case hex digits and the closing quote. It takes eight at a
// time, one in each byte of a word.
func (p *entryParser) digest(id *ID) {
	if !p.require(len(p.rest) > 2*len(id)) {
		return
	}
	const each = 0x0101010101010101
	digits := (*[2 * len(ID{})]byte)(p.rest)
	var wrong uint64
	for i := 0; i < len(id); i += 4 {
		text := binary.BigEndian.Uint64(digits[2*i:])
		// A letter has bit 6 set, and is worth 9 more than its low bits.
		values := (text&(15*each) + 9*(text>>6&each)) & (15 * each)
		// Only hex digits come out the same when their values are spelled again.
		letters := (values + 6*each) >> 4 & each
		wrong |= text ^ (values + '0'*each + ('a'-'0'-10)*letters)
		values = (values | values>>4) & 0x00ff00ff00ff00ff
		values = (values | values>>8) & 0x0000ffff0000ffff
		binary.BigEndian.PutUint32(id[i:], uint32(values|values>>16))
	}
	if p.require(wrong == 0) {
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
