package pin

import (
	"errors"
	"io"
	"os"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// Writer extends a pin. The caller holds the shard's lock, and drops the Writer
// after any error.
type Writer struct {
	shard  string
	file   billy.File
	size   int64
	last   Line
	buffer []byte
}

// OpenWriter opens a pin that exists, and drops an unfinished last line.
func OpenWriter(fsys billy.Filesystem, shard string) (*Writer, error) {
	file, err := disk.Open(fsys, Path(shard), os.O_RDWR)
	if err != nil {
		return nil, err
	}
	w := &Writer{shard: shard, file: file}
	if err := w.findEnd(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return w, nil
}

func (w *Writer) findEnd() error {
	size, err := w.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	line, newline, tidy, err := last(w.file, size, w.shard)
	if w.last, w.size = line, newline+1; err != nil || tidy {
		return err
	}
	if err := w.file.Truncate(w.size); err != nil {
		return err
	}
	if err := disk.WriteAt(w.file, []byte("\n"), newline); err != nil {
		return err
	}
	// Without this, a power cut could blend the dropped bytes into the next line.
	return w.Sync()
}

// Last returns the newest line.
func (w *Writer) Last() Line { return w.last }

// Size returns the length of the file.
func (w *Writer) Size() int64 { return w.size }

// Append adds a line without syncing. It refuses to lower the pin.
func (w *Writer) Append(line Line) error {
	if line.Size <= w.last.Size {
		return fault.Refused("the pin of %q stands at %d entries and cannot move to %d", w.shard, w.last.Size, line.Size)
	}
	w.buffer = line.Encode(w.buffer[:0])
	if err := disk.WriteAt(w.file, w.buffer, w.size); err != nil {
		return err
	}
	w.last, w.size = line, w.size+int64(len(w.buffer))
	return nil
}

// Sync makes the pin durable.
func (w *Writer) Sync() error { return disk.Sync(w.file) }

// Close closes the file.
func (w *Writer) Close() error { return w.file.Close() }
