package daryl

import (
	"bytes"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// ReadLine returns a record as Daryl's read command prints an entry. One that
// came from Daryl is given as it was there, so a script sees no change on import.
func ReadLine(r *objects.Record) []byte {
	var p parser
	if r.Original == "" || p.parse([]byte(r.Original)) != nil {
		return markedObject(r, nativeMembers(r))
	}
	p.fields[fieldTimestamp] = jsonx.Quote(nil, p.time.appendISO(nil))
	var members []pair
	for _, field := range []int{fieldID, fieldTimestamp, fieldSessionID, fieldSource, fieldContent, fieldShard, fieldMetadata} {
		value, _ := canon.Spaced.Append(nil, p.fields[field]) // it has been through the same parser
		members = append(members, pair{fieldNames[field], value})
	}
	return markedObject(r, members)
}

func markedObject(r *objects.Record, members []pair) []byte {
	if r.Unverified != "" {
		members = append(members, pair{"unverified", jsonx.Quote(nil, r.Unverified)})
	}
	return spacedObject(members)
}

// nativeMembers gives content as a string, as Daryl's append stores it.
func nativeMembers(r *objects.Record) []pair {
	content := []byte(r.Content)
	if r.Erased {
		content = null
	} else if !bytes.HasPrefix(content, []byte(`"`)) {
		content = jsonx.Quote(nil, content)
	}
	text := func(name, value string) pair { return pair{name, jsonx.Quote(nil, value)} }
	members := []pair{
		text("id", r.ID.String()), text("timestamp", string(timestamp{wall: r.Time.UTC(), aware: true}.appendISO(nil))),
		text("session_id", r.SessionID), text("source", r.Source), {"content", content},
		text("shard", r.Shard), {"metadata", orElse(r.Metadata, []byte("{}"))}, text("type", r.Type),
	}
	if r.Encoding != "" {
		members = append(members, text("encoding", r.Encoding))
	}
	if r.Withheld {
		members = append(members, pair{"withheld", []byte("true")})
	} else if r.Erased {
		members = append(members, pair{"erased", []byte("true")})
	}
	return members
}

func spacedObject(members []pair) []byte { return join(members, ": ", ", ") }
