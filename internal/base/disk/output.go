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
	return spool(filepath.Dir(path), write, func(f *os.File) error {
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
	return spool(os.TempDir(), write, func(f *os.File) error {
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return err
		}
		_ = os.Remove(f.Name()) // where the system allows, so that a closed pipe leaves nothing
		return read(f)
	})
}

func spool(dir string, write func(io.Writer) error, use func(*os.File) error) error {
	f, err := os.CreateTemp(dir, ".dsm-*.tmp")
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", dir, err)
	}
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
	return use(f)
}
