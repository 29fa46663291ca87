// Package text makes recorded text safe to show. An agent, or whoever fed
// it, chose that text, so it must not be able to move the cursor, reorder a
// line or pass for a line of dsm's own.
//
// An unsafe character becomes its JSON escape, so JSON that passes through
// [Text] or a [Writer] keeps its value. A byte that is not UTF-8 becomes \xNN.
package text

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// Line returns s as a single line: line breaks and tabs are escaped too.
func Line(s string) string { return escape(s, false) }

// Text returns s with its line feeds and tabs kept.
func Text(s string) string { return escape(s, true) }

// Markdown returns s as a single line that Markdown renders literally. It is
// meant for the middle of a line or a table cell, not for a code span.
func Markdown(s string) string {
	var out strings.Builder
	for _, r := range Line(s) {
		if strings.ContainsRune("\\`*_[]<>&|~#!$", r) {
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}

func escape(s string, keepLayout bool) string {
	if out, copied := escapeUpTo(nil, s, keepLayout); copied > 0 {
		return string(append(out, s[copied:]...))
	}
	return s
}

// escapeUpTo appends s as far as its last unsafe character, and returns how far that is.
func escapeUpTo[S string | []byte](out []byte, s S, keepLayout bool) (_ []byte, copied int) {
	for i := 0; i < len(s); {
		if c := s[i]; ' ' <= c && c <= '~' || keepLayout && (c == '\n' || c == '\t') {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(string(s[i:min(i+utf8.UTFMax, len(s))]))
		if invalid := r == utf8.RuneError && size == 1; invalid {
			out = fmt.Appendf(append(out, s[copied:i]...), `\x%02x`, s[i])
			copied = i + size
		} else if isControl(r) {
			out = appendEscape(append(out, s[copied:i]...), r)
			copied = i + size
		}
		i += size
	}
	return out, copied
}

func isControl(r rune) bool {
	switch {
	case r < ' ', 0x7f <= r && r <= 0x9f: // C0, DEL, C1
		return true
	case r == 0x2028, r == 0x2029: // line and paragraph separators
		return true
	case r == 0x061c, r == 0x200e, r == 0x200f, 0x202a <= r && r <= 0x202e, 0x2066 <= r && r <= 0x2069: // Bidi_Control
		return true
	}
	return false
}

func appendEscape(dst []byte, r rune) []byte {
	switch r {
	case '\n':
		return append(dst, `\n`...)
	case '\r':
		return append(dst, `\r`...)
	case '\t':
		return append(dst, `\t`...)
	}
	return fmt.Appendf(dst, `\u%04x`, r)
}

// Writer applies [Text] to a stream.
type Writer struct {
	w       io.Writer
	partial []byte // the start of a character that the next write may finish
	escaped []byte // kept for its room
}

// NewWriter returns a Writer that writes to w.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

func (w *Writer) Write(p []byte) (n int, err error) {
	// Escaping copies, so a large write goes in steps.
	for step := range slices.Chunk(p, 64<<10) {
		if err := w.write(step); err != nil {
			return n, err
		}
		n += len(step)
	}
	return n, nil
}

func (w *Writer) write(p []byte) error {
	w.partial = append(w.partial, p...)
	whole := len(w.partial)
	for i := whole - 1; i >= max(0, whole-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(w.partial[i]) {
			if !utf8.FullRune(w.partial[i:]) {
				whole = i
			}
			break
		}
	}
	return w.emit(whole)
}

// Close writes out an unfinished last character. It leaves the underlying
// writer open.
func (w *Writer) Close() error { return w.emit(len(w.partial)) }

func (w *Writer) emit(n int) error {
	if n == 0 {
		return nil
	}
	out, copied := escapeUpTo(w.escaped[:0], w.partial[:n], true)
	w.escaped = append(out, w.partial[copied:n]...)
	_, err := w.w.Write(w.escaped)
	w.partial = append(w.partial[:0], w.partial[n:]...)
	return err
}
