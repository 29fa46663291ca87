// Package readfs makes a read-only billy.Filesystem out of three calls, so that
// the one verifier can check a repository wherever it is kept.
package readfs

import (
	"io"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/go-git/go-billy/v5"
)

// Source is a tree of files. What is not there gives fs.ErrNotExist.
type Source interface {
	Stat(name string) (fs.FileInfo, error)
	ReadDir(dir string) ([]fs.FileInfo, error)
	// Open returns a file and its size. The file is closed if it is an io.Closer.
	Open(name string) (io.ReaderAt, int64, error)
}

// New returns a filesystem whose Root is name.
func New(name string, source Source) billy.Filesystem { return &filesystem{Source: source, name: name} }

type filesystem struct {
	ReadOnly
	Source
	name string
}

func (f *filesystem) Root() string                           { return f.name }
func (f *filesystem) Lstat(name string) (fs.FileInfo, error) { return f.Stat(name) }
func (f *filesystem) Open(name string) (billy.File, error)   { return f.OpenFile(name, os.O_RDONLY, 0) }

func (f *filesystem) OpenFile(name string, flag int, _ fs.FileMode) (billy.File, error) {
	if flag != os.O_RDONLY {
		return nil, billy.ErrReadOnly
	}
	data, size, err := f.Source.Open(name)
	if err != nil {
		return nil, err
	}
	return NewFile(name, data, size), nil
}

// NewFile returns a file that can only be read. Closing it closes data, if that can be.
func NewFile(name string, data io.ReaderAt, size int64) billy.File {
	return &file{io.NewSectionReader(data, 0, size), name, data}
}

type file struct {
	*io.SectionReader
	name string
	data io.ReaderAt
}

func (f *file) Close() error {
	if closer, ok := f.data.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (f *file) Name() string            { return f.name }
func (*file) Write([]byte) (int, error) { return 0, billy.ErrReadOnly }
func (*file) Truncate(int64) error      { return billy.ErrReadOnly }
func (*file) Lock() error               { return billy.ErrReadOnly }
func (*file) Unlock() error             { return billy.ErrReadOnly }

// ReadOnly is embedded by a filesystem for the calls that it refuses.
type ReadOnly struct{}

func (ReadOnly) Join(parts ...string) string              { return path.Join(parts...) }
func (ReadOnly) Create(string) (billy.File, error)        { return nil, billy.ErrReadOnly }
func (ReadOnly) TempFile(_, _ string) (billy.File, error) { return nil, billy.ErrReadOnly }
func (ReadOnly) Rename(_, _ string) error                 { return billy.ErrReadOnly }
func (ReadOnly) Remove(string) error                      { return billy.ErrReadOnly }
func (ReadOnly) MkdirAll(string, fs.FileMode) error       { return billy.ErrReadOnly }
func (ReadOnly) Symlink(_, _ string) error                { return billy.ErrReadOnly }
func (ReadOnly) Readlink(string) (string, error)          { return "", billy.ErrNotSupported }
func (ReadOnly) Chroot(string) (billy.Filesystem, error)  { return nil, billy.ErrNotSupported }

// Entry describes a file or a directory.
type Entry struct {
	Name string `json:"name"`
	Size int64  `json:"size,omitempty"`
	Dir  bool   `json:"dir,omitempty"`
	// Version changes whenever the file does.
	Version string `json:"version,omitempty"`
}

// Info returns the entry in the form that a filesystem gives.
func (e Entry) Info() fs.FileInfo { return info{e} }

type info struct{ entry Entry }

func (i info) Name() string       { return i.entry.Name }
func (i info) Size() int64        { return i.entry.Size }
func (i info) IsDir() bool        { return i.entry.Dir }
func (i info) ModTime() time.Time { return time.Time{} }
func (i info) Sys() any           { return i.entry.Version }

func (i info) Mode() fs.FileMode {
	if i.entry.Dir {
		return fs.ModeDir | 0o555
	}
	return 0o444
}

// NotExist returns the error for a name that is not there.
func NotExist(name string) error { return &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist} }
