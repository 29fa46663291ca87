package record

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"sync"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// maxStreamText is the size past which a stream is attached.
const maxStreamText = 1 << 20

// Stream takes a program's output, of any length, in bounded memory. It is safe
// for concurrent use, and a write never fails.
type Stream struct {
	mu       sync.Mutex
	recorder *Recorder
	name     string
	redacted *redact.Writer
	ended    bool

	// held is the output until it is too long, and then pipe leads to staged.
	held    []byte
	pipe    *io.PipeWriter
	encoded chan error
	blob    objects.Blob
	staged  staging
}

// NewStream returns a stream that becomes the member of the call's result with
// that name. Close it once the call has ended.
func (c *Call) NewStream(name string) *Stream {
	s := &Stream{recorder: c.recorder, name: name}
	s.redacted = c.secrets.NewWriter((*streamSink)(s))
	return s
}

func (s *Stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		_, _ = s.redacted.Write(data) // End reports a failure of the staging
	}
	return len(data), nil
}

// streamSink is the side of a stream that takes the redacted output.
type streamSink Stream

func (s *streamSink) Write(data []byte) (int, error) {
	if s.pipe != nil {
		return s.pipe.Write(data)
	}
	if s.held = append(s.held, data...); len(s.held) > maxStreamText {
		s.stage()
	}
	return len(data), nil
}

func (s *streamSink) stage() {
	rest, pipe := io.Pipe()
	all := io.MultiReader(bytes.NewReader(s.held), rest)
	s.held, s.pipe, s.encoded = nil, pipe, make(chan error, 1)
	s.staged.places = s.recorder.stagingPlaces()
	go func() {
		var err error
		s.blob, err = objects.EncodeBlob(&s.staged, all)
		rest.CloseWithError(err)
		s.encoded <- err
	}()
}

// End puts the output in a result whose value is an object: as a string if it
// is short text, and otherwise as an attachment.
func (s *Stream) End(r *Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	_ = s.redacted.Flush()
	r.redacted += s.redacted.Count
	if s.pipe == nil && utf8.Valid(s.held) {
		r.streams = r.streams.With(s.name, jsonx.Quote(nil, s.held))
		return
	}
	how := "attachment"
	if s.pipe == nil {
		r.attachments = append(r.attachments, plan.NewAttachment(s.name, s.held))
	} else if disk.Close(s.pipe); s.lost(<-s.encoded) {
		how = "lost"
	} else {
		s.blob.Name = s.name
		r.attachments = append(r.attachments, &plan.Attachment{Blob: s.blob, Parts: s.staged.parts()})
	}
	r.streams, r.stored = r.streams.With(s.name, []byte("null")), r.stored.WithText(s.name, how)
}

func (s *Stream) lost(err error) bool {
	if err != nil {
		s.recorder.options.Warn(notRecorded(s.name, err))
	}
	return err != nil
}

// Close gives back the room that a long output took while it waited.
func (s *Stream) Close() { s.staged.discard() }

// staging keeps output in files that have no name, until it is known whether the
// repository or the spool takes it. When one place is full it goes on in the next.
type staging struct {
	places []string
	files  []*os.File
	sizes  []int64
}

func (s *staging) Write(data []byte) (written int, err error) {
	for {
		if last := len(s.files) - 1; last >= 0 && err == nil {
			var n int
			n, err = s.files[last].Write(data[written:])
			if s.sizes[last], written = s.sizes[last]+int64(n), written+n; err == nil {
				return written, nil
			}
		}
		if len(s.places) == 0 {
			return written, err
		}
		var file *os.File
		if file, err = os.OpenFile(filepath.Join(s.places[0], rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			_ = os.Remove(file.Name()) // Windows allows that only once it is closed
			s.files, s.sizes = append(s.files, file), append(s.sizes, 0)
		}
		s.places = s.places[1:]
	}
}

func (s *staging) parts() (parts []*io.SectionReader) {
	for i, file := range s.files {
		parts = append(parts, io.NewSectionReader(file, 0, s.sizes[i]))
	}
	return parts
}

func (s *staging) discard() {
	for _, file := range s.files {
		disk.Close(file)
		_ = os.Remove(file.Name())
	}
	s.files = nil
}
