package objects

import (
	"cmp"
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

const timeLayout = "2006-01-02T15:04:05.000000Z"

// Entry is one link of a chain. It can never be erased, so its labels are short
// and should hold no personal data.
type Entry struct {
	Shard string
	// Seq is the entry's place in its shard, from 0. It alone gives the order.
	Seq uint64
	// Prev is the entry before, and zero at Seq 0.
	Prev   ID
	BodyID ID
	// Key is the signer's public key in hex, and empty in an unsigned repository.
	Key string
	// Links are the entries that this one answers.
	Links     []ID
	SessionID string
	Source    string
	Type      string
	// Time is the writer's claim, kept in UTC to the microsecond.
	Time time.Time
}

// Check refuses labels, links or a time that an entry cannot hold.
func (e *Entry) Check() error {
	if len(e.Links) > maxLinks {
		return fault.Invalid("%d links are past the limit of %d", len(e.Links), maxLinks)
	}
	if year := e.Time.UTC().Year(); year < 0 || year > 9999 {
		return fault.Invalid("the year %d does not fit a timestamp", year)
	}
	return cmp.Or(CheckLabel("session id", e.SessionID), CheckLabel("source", e.Source), CheckLabel("type", e.Type))
}

// AppendJSON appends the bytes that are hashed: the entry in RFC 8785 form. The
// shape is fixed, so the members are written straight in their sorted order.
func (e *Entry) AppendJSON(dst []byte) []byte {
	return append(e.appendMembers(append(dst, '{')), '}')
}

func (e *Entry) appendMembers(dst []byte) []byte {
	dst = e.BodyID.appendQuoted(append(dst, `"body":`...))
	if e.Key != "" {
		dst = append(append(append(dst, `,"key":"`...), e.Key...), '"')
	}
	if len(e.Links) > 0 {
		dst = append(dst, `,"links":[`...)
		for i := range e.Links {
			dst = append(e.Links[i].appendQuoted(dst), ',')
		}
		dst[len(dst)-1] = ']'
	}
	if dst = append(dst, `,"prev_hash":`...); e.Prev.IsZero() {
		dst = append(dst, "null"...)
	} else {
		dst = e.Prev.appendQuoted(dst)
	}
	dst = strconv.AppendUint(append(dst, `,"seq":`...), e.Seq, 10)
	dst = jsonx.Quote(append(dst, `,"session_id":`...), e.SessionID)
	dst = jsonx.Quote(append(dst, `,"shard":`...), e.Shard)
	dst = jsonx.Quote(append(dst, `,"source":`...), e.Source)
	dst = appendTime(append(dst, `,"timestamp":"`...), e.Time)
	dst = jsonx.Quote(append(dst, `","type":`...), e.Type)
	return append(dst, `,"v":1`...)
}

func (id *ID) appendQuoted(dst []byte) []byte { return append(id.append(append(dst, '"')), '"') }

// appendTime writes timeLayout by way of RFC 3339, for which Go has a fast path.
func appendTime(dst []byte, t time.Time) []byte {
	dst = t.UTC().AppendFormat(dst, time.RFC3339)
	dst = strconv.AppendInt(dst[:len(dst)-1], int64(1e6+t.Nanosecond()/1e3), 10)
	dst[len(dst)-7] = '.'
	return append(dst, 'Z')
}
