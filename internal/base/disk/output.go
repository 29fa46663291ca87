package disk

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// ToFile gives a file what write produces, whole or not at all, and keeps its owner.
// Unless it is a device or a pipe, admit may refuse it first.
func ToFile(path string, admit func(path string) error, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		device, err := os.OpenFile(path, os.O_WRONLY, 0) // a rename would replace it
		if err != nil {
			return err
		}
		return errors.Join(ToStream(device, write), device.Close())
	}
	if err := admit(path); err != nil {
		return err
	}
	path, err := RealPath(path)
	if err != nil {
		return err
	}
	f, err := temporary(filepath.Dir(path))
	if err != nil {
		return err
	}
	return replaceWith(f, path, write)
}

// ToFileVia is [ToFile] for a regular file that has one writer at a time. It writes to a fixed name first, so
// that what a kill leaves there is gone after the next write.
func ToFileVia(path, via string, write func(io.Writer) error) error {
	_ = os.Remove(via) // or else it cannot be made
	f, err := os.OpenFile(via, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return replaceWith(f, path, write)
}

func replaceWith(f *os.File, path string, write func(io.Writer) error) error {
	return spool(f, write, func() error {
		if replaced := Replaced(path); replaced != nil {
			Inherit(f, replaced, 0o600)
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
		if err := os.Rename(f.Name(), path); err != nil {
			return err
		}
		return SyncRoot(filepath.Dir(path))
	})
}

// Spare refuses an output file that is one of the command's inputs.
func Spare(output, input string) error {
	if IsFile(output) && SameFile(output, input) {
		return fault.Invalid("writing %s would destroy the input %s", output, input).WithHint("name another file")
	}
	return nil
}

// ToStream sends w what write produces, and nothing if write fails.
func ToStream(w io.Writer, write func(io.Writer) error) error {
	return Spool(write, func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// Spool keeps what write produces in a private temporary file and, only if
// write succeeds, hands it to read.
func Spool(write func(io.Writer) error, read func(io.Reader) error) error {
	f, err := temporary(os.TempDir())
	if err != nil {
		return err
	}
	_ = os.Remove(f.Name()) // where the system allows, so that a kill or a closed pipe leaves nothing
	return spool(f, write, func() error {
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return read(f)
	})
}

func temporary(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, ".dsm-*.tmp")
	if err != nil {
		return nil, fmt.Errorf("cannot write in %s: %w", dir, err)
	}
	return f, nil
}

func spool(f *os.File, write func(io.Writer) error, use func() error) error {
	defer func() {
		Close(f)
		_ = os.Remove(f.Name()) // already gone if use kept it
	}()
	w := bufio.NewWriterSize(f, 256<<10)
	if err := write(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return use()
}
