package repo

import (
	"io"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

// Event is something to record.
type Event struct {
	// Type, SessionID and Source are labels of at most 256 bytes. They can never
	// be erased, so keep personal data out of them. One that has a secret's shape
	// is refused. Type is "event" if empty.
	Type, SessionID, Source string
	// Links are the entries that this one answers.
	Links []objects.ID
	// Content is anything that encoding/json can marshal. A json.RawMessage keeps
	// its bytes, less the white space between tokens.
	Content any
	// Metadata is nil, or marshals to a JSON object.
	Metadata any
	// Blobs come from [Repo.Attach].
	Blobs []objects.Blob
}

// Redaction changes how the packages session and memory remove secrets. With the
// zero value they go by the built-in rules and by the process's environment.
type Redaction struct {
	// Off stores secrets as they are.
	Off bool
	// Keys are further names whose values are secret.
	Keys []string
	// Patterns are regular expressions. One with groups hides only those.
	Patterns []string
	// Files are globs. What an action reads from or writes to a file that matches is secret.
	Files []string
}

// Append records an event, creating the shard if need be, and returns its ID
// once it is durable. Goroutines that append at the same time share an fsync.
// It stores exactly what it is given, secrets too.
func (r *Repo) Append(shard string, event Event) (objects.ID, error) {
	ids, err := r.AppendAll(shard, []Event{event})
	if err != nil {
		return objects.ID{}, err
	}
	return ids[0], nil
}

// AppendAll records events in order, with one fsync. After an error or a crash,
// some leading part of them may still have been stored.
func (r *Repo) AppendAll(shard string, events []Event) ([]objects.ID, error) {
	converted := make([]store.Event, len(events))
	for i, e := range events {
		body, err := store.Marshal(e.Content, e.Metadata)
		if err == nil && (i == 0 || e.Type != events[i-1].Type || e.SessionID != events[i-1].SessionID || e.Source != events[i-1].Source) {
			err = redact.CheckLabels(e.Type, e.SessionID, e.Source)
		}
		if err != nil {
			return nil, err
		}
		body.Blobs = e.Blobs
		converted[i] = store.Event{Type: e.Type, SessionID: e.SessionID, Source: e.Source, Links: e.Links, Body: body}
	}
	return r.engine().Append(shard, converted...)
}

// Attach stores a file of any size, for an event to list in its Blobs.
func (r *Repo) Attach(name string, file io.Reader) (objects.Blob, error) {
	return r.engine().PutBlob(name, file)
}

// OpenBlob streams an attached file, after checking it against its ID.
func (r *Repo) OpenBlob(id objects.ID) (io.ReadCloser, error) {
	blob, _, err := r.engine().Reader().OpenBlob(id)
	return blob, err
}
