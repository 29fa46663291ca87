package install

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// Change is what a file holds, and what it should. Nil is no file.
type Change struct {
	Path          string
	Before, After []byte
}

// change returns what gives a settings file the wanted hooks, and no others of dsm's.
func (a Agent) change(path string, wanted []registration) (*Change, error) {
	before, err := readIfThere(path)
	if err != nil {
		return nil, err
	}
	after, err := rewrite(before, wanted, a.Name == Cursor, func(line string) bool {
		command, found := parseCommand(line)
		return found && !command.Custom
	})
	if err != nil {
		return nil, fault.Invalid("%s: %w", Shown(path), err).WithHint("nothing was changed; mend the file and run this again")
	}
	return &Change{path, before, after}, nil
}

func readIfThere(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if disk.Missing(err) {
		return nil, nil
	}
	return data, err
}

// Needed reports whether the file is to change.
func (c *Change) Needed() bool { return !bytes.Equal(c.Before, c.After) }

// Apply replaces the file atomically. It keeps the file's mode, and follows a link.
func (c *Change) Apply() error {
	if c.After == nil {
		if link, err := os.Lstat(c.Path); err != nil || link.Mode().IsRegular() {
			return os.Remove(c.Path)
		}
		c.After = []byte("{}\n")
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(c.Path); err == nil {
		mode = info.Mode().Perm()
	} else if target, err := os.Readlink(c.Path); err == nil {
		return fault.Invalid("%s is a link to %s, which is not there", c.Path, target).WithHint("create that file or remove the link, and run this again")
	} else if err := disk.MakeRoot(filepath.Dir(c.Path), 0o755); err != nil {
		return err
	}
	err := disk.ToFile(c.Path, chain.RefuseInside, func(w io.Writer) error {
		_, err := w.Write(c.After)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path, err)
	}
	return os.Chmod(c.Path, mode)
}
