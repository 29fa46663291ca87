// Package show writes dsm's results as text for a person. Recorded text is escaped
// on the way, so that it can neither steer a terminal nor pass for dsm's own words.
//
// Most functions return no error: the writer must keep its first one.
package show

import (
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// Palette colours text, or leaves it alone. What it colours it also escapes, so
// colours do not nest. By git's habit, IDs are yellow and places cyan.
type Palette bool

// Red marks a failure, or a line that was removed.
func (p Palette) Red(s string) string { return p.paint("31", s) }

// Alarm marks evidence that fails.
func (p Palette) Alarm(s string) string { return p.paint("1;31", s) }

// Green marks a success, or a line that was added.
func (p Palette) Green(s string) string { return p.paint("32", s) }

// Yellow marks an ID or a warning.
func (p Palette) Yellow(s string) string { return p.paint("33", s) }

// Cyan marks a place.
func (p Palette) Cyan(s string) string { return p.paint("36", s) }

// Magenta marks who acted: a session, an agent or a model.
func (p Palette) Magenta(s string) string { return p.paint("35", s) }

// Bold marks a heading.
func (p Palette) Bold(s string) string { return p.paint("1", s) }

// Dim marks a detail.
func (p Palette) Dim(s string) string { return p.paint("2", s) }

// Status colours a word with which dsm judges. One in capitals is a verdict.
func (p Palette) Status(word string) string {
	switch word {
	case "OK", "PINNED_OK", "VALID", "COMPLIANT", "INTACT", "verified", "active":
		return p.Green(word)
	case "AHEAD_OF_PIN", "revoked":
		return p.Yellow(word)
	case "broken", "broken_chain", "failed", "not_found", strings.ToUpper(word):
		return p.Alarm(word)
	}
	return word
}

// Label colours the word that opens a line of dsm's own, if it calls for attention.
func (p Palette) Label(word string) string {
	switch word {
	case "dsm", "error", "finding", "problem", "violation", "missing":
		return p.Red(word)
	case "note", "warning", "pending", "waiting", "unchecked":
		return p.Yellow(word)
	case "hint", "next":
		return p.Cyan(word)
	}
	return word
}

func (p Palette) paint(code, s string) string {
	if !p || s == "" {
		return s
	}
	return "\x1b[" + code + "m" + text.Text(s) + "\x1b[m"
}
