package main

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
func (e *env) Write(p []byte) (int, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.writeErr != nil {
		return 0, e.writeErr
	}
	e.clearProgress()
	n, err := e.stdout.Write(p)
	e.writeErr = err
	return n, err
}

// printf writes to stdout. Pass recorded text through package safetext first.
func (e *env) printf(format string, args ...any) { _, _ = fmt.Fprintf(e, format, args...) }

// printID prints a new entry's ID alone on a line.
func (e *env) printID(id objects.ID) { e.printf("%s\n", id) }

// printJSON prints a value as one line of JSON.
func (e *env) printJSON(value any) error {
	return e.stream(func(w *bufio.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	})
}

// stream gives write a buffered stdout for recorded data. A pipe or a file gets
// the exact bytes; a terminal gets control characters escaped.
func (e *env) stream(write func(w *bufio.Writer) error) error {
	var out io.Writer = e
	if isTerminal(e.stdout) {
		safe := text.NewWriter(e)
		defer func() { _ = safe.Close() }() // Write keeps the error
		out = safe
	}
	return buffered(out, write)
}

func buffered(out io.Writer, write func(w *bufio.Writer) error) error {
	w := bufio.NewWriterSize(out, 64<<10)
	err := write(w)
	if flushErr := w.Flush(); err == nil {
		err = flushErr
	}
	return err
}

// notef writes a line to stderr, with control characters escaped.
func (e *env) notef(format string, args ...any) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.clearProgress()
	_, _ = fmt.Fprintln(e.stderr, text.Text(fmt.Sprintf(format, args...)))
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// isScreen reports whether f is a terminal that understands escape sequences.
func isScreen(f *os.File) bool { return isTerminal(f) && os.Getenv("TERM") != "dumb" }

// colours returns the palette for stdout.
func (e *env) colours() show.Palette {
	return show.Palette(os.Getenv("NO_COLOR") == "" && isScreen(e.stdout))
}

// progress returns a callback that draws "label: 42% (420/1000)" on stderr, if
// that is a terminal and the work takes long enough to wonder about.
func (e *env) progress(label string) func(done, total uint64) {
	const firstDelay, interval = 500 * time.Millisecond, 100 * time.Millisecond
	if !isScreen(e.stderr) {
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
		_, _ = fmt.Fprintf(e.stderr, "\r%s: %s\x1b[K", label, count)
	}
}

func (e *env) clearProgress() {
	if e.progressing {
		e.progressing = false
		_, _ = io.WriteString(e.stderr, "\r\x1b[K")
	}
}
