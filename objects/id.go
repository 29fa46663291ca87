package objects

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
)

const (
	idPrefix = "v1:"
	idLen    = len(idPrefix) + 2*sha256.Size
)

// ID names an object: the SHA-256 of its plain bytes. The zero ID names none.
type ID [sha256.Size]byte

// Sum returns the ID of an object's bytes.
func Sum(object []byte) ID { return sha256.Sum256(object) }

// ParseID reads 64 hex digits, with or without "v1:" before them.
func ParseID(s string) (ID, error) {
	var id ID
	if digits := strings.TrimPrefix(s, idPrefix); len(digits) == hex.EncodedLen(len(id)) {
		if _, err := hex.Decode(id[:], []byte(digits)); err == nil {
			return id, nil
		}
	}
	return ID{}, fault.Invalid("%.80q is not an ID: want v1: and 64 hex digits", s)
}

// IsZero reports whether id names no object.
func (id ID) IsZero() bool { return id == ID{} }

// String returns "v1:" and 64 hex digits.
func (id ID) String() string { return string(id.append(make([]byte, 0, idLen))) }

// Short returns the first 12 hex digits.
func (id ID) Short() string { return hex.EncodeToString(id[:6]) }

// MarshalText returns the same text as String.
func (id ID) MarshalText() ([]byte, error) { return id.append(nil), nil }

// UnmarshalText reads what [ParseID] reads.
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}

func (id *ID) append(dst []byte) []byte {
	return hex.AppendEncode(append(dst, idPrefix...), id[:])
}
