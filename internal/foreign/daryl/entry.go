package daryl

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// The members of an entry, in their sorted order.
const (
	fieldContent = iota
	fieldHash
	fieldID
	fieldMetadata
	fieldPrevHash
	fieldSessionID
	fieldShard
	fieldSource
	fieldTimestamp
	fieldVersion
	fieldCount
)

var (
	fieldNames = [fieldCount]string{
		"content", "hash", "id", "metadata", "prev_hash", "session_id", "shard", "source", "timestamp", "version",
	}
	null = []byte("null")
)

// defect is what is wrong with a line, taken alone.
type defect struct {
	status        verdict.Status
	code, message string
}

func altered(code, format string, args ...any) *defect {
	return &defect{verdict.Tampered, code, fmt.Sprintf(format, args...)}
}

// parser reads one line at a time. Its results last until the next.
type parser struct {
	outer, inner canon.Encoder
	hashed       []byte

	fields [fieldCount][]byte // in Python's ASCII spelling
	stray  []byte             // the name of an unknown member
	time   timestamp
	digest objects.ID
}

// parse splits a line into fields. It fails only if the line is not an entry at
// all, and so has no place in the chain.
func (p *parser) parse(line []byte) error {
	members, err := p.outer.Members(line)
	if err != nil {
		return err
	}
	p.stray = nil
	next := 0
	for _, m := range members {
		if next < fieldCount && string(m.Name) == fieldNames[next] {
			p.fields[next] = m.Value
			next++
		} else {
			p.stray = m.Name
		}
	}
	if next < fieldCount {
		return fmt.Errorf("the key %q is missing", fieldNames[next])
	}
	var ok bool
	if p.time, ok = parseTimestamp(p.text(fieldTimestamp)); !ok {
		return fmt.Errorf("%.60s is not an ISO 8601 time in whole microseconds", p.fields[fieldTimestamp])
	}
	return nil
}

// text returns a field's text, or nil if it is not a string.
func (p *parser) text(field int) []byte { return canon.Unquote(p.fields[field]) }

// malformed explains a failure of parse.
func malformed(line []byte, err error) *defect {
	if errors.Is(err, canon.ErrTooDeep) {
		return &defect{verdict.Unsupported, "past_limit", "the line holds " + err.Error()}
	}
	return altered("malformed_line", "the line is not an entry: %v", input.Explain(line, err))
}

// check returns what is wrong with the line just parsed, or nil.
func (p *parser) check(line []byte, shard string) *defect {
	metadata := p.fields[fieldMetadata]
	switch owner := p.text(fieldShard); {
	case !p.hashHolds() && !p.holdsInNumberOrder(line):
		return altered("hash_mismatch", "the entry hashes to %s, not to the %.80s that it states", p.digest, p.fields[fieldHash])
	case p.stray != nil:
		return altered("unknown_key", "the key %.40q is not one that Daryl writes, and the hash does not cover it", p.stray)
	case string(owner) != shard:
		return altered("wrong_shard", "the entry names the shard %.140s", p.fields[fieldShard])
	case isFalse(metadata):
		return altered("bad_metadata", "metadata is %s, which Daryl hashes as if it were {}", metadata)
	}
	if id := p.intentID(); id != nil && !bytes.Equal(id, p.fields[fieldID]) {
		return altered("intent_id_mismatch", "the intent's id is %.60s, but its hash covers the id %.60s", p.fields[fieldID], id)
	}
	return nil
}

// isFalse reports whether Python takes a value other than null and {} for false.
func isFalse(value []byte) bool {
	return value[0] != '{' && slices.Contains([]string{"false", "0", "0.0", "-0.0", `""`, "[]"}, string(value))
}

// hashHolds computes the digest and compares it with the stated hash.
func (p *parser) hashHolds() bool {
	metadata := p.fields[fieldMetadata]
	if metadata[0] == 'n' || isFalse(metadata) {
		metadata = []byte("{}")
	}
	text := append(append(p.hashed[:0], `{"content":`...), p.fields[fieldContent]...)
	text = append(append(text, `,"metadata":`...), metadata...)
	text = append(append(text, `,"prev_hash":`...), p.fields[fieldPrevHash]...)
	text = append(append(text, `,"session_id":`...), p.fields[fieldSessionID]...)
	text = append(append(text, `,"source":`...), p.fields[fieldSource]...)
	p.hashed = append(p.time.appendISO(append(text, `,"timestamp":"`...)), `"}`...)
	p.digest = objects.Sum(p.hashed)
	var digits [2 * len(p.digest)]byte
	hex.Encode(digits[:], p.digest[:])
	return bytes.Equal(bytes.TrimPrefix(p.text(fieldHash), []byte("v1:")), digits[:])
}

// holdsInNumberOrder tries the hash that Daryl computes when it writes a dict
// with numbers for keys. Both orders spell the same value, so either is proof.
func (p *parser) holdsInNumberOrder(line []byte) bool {
	other := parser{outer: canon.Encoder{KeepNumberOrder: true}}
	if other.parse(line) != nil || !other.hashHolds() {
		return false
	}
	p.digest = other.digest
	return true
}

// intentID returns the hashed copy of an intent's id, or nil for other entries.
func (p *parser) intentID() []byte {
	if !bytes.Contains(p.fields[fieldMetadata], []byte(`"action_intent"`)) {
		return nil
	}
	metadata, _ := p.inner.Members(p.fields[fieldMetadata])
	if string(member(metadata, "event_type")) != `"action_intent"` {
		return nil
	}
	return member(metadata, "intent_id")
}

func member(members []canon.Member, name string) []byte {
	for _, m := range members {
		if string(m.Name) == name {
			return m.Value
		}
	}
	return nil
}
