package hook

import (
	"bufio"
	"bytes"
	"io"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/input"
)

const (
	// Patience is how long input that is not yet a whole object may stand still.
	Patience = 3 * time.Second
)

// Read returns an agent's payload. An agent may leave its end open, so it stops at
// the end of one JSON object, or else at the end of the input or of its patience.
func Read(in io.Reader, patience time.Duration) []byte {
	var all bytes.Buffer
	source := bufio.NewReader(io.TeeReader(untilIdle(in, patience), &all))
	if mark, _ := source.Peek(len(input.Mark)); string(mark) == input.Mark {
		_, _ = source.Discard(len(mark)) // it is buffered
	}
	decoder := jsontext.NewDecoder(source, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if decoder.PeekKind() != '{' || decoder.SkipValue() != nil || !bytes.HasSuffix(bytes.TrimSpace(all.Bytes()), []byte("}")) {
		_, _ = io.Copy(io.Discard, source) // what came before an error is still kept
	}
	return all.Bytes()
}

// untilIdle ends a reader that has had nothing to give for a while.
func untilIdle(in io.Reader, patience time.Duration) io.Reader {
	out, pipe := io.Pipe()
	go func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			idle := time.AfterFunc(patience, func() { _ = pipe.Close() })
			var n int
			n, err = in.Read(buffer)
			if idle.Stop(); n > 0 {
				_, _ = pipe.Write(buffer[:n]) // fails once the patience has run out
			}
		}
		_ = pipe.Close()
	}()
	return out
}
