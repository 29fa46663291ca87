package store

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Event is something to record.
type Event struct {
	// Type is "event" if empty.
	Type, SessionID, Source string
	Links                   []objects.ID
	// LinksBack lets an event link to one in the same Append or Transact, whose ID
	// is not known yet. Each value that is not 0 replaces the link of the same
	// index with the event so many places before.
	LinksBack []int
	// Time is the time of the commit if zero.
	Time time.Time
	// As, if set, is the agent whose writer key signs it in place of the handle's.
	As string
	objects.Body
}

// Text returns the body for text of unknown form: JSON stays JSON, other UTF-8
// becomes a string, and anything else is kept as [Bytes]. JSON that nests too
// deeply stays JSON, for an append to refuse.
func Text(text []byte) objects.Body {
	value := input.TrimMark(text)
	switch compact, err := jsonx.Compact(nil, value); {
	case err == nil:
		return objects.Body{Content: compact}
	case errors.Is(err, jsonx.ErrTooDeep):
		return objects.Body{Content: value}
	case utf8.Valid(text):
		return objects.Body{Content: jsonx.Quote(room.Make(len(text)+len(text)/4+2), text)}
	}
	return Bytes(text)
}

// Bytes returns the body that keeps data exactly, in base64.
func Bytes(data []byte) objects.Body {
	content := append(room.Make(base64.StdEncoding.EncodedLen(len(data))+2), '"')
	content = append(base64.StdEncoding.AppendEncode(content, data), '"')
	return objects.Body{Content: content, Encoding: objects.Base64}
}

// Marshal returns the body for Go values. Nil metadata is an empty object.
func Marshal(content, metadata any) (body objects.Body, err error) {
	if body.Content, err = jsonx.Marshal(content); err != nil {
		return body, fault.Invalid("content: %w", err)
	}
	if metadata != nil {
		if body.Metadata, err = jsonx.Marshal(metadata); err != nil {
			return body, fault.Invalid("metadata: %w", err)
		}
	}
	if string(body.Metadata) == "null" { // a nil map
		body.Metadata = nil
	}
	return body, nil
}

// draft is an event with all the work done that needs no lock. It shares
// only its metadata with the caller's event.
type draft struct {
	entry objects.Entry
	body  []byte
	blobs []objects.Blob
	back  []int
	// key is that of the agent as, once the draft is admitted.
	as       string
	key      *keys.Private
	metadata []byte
}

// entryBytes is about what a signed entry takes, for sizing blocks and buffers.
const entryBytes = 352

func (d *draft) size() int {
	return entryBytes + len(d.body) + len(d.entry.SessionID) + len(d.entry.Source) + 72*len(d.entry.Links)
}

func sizeOf(drafts []draft) (total int) {
	for i := range drafts {
		total += drafts[i].size()
	}
	return total
}

// arena lets many small bodies share an allocation.
type arena struct {
	free  []byte
	chunk int
}

const maxChunk = 128 << 10

// prepare drafts an event that has so many others before it in its commit.
func (a *arena) prepare(e *Event, before int) (d draft, err error) {
	d.back, d.as, d.metadata = slices.Clone(e.LinksBack), e.As, e.Metadata
	if len(d.back) > len(e.Links) || slices.ContainsFunc(d.back, func(n int) bool { return n < 0 || n > before }) {
		return d, fault.Invalid("a link points outside its commit")
	}
	d.entry = objects.Entry{Type: cmp.Or(e.Type, "event"), SessionID: e.SessionID, Source: e.Source, Links: slices.Clone(e.Links), Time: e.Time}
	if err := d.entry.Check(); err != nil {
		return d, err
	}
	if need := len(e.Content) + len(e.Metadata) + len(e.Original) + 96 + 400*len(e.Blobs); cap(a.free) < need && need <= objects.MaxBody+maxChunk {
		a.free = room.Make(max(need, a.chunk))
		a.chunk = min(2*cap(a.free), maxChunk)
	}
	if d.body, err = e.AppendSalted(a.free); err != nil {
		return d, err
	}
	if a.free = d.body[len(d.body):]; cap(d.body) > maxChunk {
		a.free = nil // or the arena would keep a large body alive
	}
	d.entry.BodyID, d.blobs = objects.Sum(d.body), slices.Clone(e.Blobs)
	return d, nil
}

func prepareAll(events []Event) (drafts []draft, err error) {
	var a arena
	drafts = make([]draft, len(events))
	for i := range events {
		if drafts[i], err = a.prepare(&events[i], i); err != nil {
			if len(events) > 1 {
				err = fmt.Errorf("event %d: %w", i+1, err)
			}
			return nil, err
		}
	}
	return drafts, nil
}
