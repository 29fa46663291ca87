package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// fileServer answers requests for a repository's files. A file stays open between
// reads, so a writer that replaces it does not disturb them.
type fileServer struct {
	source readfs.Source
	open   map[int]io.ReaderAt
	last   int
	buffer []byte
}

// serve answers until the other side is done, and gives other what is not about a file.
func serve(w *wire, source readfs.Source, other func(message) (done bool, err error)) error {
	s := &fileServer{source: source, open: map[int]io.ReaderAt{}}
	defer func() {
		for handle := range s.open {
			s.close(handle)
		}
	}()
	for done := false; !done; {
		request, err := w.receive()
		switch {
		case err != nil:
		case request.Op == opClose:
			s.close(request.Handle)
		case slices.Contains([]string{opStat, opList, opOpen, opRead}, request.Op):
			var reply message
			data, failure := s.answer(request, &reply)
			reply.fail(failure)
			err = w.send(reply, data)
		default:
			done, err = other(request)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *fileServer) close(handle int) {
	if file, ok := s.open[handle].(io.Closer); ok {
		disk.Close(file)
	}
	delete(s.open, handle)
}

func (s *fileServer) answer(request message, reply *message) ([]byte, error) {
	switch request.Op {
	case opStat:
		info, err := s.source.Stat(request.Name)
		if err == nil {
			reply.Entries = []readfs.Entry{entryOf(info)}
		}
		return nil, err
	case opList:
		infos, err := s.source.ReadDir(request.Name)
		for _, info := range infos {
			reply.Entries = append(reply.Entries, entryOf(info))
		}
		return nil, err
	case opOpen:
		if len(s.open) == maxHandles {
			return nil, fmt.Errorf("more than %d files are open", maxHandles)
		}
		file, size, err := s.source.Open(request.Name)
		if err == nil {
			s.last++
			s.open[s.last], reply.Handle, reply.Size = file, s.last, size
		}
		return nil, err
	}
	file := s.open[request.Handle]
	if file == nil || request.Offset < 0 || request.Size < 0 || request.Size > maxWindow {
		return nil, errors.New("the read names no open file, or is out of bounds")
	}
	s.buffer = slices.Grow(s.buffer[:0], int(request.Size))[:request.Size]
	n, err := file.ReadAt(s.buffer, request.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	reply.Size = int64(n)
	return s.buffer[:n], nil
}

// wireSource is the repository that a fileServer shows.
type wireSource struct {
	mu    sync.Mutex
	w     *wire
	moved *atomic.Int64
}

// call sends a request and waits for its answer. A read's bytes go into data.
func (s *wireSource) call(request message, data []byte) (message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.w.send(request, nil) // receive reports
	reply, err := s.w.receive()
	if err != nil {
		return reply, err
	}
	if err = reply.err(request.Name); err != nil || request.Op != opRead {
		return reply, err
	}
	if reply.Size < 0 || reply.Size > int64(len(data)) {
		return reply, s.w.check(errors.New("a read was answered with more than it asked for"))
	}
	n, err := io.ReadFull(s.w.in, data[:reply.Size])
	s.moved.Add(int64(n))
	return reply, s.w.check(err)
}

// tell sends a message that has no answer.
func (s *wireSource) tell(m message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.w.send(m, nil)
}

func (s *wireSource) Stat(name string) (fs.FileInfo, error) {
	if !chain.Shown(name) {
		return nil, readfs.NotExist(name)
	}
	reply, err := s.call(message{Op: opStat, Name: name}, nil)
	if err != nil {
		return nil, err
	} else if len(reply.Entries) != 1 {
		return nil, fmt.Errorf("the other side did not describe %s", name)
	}
	return reply.Entries[0].Info(), nil
}

func (s *wireSource) ReadDir(dir string) (infos []fs.FileInfo, err error) {
	reply, err := s.call(message{Op: opList, Name: dir}, nil)
	for _, entry := range reply.Entries {
		if isPlainName(entry.Name) {
			infos = append(infos, entry.Info())
		}
	}
	return infos, err
}

func (s *wireSource) Open(name string) (io.ReaderAt, int64, error) {
	opened, err := s.call(message{Op: opOpen, Name: name}, nil)
	if err != nil {
		return nil, 0, err
	} else if opened.Size < 0 {
		return nil, 0, fmt.Errorf("the other side says that %s has %d bytes", name, opened.Size)
	}
	return &farFile{
		size: opened.Size,
		fetch: func(p []byte, offset int64) (int, error) {
			reply, err := s.call(message{Op: opRead, Name: name, Handle: opened.Handle, Offset: offset, Size: int64(len(p))}, p)
			return int(reply.Size), err
		},
		close: func() error { return s.tell(message{Op: opClose, Handle: opened.Handle}) },
	}, opened.Size, nil
}
