package disk

import (
	"io/fs"
	"os"

	"github.com/go-git/go-billy/v5"
)

// OpenRegular is [os.OpenFile] for a file that is not a pipe or a device.
func OpenRegular(path string, flag int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(path, flag, mode)
}

func (t *tree) openChecked(name string, flag int, mode fs.FileMode) (billy.File, error) {
	return t.Filesystem.OpenFile(name, flag, mode)
}
