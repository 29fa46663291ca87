package objects

import (
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/room"
)

// Record is an entry with its body. Readers return it only after checking both
// against their IDs.
type Record struct {
	ID ID
	Entry
	Body
	// Erased means that the body was destroyed, on the record. Body is then empty.
	Erased bool
	// Withheld is set beside Erased in a bundle, where the body was not destroyed but left out.
	Withheld bool
	// Unverified, if set, says why the entry's signature or signer fails. A reader
	// returns such a record together with an error.
	Unverified string
	// RawBody is the stored body, whose SHA-256 is BodyID.
	RawBody []byte
}

// AppendJSON appends the record as `dsm log --json` prints it: the members of
// the entry, with id, content and metadata.
func (r *Record) AppendJSON(dst []byte) []byte {
	dst = r.ID.appendQuoted(append(dst, `{"id":`...))
	dst = r.appendMembers(append(dst, ','))
	dst = room.Grow(dst, len(r.RawBody)) // about what follows, so that a large body is copied once
	dst = append(append(dst, `,"content":`...), orDefault(r.Content, "null")...)
	dst = append(append(dst, `,"metadata":`...), orDefault(r.Metadata, "{}")...)
	if dst = r.appendOptional(dst); r.Withheld {
		dst = append(dst, `,"withheld":true`...)
	} else if r.Erased {
		dst = append(dst, `,"erased":true`...)
	}
	if r.Unverified != "" {
		dst = jsonx.Quote(append(dst, `,"unverified":`...), r.Unverified)
	}
	return append(dst, '}')
}

// MarshalJSON returns what AppendJSON appends.
func (r Record) MarshalJSON() ([]byte, error) { return r.AppendJSON(nil), nil }
