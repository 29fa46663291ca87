package gef

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/keys"
)

const specTime = "2006-01-02T15:04:05.000Z"

// record is one line of a ledger. Its slices point into the chunk it came from.
type record struct {
	line int64
	// text is the line less the white space around it. gap is the white space
	// between the record before and this one, within the chunk.
	text, gap []byte
	// flaw is why the line is no record. What was read before it stays set.
	flaw *flaw

	dialect                                Dialect
	id, agent, session, timestamp, payload []byte
	kind                                   string
	sequence                               uint64
	time                                   time.Time
	nonce                                  [16]byte
	signer                                 keys.Public
	signature                              [keys.SignatureSize]byte
	previous, hash                         [sha256.Size]byte
	rounded                                []byte
	// authentic means that the signature is signer's.
	authentic bool
}

type flaw struct{ kind, detail string }

func flawf(kind, format string, args ...any) *flaw { return &flaw{kind, fmt.Sprintf(format, args...)} }

// field is a member of the envelope. read stores its value and reports whether
// it has the format that want describes.
type field struct {
	name, want string
	read       func(r *record, value []byte) bool
}

const (
	specFields      = 11             // the first of fields
	release08Fields = specFields + 1 // those that it requires
)

var fields = [...]field{
	{"gef_version", `"1.0"`, func(_ *record, v []byte) bool { return string(canon.Unquote(v)) == version }},
	{"record_id", "a string that is not empty", func(r *record, v []byte) bool { return readName(&r.id, v) }},
	{"sequence", "a plain whole number", (*record).readSequence},
	{"record_type", "a known record type", func(r *record, v []byte) bool {
		r.kind = r.dialect.recordType(canon.Unquote(v))
		return r.kind != ""
	}},
	{"agent_id", "a string that is not empty", func(r *record, v []byte) bool { return readName(&r.agent, v) }},
	{"signer_public_key", "64 lower-case hex digits", func(r *record, v []byte) bool { return readHex(r.signer[:], v) }},
	{"nonce", "32 lower-case hex digits", func(r *record, v []byte) bool { return readHex(r.nonce[:], v) }},
	{"timestamp", "a real time such as 2026-01-31T09:30:00.000Z", (*record).readTime},
	{"causal_hash", "64 lower-case hex digits", func(r *record, v []byte) bool { return readHex(r.previous[:], v) }},
	{"payload", "an object", func(r *record, v []byte) bool {
		r.payload = v
		return v[0] == '{' || v[0] == '"' && r.dialect == Release08 // encrypted
	}},
	{"signature", "64 bytes in unpadded base64url", (*record).readSignature},
	{"session_id", "a string that is not empty", func(r *record, v []byte) bool { return readName(&r.session, v) }},
	// Optional, and signed like the rest.
	{name: "key_id"}, {name: "cipher_suite"}, {name: "iv"}, {name: "auth_tag"}, {name: "trusted_timestamp"},
}

// parser reads records, and collects their signed bytes in out.
type parser struct {
	encoder canon.Encoder
	dialect Dialect
	out     []byte
}

func newParser() *parser {
	// A payload may nest as deeply as any content, inside the envelope.
	return &parser{encoder: canon.Encoder{MaxDepth: jsonx.MaxDepth + 1}, dialect: Spec}
}

// parse fills r from r.text and returns its signed bytes, unless it sets r.flaw.
func (p *parser) parse(r *record) (signed []byte) {
	switch err := p.spellInOwnDialect(r.text); {
	case err != nil:
		r.flaw = flawf(malformedJSON, "%v", input.Explain(r.text, err))
	case r.text[0] != '{':
		r.flaw = flawf(malformedJSON, "not a JSON object")
	default:
		r.dialect, r.rounded = p.dialect, p.encoder.Rounded
		r.flaw = r.readMembers(&p.encoder)
	}
	if r.flaw != nil {
		return nil
	}
	start := len(p.out)
	p.out = p.encoder.Without("signature")
	r.hash = sha256.Sum256(p.out[start:])
	return p.out[start:]
}

// spellInOwnDialect starts with the dialect of the record before, since only a
// parse shows it. Next is Release08, which takes all that Spec takes.
func (p *parser) spellInOwnDialect(text []byte) error {
	if _, err := p.spell(p.dialect, text); err == nil && p.dialectSeen() == p.dialect {
		return nil
	}
	if _, err := p.spell(Release08, text); err != nil || p.dialectSeen() == Release08 {
		return err
	}
	_, err := p.spell(Spec, text)
	return err
}

// spell returns out with the canonical form of text after it.
func (p *parser) spell(dialect Dialect, text []byte) ([]byte, error) {
	p.dialect, p.encoder.Style = dialect, dialect.style()
	return p.encoder.Append(p.out, text)
}

func (p *parser) dialectSeen() Dialect {
	for name := range p.encoder.Written() {
		if string(name) == "session_id" {
			return Release08
		}
	}
	return Spec
}

func (r *record) readMembers(parsed *canon.Encoder) *flaw {
	known, required := fields[:specFields], specFields
	if r.dialect == Release08 {
		known, required = fields[:], release08Fields
	}
	var values [len(fields)][]byte
	var unknown *flaw
	for name, value := range parsed.Written() {
		if i := slices.IndexFunc(known, func(f field) bool { return f.name == string(name) }); i >= 0 {
			values[i] = value
		} else if unknown == nil {
			unknown = flawf(schema, "unknown member %.60q", name)
		}
	}
	for i, f := range known[:required] {
		if values[i] == nil || !f.read(r, values[i]) {
			return f.flaw(values[i], r.dialect)
		}
	}
	return unknown
}

func (f field) flaw(value []byte, dialect Dialect) *flaw {
	switch {
	case f.name == "signature" && value == nil:
		return flawf(invalidSignature, "the record has no signature")
	case value == nil:
		return flawf(schema, "the member %s is missing", f.name)
	case f.name == "signature":
		return flawf(signatureEncoding, "the signature is not %s", f.want)
	case f.name == "gef_version":
		return flawf(unsupportedVersion, "gef_version is %.80s, and only %s is supported", value, f.want)
	case f.name == "record_type" && dialect.other().recordType(canon.Unquote(value)) != "":
		return flawf(schema, "record_type %s belongs to the other dialect: session_id was added or removed", value)
	}
	return flawf(schema, "%s is %.80s, not %s", f.name, value, f.want)
}

func readName(dst *[]byte, value []byte) bool {
	*dst = canon.Unquote(value)
	return len(*dst) > 0
}

// readHex and readSignature take only the one spelling that encodes back the same.
func readHex(dst, value []byte) bool {
	text := canon.Unquote(value)
	if len(text) != hex.EncodedLen(len(dst)) {
		return false
	}
	var again [2 * sha256.Size]byte
	_, err := hex.Decode(dst, text)
	return err == nil && bytes.Equal(hex.AppendEncode(again[:0], dst), text)
}

func (r *record) readSignature(value []byte) bool {
	var again [86]byte
	text := canon.Unquote(value)
	if len(text) != len(again) {
		return false
	}
	_, err := base64.RawURLEncoding.Decode(r.signature[:], text)
	return err == nil && bytes.Equal(base64.RawURLEncoding.AppendEncode(again[:0], r.signature[:]), text)
}

func (r *record) readSequence(value []byte) bool {
	n, err := strconv.ParseUint(string(value), 10, 53)
	if err == nil {
		r.sequence = n
	}
	return err == nil
}

func (r *record) readTime(value []byte) bool {
	text := canon.Unquote(value)
	r.timestamp = text
	if r.dialect == Spec && (len(text) != len(specTime) || text[19] != '.' || text[23] != 'Z') {
		return false
	}
	return r.time.UnmarshalText(text) == nil
}
