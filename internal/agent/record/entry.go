package record

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
)

// entry is an event without its secrets, whose attachments may not be stored yet.
type entry struct {
	store.Event
	// attachments run beside the event's blobs.
	attachments []*attachment
	// redacted counts the secrets that were taken out.
	redacted int
	// markedLate spares a search of the metadata under the lock.
	markedLate bool

	// compose, if set, has yet to make the entry from so many bytes.
	compose  func() *entry
	captured int
	// addressed says that a label of that entry will hold an e-mail address.
	addressed bool
}

// entryCost is the work of composing even a small entry, in bytes redacted.
const entryCost = 8 << 10

// ifDue returns an entry that is composed only if it turns out to be needed.
func ifDue(labels Labels, captured int, compose func() *entry) *entry {
	return &entry{compose: compose, captured: captured + entryCost,
		addressed: view.HoldsAddress(labels.SessionID) || view.HoldsAddress(labels.Source)}
}

// composed returns the entry itself, once it is composed.
func (e *entry) composed() *entry {
	if e.compose != nil {
		*e = *e.compose()
	}
	return e
}

// composeAll composes entries on all cores. One may be named twice.
func composeAll(entries []*entry) {
	const share = 32
	var distinct []*entry
	seen := map[*entry]bool{}
	for _, e := range entries {
		if !seen[e] {
			distinct, seen[e] = append(distinct, e), true
		}
	}
	compose := func(some []*entry) (done struct{}) {
		for _, e := range some {
			e.composed()
		}
		return done
	}
	for range parallel.Map(slices.Chunk(distinct, share), func([]*entry) int { return 0 }, compose) {
	}
}

// noting adds text to the metadata, unless it is empty.
func (e *entry) noting(name, text string) *entry {
	e.Metadata = []byte(jsonx.Object(e.Metadata).WithText(name, text))
	return e
}

func (e *entry) attach(attachments ...*attachment) {
	for _, a := range attachments {
		e.attachments, e.Blobs = append(e.attachments, a), append(e.Blobs, a.Blob)
	}
}

func (e *entry) storeAttachments(s *store.Store) error {
	for _, a := range e.attachments {
		if !a.stored {
			if err := s.PutEncodedBlob(a.ID, a.reader()); err != nil {
				return err
			}
			a.stored = true
		}
	}
	return nil
}

// attachment is a blob in its stored form, on its way to the repository.
type attachment struct {
	objects.Blob
	parts  []*io.SectionReader
	stored bool
}

func newAttachment(name string, data []byte) *attachment {
	var encoded bytes.Buffer
	blob, _ := objects.EncodeBlob(&encoded, bytes.NewReader(data)) // neither end can fail
	blob.Name = name
	return &attachment{Blob: blob, parts: []*io.SectionReader{section(encoded.Bytes())}}
}

func (a *attachment) reader() io.Reader {
	readers := make([]io.Reader, len(a.parts))
	for i, part := range a.parts {
		readers[i] = io.NewSectionReader(part, 0, part.Size())
	}
	return io.MultiReader(readers...)
}

// digest tells entries apart by what they say, whoever reported it and however.
type digest [8]byte

func digestOf(kind, session string, body *objects.Body) digest {
	content, err := jsonx.Compact(nil, body.Content)
	if err != nil { // none at all
		content = []byte("null")
	}
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %s", unkeyed(kind), unkeyed(session), content) // never fails
	for _, blob := range body.Blobs {
		_, _ = sum.Write(blob.ID[:])
	}
	return digest(sum.Sum(nil))
}

func (e *entry) digest() digest { return digestOf(e.composed().Type, e.SessionID, &e.Body) }

func recordDigest(r *objects.Record) digest { return digestOf(r.Type, r.SessionID, &r.Body) }
