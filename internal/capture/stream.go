package capture

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/jsonx"
	"github.com/dsmlog/dsm/internal/redact"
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

	// held is the output until it is too long, and then pipe leads to a blob.
	held   []byte
	pipe   *io.PipeWriter
	stored chan error
	blob   objects.Blob
}

// NewStream returns a stream that becomes the member of a result with that name.
func (r *Recorder) NewStream(name string) *Stream {
	s := &Stream{recorder: r, name: name}
	s.redacted = r.options.Redactor.NewWriter((*streamSink)(s))
	return s
}

func (s *Stream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		_, _ = s.redacted.Write(data) // End reports a failure of the blob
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
		s.attach()
	}
	return len(data), nil
}

func (s *streamSink) attach() {
	rest, pipe := io.Pipe()
	all := io.MultiReader(bytes.NewReader(s.held), rest)
	s.held, s.pipe, s.stored = nil, pipe, make(chan error, 1)
	go func() {
		s.stored <- s.recorder.write(s.name, func(c Composer) (err error) {
			s.blob, err = c.Store.PutBlob(s.name, all)
			return err
		})
		rest.CloseWithError(errors.New("the attachment is closed"))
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
	if s.pipe == nil {
		(*streamSink)(s).attach()
	}
	_ = s.pipe.Close()
	how := "lost"
	if <-s.stored == nil {
		how, r.blobs = "attachment", append(r.blobs, s.blob)
	}
	r.streams, r.stored = r.streams.With(s.name, []byte("null")), r.stored.WithText(s.name, how)
}
