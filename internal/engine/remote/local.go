package remote

import (
	"fmt"
	"io"
	"io/fs"
	"sync/atomic"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// localSource shows of a directory only what a copy is made from, and counts what is read.
type localSource struct {
	files billy.Filesystem
	moved *atomic.Int64
}

func (l *localSource) Stat(name string) (fs.FileInfo, error) {
	if !chain.Shown(name) {
		return nil, readfs.NotExist(name)
	}
	return l.files.Lstat(name)
}

func (l *localSource) ReadDir(dir string) ([]fs.FileInfo, error) {
	if !chain.Shown(dir) {
		return nil, nil
	}
	return disk.List(l.files, dir)
}

func (l *localSource) Open(name string) (io.ReaderAt, int64, error) {
	if !chain.Shown(name) {
		return nil, 0, readfs.NotExist(name)
	}
	file, size, err := disk.OpenSized(l.files, name)
	return countedFile{file, l.moved}, size, err
}

type countedFile struct {
	billy.File
	moved *atomic.Int64
}

func (f countedFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(p, offset)
	f.moved.Add(int64(n))
	return n, err
}

func entryOf(info fs.FileInfo) readfs.Entry {
	return readfs.Entry{Name: info.Name(), Size: info.Size(), Dir: info.IsDir(), Version: fmt.Sprint(info.ModTime().UnixNano())}
}
