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
	var out []byte
	copied := 0
	for i := 0; i < len(s); {
		if c := s[i]; ' ' <= c && c <= '~' || keepLayout && (c == '\n' || c == '\t') {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		if invalid := r == utf8.RuneError && size == 1; invalid {
			out = fmt.Appendf(append(out, s[copied:i]...), `\x%02x`, s[i])
			copied = i + size
		} else if isControl(r) {
			out = appendEscape(append(out, s[copied:i]...), r)
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	return string(append(out, s[copied:]...))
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
}

// NewWriter returns a Writer that writes to w.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

func (w *Writer) Write(p []byte) (int, error) {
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
	if err := w.emit(whole); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Close writes out an unfinished last character. It leaves the underlying
// writer open.
func (w *Writer) Close() error { return w.emit(len(w.partial)) }

func (w *Writer) emit(n int) error {
	if n == 0 {
		return nil
	}
	_, err := io.WriteString(w.w, Text(string(w.partial[:n])))
	w.partial = append(w.partial[:0], w.partial[n:]...)
	return err
}
