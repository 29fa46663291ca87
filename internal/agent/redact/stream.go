package redact

import (
	"bytes"
	"io"
)

const (
	// window is how much of a stream is searched at once.
	window = 1 << 20
	// overlap is how much of that is searched again with what follows, and so
	// the length of the longest secret that is sure to be found whole.
	overlap = 64 << 10
)

// Writer redacts a stream of any length in bounded memory.
type Writer struct {
	// Count is the number of secrets so far.
	Count int

	redactor Redactor
	out      io.Writer
	held     []byte
}

// NewWriter returns a writer that passes what it is given to out, redacted.
func (r Redactor) NewWriter(out io.Writer) *Writer { return &Writer{redactor: r, out: out} }

func (w *Writer) Write(data []byte) (int, error) {
	if w.redactor.off {
		return w.out.Write(data)
	}
	if w.redactor.withholds {
		return len(data), w.withhold(data)
	}
	if w.held = append(w.held, data...); len(w.held) < window {
		return len(data), nil
	}
	cut := len(w.held) - overlap
	if n := bytes.LastIndexByte(w.held[cut-overlap:cut], '\n'); n >= 0 {
		cut += n + 1 - overlap
	}
	// A secret at the cut, or so close behind it that its name may not be, goes out now.
	var edits []edit
	w.redactor, edits = w.redactor.twice(func(r Redactor) []edit { return merge(r.privateKeys(r.inText(w.held, 1), w.held)) })
	for i, e := range edits {
		if e.start >= cut+3*maxName || e.start >= cut && e.end == len(w.held) {
			edits = edits[:i]
			break
		}
		cut = max(cut, e.end)
	}
	err := w.send(w.held[:cut], edits)
	w.held = append(w.held[:0], w.held[cut:]...)
	return len(data), err
}

// withhold puts one mark for all of a stream.
func (w *Writer) withhold(data []byte) error {
	if w.Count > 0 || len(data) == 0 {
		return nil
	}
	return w.send(data, []edit{{end: len(data)}})
}

func (w *Writer) send(data []byte, edits []edit) error {
	clean, secrets := apply(data, edits)
	w.Count += secrets
	_, err := w.out.Write(clean)
	return err
}

// Flush writes what was held back. It ends the stream.
func (w *Writer) Flush() error {
	rest := w.held
	w.held = nil
	_, edits := w.redactor.twice(func(r Redactor) []edit { return r.find(rest, 1) })
	return w.send(rest, edits)
}
