package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

// position returns the REV that names a record by its place.
func position(r *objects.Record) string { return fmt.Sprintf("%s@%d", text.Line(r.Shard), r.Seq) }

// unverifiedMark follows an entry's position, where no recorded text can stand.
func unverifiedMark(p palette, reason string) string {
	if reason == "" {
		return ""
	}
	return " " + p.red("UNVERIFIED")
}

// writeOneline writes a record as "log --oneline" shows it.
func writeOneline(w io.Writer, p palette, r *objects.Record) {
	const width = 100
	content := contentText(r, false)
	if len(content) > width {
		end := width
		for end > 0 && !utf8.RuneStart(content[end]) {
			end--
		}
		content = content[:end] + "…"
	}
	content += attachedText(r)
	fmt.Fprintf(w, "%s %s%s %s %s %s\n", p.yellow(r.ID.Short()), p.cyan(position(r)), unverifiedMark(p, r.Unverified), toSecond(r.Time), text.Line(r.Type), text.Line(content))
}

// writeEntry writes a record as "log" shows it, or in full as "show" does. The
// content is indented, so that it cannot pass for a header or another entry.
func writeEntry(w io.Writer, p palette, r *objects.Record, full bool) {
	header := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%-9s %s\n", name+":", text.Line(value))
		}
	}
	fmt.Fprintf(w, "%s (%s)%s\n", p.yellow("entry "+r.ID.String()), p.cyan(position(r)), unverifiedMark(p, r.Unverified))
	header("Problem", r.Unverified)
	header("Date", r.Time.UTC().Format(time.RFC3339Nano))
	header("Type", r.Type)
	header("Source", r.Source)
	header("Session", r.SessionID)
	if full {
		header("Key", r.Key)
		header("Parent", idText(r.Prev))
		header("Body", idText(r.BodyID))
		header("Aka", r.Aka)
	}
	for _, link := range r.Links {
		header("Link", link.String())
	}
	for _, blob := range r.Blobs {
		header("Attached", fmt.Sprintf("%s %s (%s)", blob.ID, blob.Name, byteSize(blob.Size)))
	}
	if string(r.Metadata) != "{}" {
		header("Metadata", string(r.Metadata))
	}
	fmt.Fprintln(w)
	for line := range strings.Lines(text.Text(contentText(r, full))) {
		fmt.Fprintf(w, "    %s\n", strings.TrimSuffix(line, "\n"))
	}
}

func idText(id objects.ID) string {
	if id.IsZero() {
		return ""
	}
	return id.String()
}

// contentText returns a string's text, and any other content as JSON.
func contentText(r *objects.Record, indent bool) string {
	text, isString := jsonx.String(r.Content)
	switch {
	case r.Erased:
		return "(erased)"
	case r.Encoding != "":
		return "(" + r.Encoding + ") " + text
	case isString:
		return text
	case indent:
		return string(indented(r.Content))
	}
	return string(r.Content)
}

// indented lays JSON out for reading. Indentation multiplies the size by the
// depth, so a value too large to read anyway stays as it is.
func indented(value []byte) []byte {
	var out bytes.Buffer
	if len(value) > 64<<10 || json.Indent(&out, value, "", "  ") != nil {
		return value
	}
	return out.Bytes()
}
