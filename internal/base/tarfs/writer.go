package tarfs

import (
	"archive/tar"
	"io"
	"time"
)

// Writer writes plain files that all carry one time and no owner.
type Writer struct {
	out  *tar.Writer
	time time.Time
}

// NewWriter returns a writer to w.
func NewWriter(w io.Writer, at time.Time) *Writer {
	return &Writer{tar.NewWriter(w), at.Truncate(time.Second)}
}

// Add writes a file of a known size.
func (w *Writer) Add(name string, size int64, data io.Reader) error {
	if err := w.out.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: w.time}); err != nil {
		return err
	}
	_, err := io.CopyN(w.out, data, size)
	return err
}

// Flush pads the last file, so that what has been written can be read.
func (w *Writer) Flush() error { return w.out.Flush() }

// Close ends the tar file.
func (w *Writer) Close() error { return w.out.Close() }
