package gef

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	maxLine = objects.MaxBody
	// chunkSize holds about a thousand records, enough for an efficient batch.
	chunkSize = 512 << 10
	// maxChunkLines bounds the records in a chunk of very short lines.
	maxChunkLines = 2048

	whiteSpace = " \t\r\n"
)

// chunk is a run of whole lines: the unit that one core parses and checks.
type chunk struct {
	text      []byte
	firstLine int64
	records   []record
	// tail is the white space after the last record.
	tail []byte

	parser *parser
	batch  keys.Batch
}

// scan runs prepare on a ledger's chunks on all cores, and then visit on each in
// order. A chunk is reused once visit returns.
func scan(ctx context.Context, in io.Reader, prepare func(*chunk), visit func(*chunk) error) error {
	source := &splitter{in: in, line: 1}
	work := func(c *chunk) *chunk {
		c.split()
		prepare(c)
		return c
	}
	for c := range parallel.Map(source.chunks, func(c *chunk) int { return len(c.text) }, work) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := visit(c); err != nil {
			return err
		}
		source.spare.Put(c)
	}
	return source.err
}

// splitter cuts a ledger into chunks. Unlike input.Lines it keeps every byte,
// which an import needs.
type splitter struct {
	in io.Reader
	// rest has been read and not yet handed out. It starts at line.
	rest  []byte
	line  int64
	ended bool
	err   error
	spare sync.Pool
}

// chunks ends early if it sets s.err.
func (s *splitter) chunks(yield func(*chunk) bool) {
	var buffer []byte
	for !s.ended {
		if buffer, s.err = s.fill(append(buffer[:0], s.rest...)); s.err != nil {
			return
		}
		s.rest = buffer
		for c := s.cut(); c != nil; c = s.cut() {
			if !yield(c) {
				return
			}
		}
	}
}

// fill reads on from an unfinished line until that line ends.
func (s *splitter) fill(buffer []byte) ([]byte, error) {
	for {
		start := len(buffer)
		buffer = slices.Grow(buffer, chunkSize)
		n, err := io.ReadFull(s.in, buffer[start:start+chunkSize])
		buffer = buffer[:start+n]
		if s.ended = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF); err != nil && !s.ended {
			return nil, err
		}
		first, _, whole := bytes.Cut(buffer[start:], []byte("\n"))
		if start+len(first) > maxLine {
			return nil, fault.Invalid("line %d is longer than the limit of %d MiB", s.line, maxLine>>20)
		}
		if whole || s.ended {
			return buffer, nil
		}
	}
}

// cut moves whole lines from s.rest to a chunk, or returns nil if it has none.
func (s *splitter) cut() *chunk {
	size, lines := 0, int64(0)
	for ; lines < maxChunkLines; lines++ {
		end := bytes.IndexByte(s.rest[size:], '\n')
		if end < 0 {
			if s.ended {
				size = len(s.rest)
			}
			break
		}
		size += end + 1
	}
	if size == 0 {
		return nil
	}
	c, reused := s.spare.Get().(*chunk)
	if !reused {
		c = &chunk{parser: newParser()}
	}
	c.text, c.firstLine, c.records = append(c.text[:0], s.rest[:size]...), s.line, c.records[:0]
	s.rest, s.line = s.rest[size:], s.line+lines
	return c
}

// split finds the lines that are not blank.
func (c *chunk) split() {
	number, offset, gapStart := c.firstLine, 0, 0
	for line := range bytes.Lines(c.text) {
		offset += len(line)
		if number == 1 {
			line = input.TrimMark(line)
		}
		if line = bytes.TrimLeft(line, whiteSpace); len(line) > 0 {
			start, text := offset-len(line), bytes.TrimRight(line, whiteSpace)
			c.records = append(c.records, record{line: number, text: text, gap: c.text[gapStart:start]})
			gapStart = start + len(text)
		}
		number++
	}
	c.tail = c.text[gapStart:]
}

// parse reads the records of a chunk whose signatures are known to hold.
func (c *chunk) parse() {
	for i := range c.records {
		c.parser.out = c.parser.out[:0]
		c.parser.parse(&c.records[i])
	}
}

// check reads the records and checks their signatures.
func (c *chunk) check() {
	p, batch := c.parser, &c.batch
	p.out = slices.Grow(p.out[:0], len(c.text))
	for i := range c.records {
		r := &c.records[i]
		if signed := p.parse(r); r.flaw == nil {
			batch.Add(r.signer, signed, r.signature[:])
		}
	}
	valid := batch.Verify()
	for i := range c.records {
		if r := &c.records[i]; r.flaw == nil {
			r.authentic, valid = valid[0], valid[1:]
		}
	}
}
