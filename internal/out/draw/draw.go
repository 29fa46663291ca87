// Package draw is what the report and the viewer share: one way to draw a step, a
// verdict, a chart and a decision, with one style sheet.
//
// Three things keep recorded text from becoming anything else. Templates and [markup]
// escape it, [Write] keeps it from reordering what is around it, and should both
// fail, each page's policy runs no other script and loads nothing.
package draw

import (
	"bufio"
	_ "embed"
	"errors"
	"html/template"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

var (
	//go:embed parts.html
	parts string
	// Style is the style sheet.
	//
	//go:embed style.css
	Style string
	// Script defines markWords.
	//
	//go:embed script.js
	Script string
)

// Templates parses a page's templates beside the shared ones, which give times in a zone.
func Templates(page string, zone *time.Location, own template.FuncMap) (*template.Template, error) {
	format := func(layout string) func(time.Time) string {
		return func(t time.Time) string { return t.In(zone).Format(layout) }
	}
	return template.New("page").Funcs(template.FuncMap{
		"number": text.Number[int], "size": text.Number[uint64], "bytes": text.Number[int64], "count": Count[int], "counted": Count[uint64], "duration": Duration,
		"moment": format(time.DateTime), "precise": format("2006-01-02 15:04:05.000000"), "clock": format(time.TimeOnly), "date": format(time.DateOnly),
	}).Funcs(own).Parse(page + parts)
}

// Write renders one of the templates.
func Write(w io.Writer, t *template.Template, name string, data any) error {
	safe := text.NewWriter(w)
	buffered := bufio.NewWriterSize(safe, 64<<10)
	if err := t.ExecuteTemplate(buffered, name, data); err != nil {
		return err
	}
	return errors.Join(buffered.Flush(), safe.Close())
}
