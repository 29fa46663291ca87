package show

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

// Position returns the REV that names a record by its place.
func Position(r *objects.Record) string { return fmt.Sprintf("%s@%d", text.Line(r.Shard), r.Seq) }

// UnverifiedMark follows an entry's position, where no recorded text can stand.
func UnverifiedMark(p Palette, reason string) string {
	if reason == "" {
		return ""
	}
	return " " + p.Alarm("UNVERIFIED")
}

// Oneline writes a record as "log --oneline" shows it.
func Oneline(w io.Writer, p Palette, r *objects.Record) {
	content := gistLine(r) + attachedText(r)
	fmt.Fprintf(w, "%s %s%s %s %s %s\n", p.Yellow(r.ID.Short()), p.Cyan(Position(r)), UnverifiedMark(p, r.Unverified), Time(r.Time), text.Line(r.Type), text.Line(content))
}

// Entry writes a record as "log" shows it, or in full as "show" does. The
// content is indented, so that it cannot pass for a header or another entry.
func Entry(w io.Writer, p Palette, r *objects.Record, full bool) { EntryIn(w, p, "", r, full) }

// EntryIn is [Entry] that names the record's repository.
func EntryIn(w io.Writer, p Palette, repository string, r *objects.Record, full bool) {
	painted := func(paint func(string) string, name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s %s\n", name+":", paint(text.Line(value)))
		}
	}
	header := func(name, value string) { painted(func(s string) string { return s }, name, value) }
	fmt.Fprintf(w, "%s (%s)%s\n", p.Yellow("entry "+r.ID.String()), p.Cyan(Position(r)), UnverifiedMark(p, r.Unverified))
	painted(p.Alarm, "Problem", r.Unverified)
	painted(p.Cyan, "Repo", repository)
	header("Date", r.Time.UTC().Format(time.RFC3339Nano))
	painted(p.Bold, "Type", r.Type)
	header("Source", r.Source)
	painted(p.Magenta, "Session", r.SessionID)
	if full {
		painted(p.Dim, "Key", r.Key)
		painted(p.Dim, "Parent", idText(r.Prev))
		painted(p.Dim, "Body", idText(r.BodyID))
		header("Aka", r.Aka)
	}
	for _, link := range r.Links {
		painted(p.Yellow, "Link", link.String())
	}
	for _, blob := range r.Blobs {
		header("Attached", fmt.Sprintf("%s %s (%s)", blob.ID, blob.Name, Size(blob.Size)))
	}
	if string(r.Metadata) != "{}" {
		header("Metadata", string(r.Metadata))
	}
	fmt.Fprintln(w)
	// The content may be very large, so it is escaped as it is written.
	safe := text.NewWriter(w)
	label, content := contentOf(r, full)
	for line := range bytes.Lines(content) {
		_, _ = safe.Write([]byte("    " + label))
		_, _ = safe.Write(bytes.TrimSuffix(line, []byte("\n")))
		_, _ = safe.Write([]byte("\n"))
		label = ""
	}
}

func idText(id objects.ID) string {
	if id.IsZero() {
		return ""
	}
	return id.String()
}

// contentOf returns a string's text, and any other content as JSON. A label names its encoding.
func contentOf(r *objects.Record, indent bool) (label string, content []byte) {
	text, isString := jsonx.StringBytes(r.Content)
	switch {
	case r.Erased:
		return "", []byte("(" + trail.Absence(r) + ")")
	case r.Encoding != "" && len(text) == 0:
		return "", []byte("(" + r.Encoding + ") ")
	case r.Encoding != "":
		return "(" + r.Encoding + ") ", text
	case isString:
		return "", text
	case indent:
		return "", Indented(r.Content)
	}
	return "", r.Content
}

// Indented lays JSON out for reading. Indentation multiplies the size by the
// depth, so a value too large to read anyway stays as it is.
func Indented(value []byte) []byte {
	var out bytes.Buffer
	if len(value) > 64<<10 || json.Indent(&out, value, "", "  ") != nil {
		return value
	}
	return out.Bytes()
}

func attachedText(r *objects.Record) (text string) {
	for _, blob := range r.Blobs {
		text += " [" + blob.Name + "]"
	}
	return text
}
