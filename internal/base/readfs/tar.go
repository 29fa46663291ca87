package readfs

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
)

// maxMembers bounds the table of contents, which is held in memory.
const maxMembers = 1 << 20

// Tar is a tar file read in place, so that an archive is checked with nothing unpacked.
type Tar struct {
	billy.Filesystem
	members *members
}

// Names returns the paths of all files, sorted.
func (t *Tar) Names() []string { return slices.Sorted(maps.Keys(t.members.files)) }

type members struct {
	name  string
	files map[string]member
	dirs  map[string]map[string]bool
}

type member struct {
	info fs.FileInfo
	data *io.SectionReader
}

// TarHeaderSize is how much of a file's start [IsTar] wants.
const TarHeaderSize = 512

// IsTar reports whether a file starts with a tar header.
func IsTar(start []byte) bool {
	const markOffset = 257
	// A text file could have those five letters there, but has no NUL.
	return len(start) > markOffset && bytes.HasPrefix(start[markOffset:], []byte("ustar")) && bytes.IndexByte(start[:markOffset], 0) >= 0
}

// OpenRegular opens the file at a path for [NewTar], and returns its size.
func OpenRegular(name string) (*os.File, int64, error) {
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

// NewTar reads the table of contents. It refuses anything that tar would unpack
// differently from how it is read here: links, sparse files, repeated names,
// names that leave the directory, and data after the end.
func NewTar(name string, file io.ReaderAt, size int64) (*Tar, error) {
	f := &members{name: name, files: map[string]member{}, dirs: map[string]map[string]bool{".": {}}}
	stream := io.NewSectionReader(file, 0, size)
	for in := tar.NewReader(stream); ; {
		header, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return &Tar{New(name, f), f}, f.checkEnd(stream)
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

func (f *members) add(header *tar.Header, data *io.SectionReader) error {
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
func (f *members) checkEnd(rest io.Reader) error {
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

func (f *members) Open(name string) (io.ReaderAt, int64, error) {
	m, ok := f.files[name]
	if !ok {
		return nil, 0, NotExist(name)
	}
	return m.data, m.data.Size(), nil
}

func (f *members) Stat(name string) (fs.FileInfo, error) {
	if m, ok := f.files[name]; ok {
		return m.info, nil
	}
	if f.dirs[name] != nil {
		return (&tar.Header{Name: name, Typeflag: tar.TypeDir}).FileInfo(), nil
	}
	return nil, &fs.PathError{Op: "stat", Path: name, Err: fs.ErrNotExist}
}

func (f *members) ReadDir(dir string) (infos []fs.FileInfo, err error) {
	if f.dirs[dir] == nil {
		return nil, &fs.PathError{Op: "readdir", Path: dir, Err: fs.ErrNotExist}
	}
	for _, name := range slices.Sorted(maps.Keys(f.dirs[dir])) {
		info, _ := f.Stat(name) // it is listed
		infos = append(infos, info)
	}
	return infos, nil
}
