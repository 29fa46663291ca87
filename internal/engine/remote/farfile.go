package remote

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"
)

const (
	// maxSmallFile costs less to fetch whole than a second round trip would.
	maxSmallFile = 256 << 10
	// maxSmallFiles bounds the bytes of them that are kept for one repository.
	maxSmallFiles = 4 << 20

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
	// scanning, if there is one, says that the last large file was mostly read. The next then starts at full pace.
	scanning *atomic.Bool

	mu     sync.Mutex
	window []byte
	start  int64
	// run counts the bytes that have been fetched in order.
	run int64
	// given counts those that have been read, and begun says that any were fetched.
	given int64
	begun bool
}

func (f *farFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.given += int64(len(p)); f.isLarge() && f.given > f.size/2 && f.begun {
		f.scanning.Store(true)
	}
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

func (f *farFile) isLarge() bool { return f.scanning != nil && f.size > maxSmallFile }

func (f *farFile) slide(to, need int64, inOrder bool) error {
	// A reader of blocks steps back a little at each one, so the end of the window is kept.
	const keep = 64 << 10
	var kept []byte
	if inOrder {
		kept = f.window[max(0, len(f.window)-keep):]
	} else {
		f.run = 0
	}
	if !f.begun && f.isLarge() && f.scanning.Swap(false) {
		f.run = maxWindow
	}
	f.begun = true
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

// smallFiles keeps files that never change, since a command opens some many times.
type smallFiles struct {
	mu   sync.Mutex
	kept map[string][]byte
	size int
}

func (s *smallFiles) open(key string, fetch func() ([]byte, error)) (_ io.ReaderAt, size int64, err error) {
	s.mu.Lock()
	data, known := s.kept[key]
	s.mu.Unlock()
	if !known {
		if data, err = fetch(); err != nil {
			return nil, 0, err
		}
		s.keep(key, data)
	}
	return bytes.NewReader(data), int64(len(data)), nil
}

// keep starts afresh when it is full: a reader comes back mostly to what it read last.
func (s *smallFiles) keep(key string, data []byte) {
	if len(data) > maxSmallFile {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.size += len(data); s.kept == nil || s.size > maxSmallFiles {
		s.kept, s.size = map[string][]byte{}, len(data)
	}
	s.kept[key] = data
}
