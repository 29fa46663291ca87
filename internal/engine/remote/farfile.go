package remote

import (
	"io"
	"sync"
)

const (
	minWindow = 16 << 10
	maxWindow = 4 << 20
)

// farFile is a file whose every read costs a round trip. The longer it is read in
// order, the further it reads ahead.
type farFile struct {
	size int64
	// fetch fills p, unless the file has shrunk. It is given at most maxWindow bytes.
	fetch func(p []byte, offset int64) (int, error)
	close func() error

	mu     sync.Mutex
	window []byte
	start  int64
	// run counts the bytes that have been fetched in order.
	run int64
}

func (f *farFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for at := offset; n < len(p); at = offset + int64(n) {
		end := f.start + int64(len(f.window))
		if at >= f.size {
			return n, io.EOF
		} else if f.start <= at && at < end {
			n += copy(p[n:], f.window[at-f.start:])
		} else if err := f.slide(at, int64(len(p)-n), at == end); err != nil {
			return n, err
		}
	}
	return n, nil
}

func (f *farFile) slide(to, need int64, inOrder bool) error {
	// A reader of blocks steps back a little at each one, so the end of the window is kept.
	const keep = 64 << 10
	var kept []byte
	if inOrder {
		kept = f.window[max(0, len(f.window)-keep):]
	} else {
		f.run = 0
	}
	length := min(max(need, minWindow, 3*f.run), maxWindow, f.size-to)
	window := append(make([]byte, 0, int64(len(kept))+length), kept...)
	n, err := f.fetch(window[len(kept):cap(window)], to)
	if err != nil {
		return err
	} else if n == 0 {
		return io.EOF
	}
	f.window, f.start, f.run = window[:len(kept)+n], to-int64(len(kept)), f.run+int64(n)
	return nil
}

func (f *farFile) Close() error {
	if f.close == nil {
		return nil
	}
	return f.close()
}
