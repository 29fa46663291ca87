package disk

import (
	"io/fs"
	"os"

	"github.com/go-git/go-billy/v5"
)

// Stamp tells whether a file has changed or been replaced. The zero Stamp is
// that of a missing file.
type Stamp struct{ info fs.FileInfo }

// StampOf returns a file's present stamp.
func StampOf(fsys billy.Filesystem, name string) (Stamp, error) {
	info, err := fsys.Lstat(name)
	if Missing(err) {
		return Stamp{}, nil
	}
	return Stamp{info}, err
}

// Exists reports whether the file was there.
func (s Stamp) Exists() bool { return s.info != nil }

// Size returns the file's size, or 0.
func (s Stamp) Size() int64 {
	if s.info == nil {
		return 0
	}
	return s.info.Size()
}

// SameFile reports whether both stamps are of one file, or both of none.
func (s Stamp) SameFile(other Stamp) bool {
	if s.info == nil || other.info == nil {
		return s.info == nil && other.info == nil
	}
	return os.SameFile(s.info, other.info) || s.info.Sys() != nil && s.info.Sys() == other.info.Sys()
}

// Equal reports whether the file is also unchanged in size and time.
func (s Stamp) Equal(other Stamp) bool {
	return s.SameFile(other) && s.Size() == other.Size() &&
		(s.info == nil || s.info.ModTime().Equal(other.info.ModTime()))
}
