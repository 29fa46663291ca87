//go:build unix

package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/go-git/go-billy/v5"
)

// OpenRegular is [os.OpenFile] for a file that is not a pipe or a device. It spares
// the four system calls with which that finds out that the file cannot be polled.
func OpenRegular(path string, flag int, mode fs.FileMode) (*os.File, error) {
	for {
		fd, err := syscall.Open(path, flag|syscall.O_CLOEXEC, uint32(mode.Perm()))
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, syscall.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// openChecked opens a name whose directories are known to be no links, which billy
// would look at again. It follows no link but the root.
func (t *tree) openChecked(name string, flag int, mode fs.FileMode) (billy.File, error) {
	if name = filepath.Join("/", name); name != "/" {
		flag |= syscall.O_NOFOLLOW
	}
	file, err := OpenRegular(filepath.Join(t.Root(), name), flag, mode)
	if err != nil {
		return nil, err
	}
	return lockable{file}, nil
}

type lockable struct{ *os.File }

func (f lockable) Lock() error   { return lockDescriptor(f.Fd(), true, true) }
func (f lockable) Unlock() error { return unlockDescriptor(f.Fd()) }
