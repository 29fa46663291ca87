package pack

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/dsmlog/dsm/internal/base/room"
)

const (
	minReadAhead = 4 << 10
	maxReadAhead = 256 << 10
	// A block of more than small bytes is read by itself.
	small = maxReadAhead / 8
)

// Reader reads blocks from a pack of a known size. What is not a sound block
// gives a [*DamageError]; any other error comes from the file.
type Reader struct {
	file io.ReaderAt
	size int64
	// Blocks are slices of the window, so it is replaced and never overwritten.
	window []byte
	start  int64
}

// NewReader returns a reader of the first size bytes of file.
func NewReader(file io.ReaderAt, size int64) *Reader { return &Reader{file: file, size: size} }

// Size returns the size of the pack.
func (r *Reader) Size() int64 { return r.size }

func (r *Reader) read(offset, n int64) ([]byte, error) {
	if offset < 0 || offset > r.size-n {
		return nil, &DamageError{offset, "the file ends inside a block"}
	}
	if !r.holds(offset, n) {
		from, to := r.plan(offset, n)
		window := make([]byte, to-from)
		got, err := r.file.ReadAt(window, from)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if r.window, r.start = window[:got], from; from+int64(got) < offset+n {
			return nil, &DamageError{offset, "the file ends inside a block"}
		}
	}
	return r.window[offset-r.start:][:n:n], nil
}

func (r *Reader) holds(offset, n int64) bool {
	return r.start <= offset && offset+n <= r.start+int64(len(r.window))
}

// spares are the buffers of released blocks.
var spares = sync.Pool{New: func() any { return new([]byte) }}

// readLarge reads a block into a buffer of its own, and keeps only the next head as the window.
func (r *Reader) readLarge(b *Block) error {
	size := min(b.Size+headSize, r.size-b.Offset)
	if b.buffer = spares.Get().(*[]byte); int64(cap(*b.buffer)) < size {
		*b.buffer = room.Make(int(size + min(size/8, small)))
	}
	data := (*b.buffer)[:size]
	got, err := r.file.ReadAt(data, b.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if int64(got) < b.Size {
		return &DamageError{b.Offset, "the file ends inside a block"}
	}
	b.Stored = data[:b.Size:b.Size]
	r.window, r.start = bytes.Clone(data[b.Size:got]), b.Offset+b.Size
	return nil
}

// Release lets a later block use the memory of this one's stored bytes. Neither they nor
// [Block.Lines] may be used afterwards. A reader of many blocks so leaves little garbage.
func (b *Block) Release() {
	if b.buffer != nil && cap(*b.buffer) <= 2*maxReadAhead {
		spares.Put(b.buffer)
	}
	b.Stored, b.buffer = nil, nil
}

// plan picks the next window. A run of small reads, in either direction, reads
// further each time.
func (r *Reader) plan(offset, n int64) (from, to int64) {
	ahead := min(max(minReadAhead, 4*int64(len(r.window))), maxReadAhead)
	switch {
	case r.start <= offset && offset <= r.start+int64(len(r.window)):
		from, to = offset, offset+max(n, ahead)
	case r.start-small <= offset && offset < r.start:
		from, to = min(offset, r.start-ahead), max(offset+n, r.start+minReadAhead)
	default:
		from, to = offset-minReadAhead/2, offset+max(n, minReadAhead/2)
	}
	return max(from, 0), min(to, r.size)
}

// Head reads just the head of the block at offset.
func (r *Reader) Head(offset int64) (Head, error) {
	b, err := r.read(offset, headSize)
	if err != nil {
		return Head{}, err
	}
	head, ok := parseHead(b, offset)
	if !ok {
		return Head{}, &DamageError{offset, "no sound block starts"}
	}
	if offset+head.Size > r.size {
		return Head{}, &DamageError{offset, "the file ends inside a block"}
	}
	return head, nil
}

// Block reads the block at offset. If only its head is sound, it returns the
// block with the error, so that the caller can say what was lost.
func (r *Reader) Block(offset int64) (*Block, error) {
	head, err := r.Head(offset)
	if err != nil {
		return nil, err
	}
	block := &Block{Head: head}
	if head.Size > small && !r.holds(offset, head.Size) {
		err = r.readLarge(block)
	} else {
		block.Stored, err = r.read(offset, head.Size)
	}
	if err != nil {
		return nil, err
	}
	if reason := block.parseTail(); reason != "" {
		return block, &DamageError{offset, reason}
	}
	return block, nil
}

// HeadBefore reads the head of the block that ends at offset.
func (r *Reader) HeadBefore(offset int64) (Head, error) {
	b, err := r.read(offset-8, 4)
	if err != nil {
		return Head{}, err
	}
	head, err := r.Head(offset - int64(le.Uint32(b)))
	if err == nil && head.Offset+head.Size != offset {
		return Head{}, &DamageError{offset, "no sound block ends"}
	}
	return head, err
}

// Resync returns the offset of the first sound head after offset, or the
// pack's size if there is none.
func (r *Reader) Resync(offset int64) (int64, error) {
	for offset++; offset+headSize <= r.size; {
		// Heads are checked inside the chunk, so a file full of false starts is read once.
		chunk, err := r.read(offset, min(minReadAhead, r.size-offset))
		if _, shrunk := errors.AsType[*DamageError](err); shrunk {
			break
		} else if err != nil {
			return 0, err
		}
		for at := 0; ; at++ {
			i := bytes.Index(chunk[at:], []byte(headStart))
			if at += i; i < 0 || at+headSize > len(chunk) {
				break
			}
			if head, ok := parseHead(chunk[at:], offset+int64(at)); ok && head.Offset+head.Size <= r.size {
				return head.Offset, nil
			}
		}
		offset += int64(len(chunk)) - headSize + 1
	}
	return r.size, nil
}
