package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

// Write sends bytes to stdout, or to its pager, as they are. The command fails if a write does,
// whether or not it looks at the error.
func (e *Env) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.writeErr != nil {
		return 0, e.writeErr
	}
	e.clearProgress()
	n, err := e.write(p)
	e.writeErr = err
	return n, err
}

// Printf writes to stdout. Pass recorded text through package text first.
func (e *Env) Printf(format string, args ...any) { _, _ = fmt.Fprintf(e, format, args...) }

// PrintID prints a new entry's ID alone on a line.
func (e *Env) PrintID(id objects.ID) { e.Printf("%s\n", id) }

// PrintJSON prints a value as one line of JSON.
func (e *Env) PrintJSON(value any) error {
	return e.Stream(func(w *bufio.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	})
}

// Stream is Escaped with no pager, for JSON and stored bytes.
func (e *Env) Stream(write func(w *bufio.Writer) error) error {
	e.mu.Lock()
	e.unpaged = true
	e.mu.Unlock()
	return e.Escaped(write)
}

// Escaped gives write a buffered stdout for recorded data. A pipe or a file gets
// the exact bytes; a terminal gets control characters escaped.
func (e *Env) Escaped(write func(w *bufio.Writer) error) error {
	var out io.Writer = e
	if IsTerminal(e.Stdout) {
		safe := text.NewWriter(e)
		defer func() { _ = safe.Close() }() // Write keeps the error
		out = safe
	}
	return buffered(out, write)
}

// Buffered gives write a buffered stdout. Recorded text must already be safe, since colours pass through.
func (e *Env) Buffered(write func(w *bufio.Writer) error) error { return buffered(e, write) }

// List is Stream for JSON, and Buffered for text.
func (e *Env) List(asJSON bool, write func(w *bufio.Writer) error) error {
	if asJSON {
		return e.Stream(write)
	}
	return e.Buffered(write)
}

func buffered(out io.Writer, write func(w *bufio.Writer) error) error {
	w := bufio.NewWriterSize(out, 64<<10)
	err := write(w)
	if flushErr := w.Flush(); err == nil {
		err = flushErr
	}
	return err
}

// Notef writes a line to stderr, with control characters escaped. While a pager
// has the screen, the line waits. A label that opens the format, such as "hint:", is coloured.
func (e *Env) Notef(format string, args ...any) {
	line := text.Text(fmt.Sprintf(format, args...)) + "\n"
	if label, _, ok := strings.Cut(format, ": "); ok && strings.HasPrefix(line, label) {
		line = e.coloursOf(e.Stderr).Label(label) + line[len(label):]
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.pager != nil {
		e.pager.notes.WriteString(line)
		return
	}
	e.clearProgress()
	_, _ = io.WriteString(e.Stderr, line)
}

// Progress returns a callback that draws "label: 42% (420/1000)" on stderr, if
// that is a terminal and the work takes long enough to wonder about.
func (e *Env) Progress(label string) func(done, total uint64) {
	const firstDelay, interval = 500 * time.Millisecond, 100 * time.Millisecond
	if !isScreen(e.Stderr) {
		return func(uint64, uint64) {}
	}
	next := time.Now().Add(firstDelay)
	return func(done, total uint64) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.pager != nil || time.Now().Before(next) {
			return
		}
		next, e.progressing = time.Now().Add(interval), true
		count := fmt.Sprint(done)
		if total > 0 {
			count = fmt.Sprintf("%d%% (%d/%d)", min(done, total)*100/total, done, total)
		}
		_, _ = fmt.Fprintf(e.Stderr, "\r%s: %s\x1b[K", label, count)
	}
}

func (e *Env) clearProgress() {
	if e.progressing {
		e.progressing = false
		_, _ = io.WriteString(e.Stderr, "\r\x1b[K")
	}
}
