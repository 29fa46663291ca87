// Package keys holds Ed25519 keys and the one rule by which dsm accepts a
// signature.
//
// The rule is RFC 8032's cofactored equation, with a canonical S, canonical
// points and a key that is not of small order. It is the same for one signature
// and for a batch, so no signature passes on one path and fails on the other.
package keys

import (
	"crypto/rand"
	"encoding/asn1"
	"encoding/hex"
	"encoding/pem"
	"fmt"

	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
)

// SignatureSize is the length of a signature in bytes.
const SignatureSize = ed25519.SignatureSize

var rule = &ed25519.Options{Verify: ed25519.VerifyOptionsDefault}

// Public is a public key. Its text form is 64 hex digits.
type Public [ed25519.PublicKeySize]byte

// ParsePublic reads 64 hex digits.
func ParsePublic(s string) (Public, error) {
	var p Public
	if len(s) == hex.EncodedLen(len(p)) {
		if _, err := hex.Decode(p[:], []byte(s)); err == nil {
			return p, nil
		}
	}
	return Public{}, fault.Invalid("%.80q is not a public key: want 64 hex digits", s)
}

// String returns 64 lower-case hex digits.
func (p Public) String() string { return hex.EncodeToString(p[:]) }

// IsZero reports whether p is no key.
func (p Public) IsZero() bool { return p == Public{} }

// MarshalText returns the same text as String.
func (p Public) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, p[:]), nil }

// UnmarshalText reads what [ParsePublic] reads.
func (p *Public) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePublic(string(text))
	return err
}

// Verify reports whether signature is p's over message.
func (p Public) Verify(message, signature []byte) bool {
	return ed25519.VerifyWithOptions(p[:], message, signature, rule)
}

// Private is a signing key. Printing it shows the public half only.
type Private struct{ key ed25519.PrivateKey }

// Generate makes a new key.
func Generate() *Private {
	var seed [ed25519.SeedSize]byte
	_, _ = rand.Read(seed[:]) // never fails
	return FromSeed(seed)
}

// FromSeed returns the key with an RFC 8032 seed.
func FromSeed(seed [32]byte) *Private { return &Private{ed25519.NewKeyFromSeed(seed[:])} }

// Public returns the public half.
func (k *Private) Public() Public { return Public(k.key[ed25519.SeedSize:]) }

// Format keeps the secret out of logs, whatever the verb, for a copy as well.
func (k Private) Format(f fmt.State, _ rune) { fmt.Fprint(f, "private key of ", k.Public()) }

// Sign returns the signature over message.
func (k *Private) Sign(message []byte) []byte { return ed25519.Sign(k.key, message) }

// pkcs8 is RFC 8410's private key. crypto/x509 would parse it too, but derives
// the key with the standard library, whose tables take milliseconds to build.
type pkcs8 struct {
	Version   int
	Algorithm struct{ ID asn1.ObjectIdentifier }
	Key       []byte
}

const pemLabel = "PRIVATE KEY"

var ed25519OID = asn1.ObjectIdentifier{1, 3, 101, 112}

// ParsePEM reads an unencrypted Ed25519 key in PKCS#8 PEM form.
func ParsePEM(text []byte) (*Private, error) {
	var outer pkcs8
	var seed []byte
	if block, _ := pem.Decode(input.TrimMark(text)); block != nil && block.Type == pemLabel {
		if _, err := asn1.Unmarshal(block.Bytes, &outer); err == nil && outer.Algorithm.ID.Equal(ed25519OID) {
			if _, err := asn1.Unmarshal(outer.Key, &seed); err == nil && len(seed) == ed25519.SeedSize {
				return FromSeed([32]byte(seed)), nil
			}
		}
	}
	return nil, fault.Invalid("not an unencrypted Ed25519 private key in PKCS#8 PEM form")
}

// PEM returns the key in the form that [ParsePEM] and OpenSSL read.
func (k *Private) PEM() []byte {
	var outer pkcs8
	outer.Algorithm.ID = ed25519OID
	outer.Key, _ = asn1.Marshal(k.key.Seed()) // these shapes always encode
	der, _ := asn1.Marshal(outer)
	return pem.EncodeToMemory(&pem.Block{Type: pemLabel, Bytes: der})
}
