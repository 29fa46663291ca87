package plan

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

// Entry is an event without its secrets, whose attachments may not be stored yet.
type Entry struct {
	store.Event
	// Attachments run beside the event's blobs.
	Attachments []*Attachment
	// Redacted counts the secrets that were taken out.
	Redacted int
	// MarkedLate spares a search of the metadata under the lock.
	MarkedLate bool

	// Compose, if set, has yet to make the entry from so many bytes.
	Compose  func() *Entry
	Captured int
	// Addressed says that a label of that entry will hold an e-mail address.
	Addressed bool
}

// Composed returns the entry itself, once it is composed.
func (e *Entry) Composed() *Entry {
	if e.Compose != nil {
		*e = *e.Compose()
	}
	return e
}

// ComposeAll composes entries on all cores. One may be named twice.
func ComposeAll(entries []*Entry) {
	const share = 32
	var distinct []*Entry
	seen := map[*Entry]bool{}
	for _, e := range entries {
		if !seen[e] {
			distinct, seen[e] = append(distinct, e), true
		}
	}
	compose := func(some []*Entry) (done struct{}) {
		for _, e := range some {
			e.Composed()
		}
		return done
	}
	for range parallel.Map(slices.Chunk(distinct, share), func([]*Entry) int { return 0 }, compose) {
	}
}

// Noting adds text to the metadata, unless it is empty.
func (e *Entry) Noting(name, text string) *Entry {
	e.Metadata = []byte(jsonx.Object(e.Metadata).WithText(name, text))
	return e
}

// Attach adds blobs, which are stored before the entry is committed.
func (e *Entry) Attach(attachments ...*Attachment) {
	for _, a := range attachments {
		e.Attachments, e.Blobs = append(e.Attachments, a), append(e.Blobs, a.Blob)
	}
}

// StoreAttachments stores those that are not stored yet.
func (e *Entry) StoreAttachments(s *store.Store) error {
	for _, a := range e.Attachments {
		if !a.stored {
			if err := s.PutEncodedBlob(a.ID, a.Reader()); err != nil {
				return err
			}
			a.stored = true
		}
	}
	return nil
}

// Attachment is a blob in its stored form, on its way to the repository.
type Attachment struct {
	objects.Blob
	Parts  []*io.SectionReader
	stored bool
}

// NewAttachment encodes data in memory.
func NewAttachment(name string, data []byte) *Attachment {
	var encoded bytes.Buffer
	blob, _ := objects.EncodeBlob(&encoded, bytes.NewReader(data)) // neither end can fail
	blob.Name = name
	return &Attachment{Blob: blob, Parts: []*io.SectionReader{Section(encoded.Bytes())}}
}

// Reader reads the stored form from its start.
func (a *Attachment) Reader() io.Reader {
	readers := make([]io.Reader, len(a.Parts))
	for i, part := range a.Parts {
		readers[i] = io.NewSectionReader(part, 0, part.Size())
	}
	return io.MultiReader(readers...)
}

// Digest tells entries apart by what they say, whoever reported it and however.
type Digest [8]byte

func digestOf(kind, session string, body *objects.Body) Digest {
	content, err := jsonx.Compact(nil, body.Content)
	if err != nil { // none at all
		content = []byte("null")
	}
	sum := sha256.New()
	_, _ = fmt.Fprintf(sum, "%q %q %s", unkeyed(kind), unkeyed(session), content) // never fails
	for _, blob := range body.Blobs {
		_, _ = sum.Write(blob.ID[:])
	}
	return Digest(sum.Sum(nil))
}

// Digest composes the entry if that is still to be done.
func (e *Entry) Digest() Digest { return digestOf(e.Composed().Type, e.SessionID, &e.Body) }

func recordDigest(r *objects.Record) Digest { return digestOf(r.Type, r.SessionID, &r.Body) }

// Section returns data as a part of an attachment or a payload.
func Section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}
