package gef

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	maxLine = objects.MaxBody
	// chunkSize holds about a thousand records, enough for an efficient batch.
	chunkSize = 512 << 10
	// maxPending bounds the text being worked on, whatever the number of cores.
	maxPending = 16 << 20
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
	done chan struct{}
}

func (c *chunk) weight() int64 { return int64(min(len(c.text), maxPending)) }

// scan runs prepare on a ledger's chunks on all cores, and then visit on each in
// order. A chunk is reused once visit returns.
func scan(ctx context.Context, in io.Reader, prepare func(*chunk, *worker), visit func(*chunk) error) error {
	group, ctx := errgroup.WithContext(ctx)
	workers := runtime.GOMAXPROCS(0)
	work, ordered := make(chan *chunk, 2*workers), make(chan *chunk, 2*workers)
	pending := semaphore.NewWeighted(maxPending)
	source := &splitter{in: in, line: 1}
	group.Go(func() error {
		defer close(work)
		defer close(ordered)
		return source.each(func(c *chunk) error {
			if err := pending.Acquire(ctx, c.weight()); err != nil {
				return err
			}
			select {
			case ordered <- c:
				work <- c
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	for range workers {
		group.Go(func() error {
			w := &worker{parser: newParser()}
			for c := range work {
				c.split()
				prepare(c, w)
				close(c.done)
			}
			return nil
		})
	}
	group.Go(func() error {
		for c := range ordered {
			<-c.done
			if err := visit(c); err != nil {
				return err
			}
			pending.Release(c.weight())
			source.spare.Put(c)
		}
		return nil
	})
	return group.Wait()
}

// splitter cuts a ledger into chunks. Unlike input.Lines it keeps every byte,
// which an import needs.
type splitter struct {
	in io.Reader
	// rest has been read and not yet handed out. It starts at line.
	rest  []byte
	line  int64
	ended bool
	spare sync.Pool
}

func (s *splitter) each(emit func(*chunk) error) error {
	var buffer []byte
	for !s.ended {
		buffer = append(buffer[:0], s.rest...)
		var err error
		if buffer, err = s.fill(buffer); err != nil {
			return err
		}
		for s.rest = buffer; len(s.rest) > 0; {
			c := s.cut()
			if c == nil {
				break
			}
			if err := emit(c); err != nil {
				return err
			}
		}
	}
	return nil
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
		c = new(chunk)
	}
	*c = chunk{text: append(c.text[:0], s.rest[:size]...), firstLine: s.line, records: c.records[:0], done: make(chan struct{})}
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

// worker is what one core keeps between chunks.
type worker struct {
	parser *parser
	batch  keys.Batch
}

// parse reads the records of a chunk whose signatures are known to hold.
func (c *chunk) parse(w *worker) {
	for i := range c.records {
		w.parser.out = w.parser.out[:0]
		w.parser.parse(&c.records[i])
	}
}

// check reads the records and checks their signatures.
func (c *chunk) check(w *worker) {
	p, batch := w.parser, &w.batch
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
