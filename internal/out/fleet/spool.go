package fleet

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"sync"
)

const (
	// chunkBytes is what each repository holds in memory during a merge.
	chunkBytes = 16 << 10
	// spoolMemory is how much of a listing waits in memory. The rest waits in a temporary file.
	spoolMemory = 16 << 20
)

// spool keeps the rows of a listing until all the repositories have been read.
type spool struct {
	mu   sync.Mutex
	held int
	file *os.File
	size int64
	// named says that the file could not be removed while open, as on Windows.
	named bool
	// err is the first failure, after which rows are lost.
	err error
}

// chunk is whole rows: in memory, or else in the file.
type chunk struct {
	data   []byte
	offset int64
	size   int
}

func (s *spool) put(data []byte) chunk {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held+len(data) <= spoolMemory {
		s.held += len(data)
		return chunk{data: bytes.Clone(data)}
	}
	if s.file == nil && s.err == nil {
		if s.file, s.err = os.CreateTemp("", "dsm-log-"); s.err == nil {
			s.named = os.Remove(s.file.Name()) != nil // so that no body outlasts a process that is killed
		}
	}
	if s.err == nil {
		_, s.err = s.file.Write(data)
	}
	s.size += int64(len(data))
	return chunk{offset: s.size - int64(len(data)), size: len(data)}
}

func (s *spool) get(c chunk) []byte {
	if c.data != nil {
		return c.data
	}
	data := make([]byte, c.size)
	if _, err := s.file.ReadAt(data, c.offset); err != nil {
		s.err = cmp.Or(s.err, err)
		return nil
	}
	return data
}

func (s *spool) close() (err error) {
	if s.file == nil {
		return nil
	}
	if err = s.file.Close(); s.named {
		err = errors.Join(err, os.Remove(s.file.Name()))
	}
	return err
}

// row is an entry as it is shown. A lower rank comes first.
type row struct {
	rank int64
	text []byte
}

// run is the rows of one repository. All are added before any is taken.
type run struct {
	spool         *spool
	chunks        []chunk
	last, reading []byte
}

func (r *run) add(rank int64, text []byte) {
	r.last = append(binary.AppendUvarint(binary.AppendVarint(r.last, rank), uint64(len(text))), text...)
	if len(r.last) >= chunkBytes {
		r.chunks, r.last = append(r.chunks, r.spool.put(r.last)), nil
	}
}

func (r *run) next() (row, bool) {
	switch {
	case len(r.reading) > 0:
	case len(r.chunks) > 0:
		r.reading, r.chunks[0], r.chunks = r.spool.get(r.chunks[0]), chunk{}, r.chunks[1:]
	default:
		r.reading, r.last = r.last, nil
	}
	if len(r.reading) == 0 {
		return row{}, false
	}
	rank, n := binary.Varint(r.reading)
	size, m := binary.Uvarint(r.reading[n:])
	text := r.reading[n+m:][:size]
	r.reading = r.reading[n+m+len(text):]
	return row{rank, text}, true
}
