// Package tarfs writes tar files, and reads one in place as a read-only
// billy.Filesystem, so that the one verifier can check an archive with nothing
// unpacked.
package tarfs

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
)

// maxMembers bounds the table of contents, which is held in memory.
const maxMembers = 1 << 20

// FS is a tar file's members. Whatever would change it fails with billy.ErrReadOnly.
type FS struct {
	readfs.ReadOnly
	name  string
	files map[string]member
	dirs  map[string]map[string]bool
}

type member struct {
	info fs.FileInfo
	data *io.SectionReader
}

// HeaderSize is how much of a file's start [IsTar] wants.
const HeaderSize = 512

// IsTar reports whether a file starts with a tar header.
func IsTar(start []byte) bool {
	const markOffset = 257
	// A text file could have those five letters there, but has no NUL.
	return len(start) > markOffset && bytes.HasPrefix(start[markOffset:], []byte("ustar")) && bytes.IndexByte(start[:markOffset], 0) >= 0
}

// Open opens the file at a path for [New], and returns its size.
func Open(name string) (*os.File, int64, error) {
	info, err := os.Stat(name)
	if err == nil && !info.Mode().IsRegular() {
		err = fault.Invalid("%s is not a file", name)
	}
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(name)
	return file, info.Size(), err
}

// New reads the table of contents. It refuses anything that tar would unpack
// differently from how it is read here: links, sparse files, repeated names,
// names that leave the directory, and data after the end.
func New(name string, file io.ReaderAt, size int64) (*FS, error) {
	f := &FS{name: name, files: map[string]member{}, dirs: map[string]map[string]bool{".": {}}}
	stream := io.NewSectionReader(file, 0, size)
	for in := tar.NewReader(stream); ; {
		header, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return f, f.checkEnd(stream)
		case errors.Is(err, tar.ErrHeader), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, tar.ErrFieldTooLong):
			return nil, fault.Damaged("%s is not a whole tar file: %w", name, err)
		case err != nil:
			return nil, err
		}
		offset, _ := stream.Seek(0, io.SeekCurrent) // cannot fail
		if err := f.add(header, io.NewSectionReader(file, offset, header.Size)); err != nil {
			return nil, err
		}
	}
}

func (f *FS) add(header *tar.Header, data *io.SectionReader) error {
	name := path.Clean(header.Name)
	_, repeated := f.files[name]
	_, sparse := header.PAXRecords["GNU.sparse.major"]
	switch {
	case header.Typeflag == tar.TypeDir && fs.ValidPath(name):
		return nil
	case header.Typeflag != tar.TypeReg || sparse || header.PAXRecords["GNU.sparse.size"] != "" || !fs.ValidPath(name):
		return fault.Damaged("%s holds %q, which is not a plain file inside it", f.name, header.Name)
	case repeated || f.dirs[name] != nil:
		return fault.Damaged("%s holds %q twice", f.name, name)
	case len(f.files) == maxMembers:
		return fault.Invalid("%s holds more than the limit of %d files", f.name, maxMembers)
	}
	f.files[name] = member{header.FileInfo(), data}
	for ; name != "."; name = path.Dir(name) {
		dir := path.Dir(name)
		if _, isFile := f.files[dir]; isFile {
			return fault.Damaged("%s holds %q twice", f.name, dir)
		}
		if f.dirs[dir] == nil {
			f.dirs[dir] = map[string]bool{}
		}
		f.dirs[dir][name] = true
	}
	return nil
}

// checkEnd allows the zeros with which tar pads a file.
func (f *FS) checkEnd(rest io.Reader) error {
	for buffer := make([]byte, 32<<10); ; {
		n, err := rest.Read(buffer)
		switch {
		case slices.ContainsFunc(buffer[:n], func(b byte) bool { return b != 0 }):
			return fault.Damaged("%s holds data after its last file", f.name)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}

// Names returns the paths of all files, sorted.
func (f *FS) Names() []string { return slices.Sorted(maps.Keys(f.files)) }

// Root returns the tar file's name.
func (f *FS) Root() string { return f.name }

// Open opens a file for reading.
func (f *FS) Open(name string) (billy.File, error) { return f.OpenFile(name, os.O_RDONLY, 0) }

// OpenFile is Open, for the flag os.O_RDONLY.
func (f *FS) OpenFile(name string, flag int, _ fs.FileMode) (billy.File, error) {
	if flag != os.O_RDONLY {
		return nil, billy.ErrReadOnly
	}
	m, ok := f.files[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return readfs.NewFile(name, m.data, m.data.Size()), nil
}

// Stat describes a file or a directory.
func (f *FS) Stat(name string) (fs.FileInfo, error) {
	if m, ok := f.files[name]; ok {
		return m.info, nil
	}
	if f.dirs[name] != nil {
		return (&tar.Header{Name: name, Typeflag: tar.TypeDir}).FileInfo(), nil
	}
	return nil, &fs.PathError{Op: "stat", Path: name, Err: fs.ErrNotExist}
}

// Lstat is Stat, since there are no links.
func (f *FS) Lstat(name string) (fs.FileInfo, error) { return f.Stat(name) }

// ReadDir lists a directory by name.
func (f *FS) ReadDir(dir string) (infos []fs.FileInfo, err error) {
	if f.dirs[dir] == nil {
		return nil, &fs.PathError{Op: "readdir", Path: dir, Err: fs.ErrNotExist}
	}
	for _, name := range slices.Sorted(maps.Keys(f.dirs[dir])) {
		info, _ := f.Stat(name) // it is listed
		infos = append(infos, info)
	}
	return infos, nil
}
