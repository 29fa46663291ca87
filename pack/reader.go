package pack

import (
	"bytes"
	"errors"
	"io"

	"github.com/dsmlog/dsm/internal/base/room"
)

const (
	minReadAhead = 4 << 10
	maxReadAhead = 256 << 10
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
	if offset < r.start || offset+n > r.start+int64(len(r.window)) {
		from, to := r.plan(offset, n)
		window := room.Make(int(to - from))[:to-from]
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

// plan picks the next window. A run of small reads, in either direction, reads
// further each time.
func (r *Reader) plan(offset, n int64) (from, to int64) {
	const small = maxReadAhead / 8
	ahead := min(max(minReadAhead, 4*int64(len(r.window))), maxReadAhead)
	switch {
	case n > small:
		from, to = offset, offset+n+headSize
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
	if block.Stored, err = r.read(offset, head.Size); err != nil {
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
