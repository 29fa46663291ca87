package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/room"
)

// Lines reads JSON Lines as people save them. It splits on LF, drops a leading
// UTF-8 byte order mark, white space around a line and blank lines, and needs no newline at the end.
type Lines struct {
	in       *bufio.Reader
	limit    int
	number   int
	skipping bool
}

// NewLines returns a reader that refuses lines over limit bytes.
func NewLines(r io.Reader, limit int) *Lines {
	return &Lines{in: bufio.NewReaderSize(r, 256<<10), limit: limit}
}

// Number returns the physical number, from 1, of the line last returned or refused.
func (r *Lines) Number() int { return r.number }

// Ready reports whether Next has a line to return without reading.
func (r *Lines) Ready() bool {
	buffered, _ := r.in.Peek(r.in.Buffered())
	return !r.skipping && bytes.IndexByte(bytes.TrimLeft(buffered, " \t\r\n"), '\n') >= 0
}

// Next returns the next line that is not blank, valid until the following call,
// or io.EOF. After a line past the limit, reading can go on with the next one.
func (r *Lines) Next() ([]byte, error) {
	for {
		line, err := r.physical()
		if err != nil {
			return nil, err
		}
		if line = bytes.Trim(line, " \t\r\n"); len(line) > 0 {
			return line, nil
		}
	}
}

func (r *Lines) physical() ([]byte, error) {
	for r.skipping {
		_, err := r.in.ReadSlice('\n')
		if r.skipping = errors.Is(err, bufio.ErrBufferFull); !r.skipping && err != nil {
			return nil, err
		}
	}
	r.number++
	line, err := r.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		pieces, size := [][]byte{bytes.Clone(line)}, len(line)
		for errors.Is(err, bufio.ErrBufferFull) && size <= r.limit+len(Mark+"\r") {
			line, err = r.in.ReadSlice('\n')
			pieces, size = append(pieces, bytes.Clone(line)), size+len(line)
		}
		// Growing one buffer would leave several times its size behind.
		line = room.Make(size)
		for _, piece := range pieces {
			line = append(line, piece...)
		}
		r.skipping = errors.Is(err, bufio.ErrBufferFull)
	}
	if r.number == 1 {
		line = TrimMark(line)
	}
	switch {
	case r.skipping || len(bytes.TrimRight(line, "\r\n")) > r.limit:
		return nil, fault.Invalid("line %d is longer than the limit of %s", r.number, size(r.limit))
	case errors.Is(err, io.EOF) && len(line) > 0:
		return line, nil
	case err != nil:
		return nil, err
	}
	return line, nil
}

func size(n int) string {
	if n%(1<<20) == 0 {
		return fmt.Sprintf("%d MiB", n>>20)
	}
	return fmt.Sprintf("%d bytes", n)
}
