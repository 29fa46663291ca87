package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
)

// Write sends bytes to stdout as they are. The command fails if a write does,
// whether or not it looks at the error.
func (e *Env) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.writeErr != nil {
		return 0, e.writeErr
	}
	e.clearProgress()
	n, err := e.Stdout.Write(p)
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

// Stream gives write a buffered stdout for recorded data. A pipe or a file gets
// the exact bytes; a terminal gets control characters escaped.
func (e *Env) Stream(write func(w *bufio.Writer) error) error {
	var out io.Writer = e
	if IsTerminal(e.Stdout) {
		safe := text.NewWriter(e)
		defer func() { _ = safe.Close() }() // Write keeps the error
		out = safe
	}
	return buffered(out, write)
}

// Buffered gives write a buffered stdout.
func (e *Env) Buffered(write func(w *bufio.Writer) error) error { return buffered(e, write) }

func buffered(out io.Writer, write func(w *bufio.Writer) error) error {
	w := bufio.NewWriterSize(out, 64<<10)
	err := write(w)
	if flushErr := w.Flush(); err == nil {
		err = flushErr
	}
	return err
}

// Notef writes a line to stderr, with control characters escaped.
func (e *Env) Notef(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.clearProgress()
	_, _ = fmt.Fprintln(e.Stderr, text.Text(fmt.Sprintf(format, args...)))
}

// IsTerminal reports whether a person is at the other end of f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// isScreen reports whether f is a terminal that understands escape sequences.
func isScreen(f *os.File) bool { return IsTerminal(f) && os.Getenv("TERM") != "dumb" }

// Colours returns the palette for stdout.
func (e *Env) Colours() show.Palette {
	return show.Palette(os.Getenv("NO_COLOR") == "" && isScreen(e.Stdout))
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
		if time.Now().Before(next) {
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
