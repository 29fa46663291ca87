package daryl

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/objects"
)

const (
	batchSize = 128 << 10
	maxLine   = objects.MaxBody
)

// place is a point between two lines of a file.
type place struct {
	file   string
	offset int64
	line   int64 // the number of lines before it
}

// batch is a run of whole lines: the unit of parallel work and of reading again.
type batch struct {
	place
	data []byte
	// atEnd means that data ends the shard's last file.
	atEnd bool
	// overlong means that the line here is past maxLine. It ends the scan.
	overlong bool

	parser  *parser
	entries []entry
	kept    []byte // backs the entries' hash, prev and id
	sum     objects.ID
	// torn is the length of a half-written line at the end of the shard.
	torn int
}

var batchPool = sync.Pool{New: func() any { return &batch{data: make([]byte, 0, batchSize), parser: new(parser)} }}

func newBatch(at place) *batch {
	b, _ := batchPool.Get().(*batch)
	*b = batch{place: at, data: b.data[:0], parser: b.parser, entries: b.entries[:0], kept: b.kept[:0]}
	return b
}

func (b *batch) release() {
	if cap(b.data) == batchSize {
		clear(b.entries)
		batchPool.Put(b)
	}
}

// end returns the place after the batch's last whole line.
func (b *batch) end() place {
	return place{b.file, b.offset + int64(len(b.data)-b.torn), b.line + int64(bytes.Count(b.data, []byte("\n")))}
}

// lines yields each line that is not blank, with its number in the file. As in
// Daryl, CR alone ends a line too, but only LF is counted.
func (b *batch) lines() iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		data, number := b.data, b.line
		if b.offset == 0 {
			data = input.TrimMark(data)
		}
		for line := range bytes.Lines(data) {
			number++
			for part := range bytes.SplitSeq(line, []byte("\r")) {
				if part = bytes.TrimSpace(part); len(part) > 0 && !yield(number, part) {
					return
				}
			}
		}
	}
}

// batches cuts files into batches, starting at from, or at the top if that is zero.
func (d *Dir) batches(files []string, from place) iter.Seq2[*batch, error] {
	return func(yield func(*batch, error) bool) {
		first := 0
		if from.file != "" {
			if first = slices.Index(files, from.file); first < 0 {
				yield(nil, changed(from.file))
				return
			}
		}
		for i := first; i < len(files); i++ {
			if i > first || from.file == "" {
				from = place{file: files[i]}
			}
			more, err := d.split(from, i == len(files)-1, yield)
			if err != nil {
				yield(nil, fmt.Errorf("reading %s: %w", d.path, err))
			}
			if !more {
				return
			}
		}
	}
}

// split yields the batches of one file, and reports whether the scan goes on.
func (d *Dir) split(at place, last bool, yield func(*batch, error) bool) (bool, error) {
	file, err := d.openAt(at)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	for b := newBatch(at); ; {
		whole, err := b.fill(file)
		switch {
		case errors.Is(err, io.EOF):
			b.atEnd = last
			return yield(b, nil), nil
		case err != nil:
			return false, err
		case b.overlong:
			yield(b, nil)
			return false, nil
		}
		rest := b.data[whole:]
		b.data = b.data[:whole]
		next := newBatch(b.end())
		next.data = append(next.data, rest...)
		if !yield(b, nil) {
			return false, nil
		}
		b = next
	}
}

// fill reads until the batch holds a newline, and returns the length of its
// whole lines. At the end of the file it returns io.EOF.
func (b *batch) fill(file io.Reader) (whole int, err error) {
	for whole == 0 {
		if len(b.data) > maxLine {
			b.data, b.overlong = nil, true
			return 0, nil
		}
		if len(b.data) == cap(b.data) {
			b.data = slices.Grow(b.data, min(len(b.data), maxLine+1-len(b.data)))
		}
		start := len(b.data)
		n, err := io.ReadFull(file, b.data[start:min(cap(b.data), maxLine+1)])
		if b.data = b.data[:start+n]; errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
		whole = bytes.LastIndexByte(b.data, '\n') + 1
	}
	return whole, nil
}

func (d *Dir) openAt(at place) (io.ReadCloser, error) {
	file, err := d.open(at.file)
	if err != nil || at.offset == 0 {
		return file, err
	}
	info, err := file.Stat()
	if seeker, ok := file.(io.Seeker); err == nil && ok && info.Size() >= at.offset {
		if _, err = seeker.Seek(at.offset, io.SeekStart); err == nil {
			return file, nil
		}
	}
	return nil, errors.Join(changed(at.file), err, file.Close())
}

// extent remembers a batch, so that exactly its bytes can be read again.
type extent struct {
	place
	size int
	sum  objects.ID
	// The batch holds the entries from first up to, not including, limit.
	first, limit uint64
	overlong     bool
}

// extent describes an examined batch whose first entry has the given seq.
func (b *batch) extent(first uint64) extent {
	return extent{b.place, len(b.data) - b.torn, b.sum, first, first + uint64(len(b.entries)), b.overlong}
}

// reread yields the batches of extents, and fails if a byte has changed.
func (d *Dir) reread(extents []extent) iter.Seq2[*batch, error] {
	return func(yield func(*batch, error) bool) {
		for _, x := range extents {
			if b, err := d.readExtent(x); !yield(b, err) || err != nil {
				return
			}
		}
	}
}

func (d *Dir) readExtent(x extent) (*batch, error) {
	file, err := d.openAt(x.place)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	b := newBatch(x.place)
	b.data, b.overlong = slices.Grow(b.data, x.size)[:x.size], x.overlong
	if _, err := io.ReadFull(file, b.data); err != nil {
		return nil, fmt.Errorf("%w: %w", changed(x.file), err)
	}
	if objects.Sum(b.data) != x.sum {
		return nil, changed(x.file)
	}
	return b, nil
}

func changed(file string) error {
	return fault.Damaged("%s was cut or rewritten while it was being read", file).WithHint("see what still stands with: dsm verify")
}
