// Package files knows by their names which files hold secrets, and reads those that a tool
// call names. It is the only part of redaction that touches the disk.
package files

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	// MaxRead bounds how many files are read for one call, and maxFile how much of each.
	MaxRead = 16
	maxFile = 1 << 20
)

// Finder finds the files of one call.
type Finder struct {
	// Dir is where a relative name starts, or "" if that is not known.
	Dir string
	// Globs are the user's, for files of which all is secret.
	Globs []string
	// Remote means that no name is a path on this machine.
	Remote bool

	read int
}

// Locate returns the path of a name, or "" if it cannot be known.
func (f *Finder) Locate(name string) string {
	if f.Remote {
		return ""
	}
	for _, prefix := range [...]string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			home, _ := os.UserHomeDir()
			return within(home, rest)
		}
	}
	if filepath.IsAbs(name) {
		return name
	}
	return within(f.Dir, name)
}

func within(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

// Content returns the start of a regular file, or of those that a glob matches.
func (f *Finder) Content(name string) (content []byte) {
	located := f.Locate(name)
	if located == "" || isRemote(located) {
		return nil
	}
	paths := []string{located}
	if strings.Contains(filepath.Base(located), "*") && !strings.ContainsAny(filepath.Dir(located), "*?[") {
		paths, _ = filepath.Glob(located)
	}
	for i, path := range paths {
		if i > 0 {
			content = append(content, '\n')
		}
		if f.read < MaxRead {
			if data := readRegular(path, maxFile); data != nil {
				content, f.read = append(content, data...), f.read+1
			}
		}
	}
	return content
}

// isRemote knows a path that starts with two separators, which names another machine on Windows.
func isRemote(path string) bool { return strings.HasPrefix(filepath.ToSlash(path), "//") }

// readRegular never opens what it knows to be a pipe or a device, and never waits for
// one that takes the file's place meanwhile. A file of the kernel's has no size.
func readRegular(path string, limit int) []byte {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	if opened, err := file.Stat(); err != nil || !os.SameFile(info, opened) {
		return nil
	}
	data := make([]byte, min(info.Size(), int64(limit)))
	n, _ := io.ReadFull(file, data)
	return data[:n]
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
