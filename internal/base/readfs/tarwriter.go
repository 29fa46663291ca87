package readfs

import (
	"archive/tar"
	"io"
	"time"
)

// TarWriter writes plain files that all carry one time and no owner.
type TarWriter struct {
	out  *tar.Writer
	time time.Time
}

// NewTarWriter returns a writer to w.
func NewTarWriter(w io.Writer, at time.Time) *TarWriter {
	return &TarWriter{tar.NewWriter(w), at.Truncate(time.Second)}
}

// Add writes a file of a known size.
func (w *TarWriter) Add(name string, size int64, data io.Reader) error {
	if err := w.out.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: w.time}); err != nil {
		return err
	}
	_, err := io.CopyN(w.out, data, size)
	return err
}

// Flush pads the last file, so that what has been written can be read.
func (w *TarWriter) Flush() error { return w.out.Flush() }

// Close ends the tar file.
func (w *TarWriter) Close() error { return w.out.Close() }
