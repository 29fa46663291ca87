package trust

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/gowebpki/jcs"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	schemaMember    = "schema_version"
	signatureMember = "signature"
	ownFormat       = "dsm"
)

// kind is one sort of document. Its schema is also its domain tag.
type kind struct {
	name, hashMember string
	// sound and altered are Daryl's words for the kind.
	sound, altered Status
}

var (
	receiptKind     = kind{"receipt", "receipt_hash", Intact, Tampered}
	attestationKind = kind{"attestation", "attestation_hash", Valid, HashMismatch}
	dispatchKind    = kind{"dispatch", "dispatch_hash", Valid, HashMismatch}
	routeKind       = kind{"route", "routing_hash", Valid, HashMismatch}
)

func (k kind) schema() string { return "dsm." + k.name + ".v1" }

func (k kind) withArticle() string {
	if k == attestationKind {
		return "an " + k.name
	}
	return "a " + k.name
}

// header starts every document that dsm signs.
type header struct {
	Schema string      `json:"schema_version"`
	Origin string      `json:"origin"`
	Time   time.Time   `json:"timestamp"`
	Key    keys.Public `json:"public_key"`
}

// signer is a repository's key, and what its journal says of it.
type signer struct {
	header
	kind    kind
	agent   string
	private *keys.Private
}

func newSigner(s *store.Store, k kind) (*signer, error) {
	private, err := s.Signer()
	if err != nil {
		return nil, err
	}
	identity, err := s.Reader().Identity()
	if err != nil {
		return nil, err
	}
	known, _, err := s.Reader().KeyOf(private.Public(), nil)
	now := time.Now().UTC().Truncate(time.Microsecond)
	return &signer{header{k.schema(), identity.Origin, now, private.Public()}, k, known.Agent, private}, err
}

// sign returns fields, which embed the header, with a hash and a signature.
func (s *signer) sign(fields any) ([]byte, error) {
	text, err := json.Marshal(fields)
	if err != nil {
		return nil, fault.Invalid("the text of the %s must be valid UTF-8", s.kind.name)
	}
	doc, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	hash := doc.hash(s.kind)
	signature := s.private.Sign(signedMessage(s.kind, hash.String()))
	return fmt.Appendf(text[:len(text)-1], ",%q:%q,%q:\"%x\"}\n", s.kind.hashMember, hash, signatureMember, signature), nil
}

func signedMessage(k kind, hash string) []byte { return []byte(k.schema() + "\n" + hash + "\n") }

// document is a JSON object as it was read. Every member counts, known or not.
type document map[string]jsontext.Value

func parseDocument(file []byte) (doc document, err error) {
	if file, err = jsonx.Compact(nil, file); err != nil {
		return nil, fault.Invalid("the document is %w", err)
	}
	if err := json.Unmarshal(file, &doc); err != nil || doc == nil {
		return nil, fault.Invalid("the document must be one JSON object that repeats no name and holds no broken escape")
	}
	return doc, nil
}

// text returns a member that is a string, or "".
func (d document) text(name string) string {
	text, _ := jsonx.String(d[name])
	return text
}

func (d document) isDaryls() bool { return d[schemaMember] == nil }

// covered returns the members that the hash covers.
func (d document) covered(k kind) jsontext.Value {
	rest := maps.Clone(d)
	delete(rest, k.hashMember)
	delete(rest, signatureMember)
	text, _ := json.Marshal(rest) // each member has been parsed
	return text
}

func (d document) hash(k kind) objects.ID {
	canonical, err := jcs.Transform(d.covered(k))
	if err != nil {
		return objects.ID{} // a number past any double, which no field of a document holds
	}
	return objects.Sum(append([]byte(k.schema()+"\n"), canonical...))
}

// open checks a document of dsm's and, if it holds, fills in fields.
func (d document) open(k kind, fields any) (*Result, error) {
	if schema := d.text(schemaMember); schema != k.schema() {
		if strings.HasPrefix(schema, "dsm."+k.name+".") {
			return nil, fault.Unsupported("this version of dsm cannot read %.40q", schema)
		}
		return nil, fault.Invalid("not %s: its schema_version is %.40s", k.withArticle(), d[schemaMember])
	}
	r := d.judge(k, signedMessage(k, d.text(k.hashMember)), d.hash(k).String())
	if r.Format, r.Origin = ownFormat, d.text("origin"); r.SignatureVerified == nil {
		r.fail(SignatureInvalid, "the signature is missing")
	}
	if r.Status == k.sound && json.Unmarshal(d.covered(k), fields, json.RejectUnknownMembers(true)) != nil {
		r.fail(k.altered, "the signed fields are not those of %s", k.withArticle())
	}
	return r, nil
}

// judge compares the stated hash with the right one, and checks any signature.
func (d document) judge(k kind, message []byte, hash string) *Result {
	r := &Result{Kind: k.name, Status: k.sound, Hash: d.text(k.hashMember), Time: d.text("timestamp"), Trust: TrustUnsigned}
	if d.has(signatureMember) || d.has("public_key") {
		r.Key, _ = keys.ParsePublic(d.text("public_key"))
		signature, _ := hex.DecodeString(d.text(signatureMember))
		r.Trust = TrustDocument
		r.SignatureVerified = new(hex.EncodeToString(signature) == d.text(signatureMember) && r.Key.Verify(message, signature))
		if !*r.SignatureVerified {
			r.fail(SignatureInvalid, "the signature is not one of %s by public_key", k.hashMember)
		}
	}
	if r.Hash != hash {
		r.fail(k.altered, "the fields do not give %s: one of them was changed", k.hashMember)
		// Daryl lets a bad signature name the status of a receipt, and a bad hash that of the rest.
		if k != receiptKind {
			r.Status = k.altered
		}
	}
	return r
}

func (d document) has(name string) bool {
	return d[name] != nil && !bytes.Equal(d[name], []byte("null"))
}

func needText(what, text string) error {
	if text == "" {
		return fault.Invalid("%s is empty", what)
	}
	return objects.CheckLabel(what, text)
}
