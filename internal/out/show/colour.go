// Package show writes dsm's results as text for a person. Recorded text is escaped
// on the way, so that it can neither steer a terminal nor pass for dsm's own words.
//
// Most functions return no error: the writer must keep its first one.
package show

import "github.com/dsmlog/dsm/internal/base/text"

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

func (p Palette) paint(code, s string) string {
	if !p || s == "" {
		return s
	}
	return "\x1b[" + code + "m" + text.Text(s) + "\x1b[m"
}
