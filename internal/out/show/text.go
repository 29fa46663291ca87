package show

import (
	"fmt"
	"io"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/objects"
)

// Size returns a size such as "812 B" or "1.4 MiB".
func Size(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

// Time returns a time in UTC to the second, or "" for no time.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// Field writes a line of "name: value" unless the value is empty.
func Field(w io.Writer, name, value string) {
	if value != "" {
		fmt.Fprintf(w, "%s: %s\n", name, text.Line(value))
	}
}

// Duration returns a duration to the millisecond, or from a minute on to the second.
func Duration(d time.Duration) string {
	if d.Abs() < time.Minute {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// ShortID returns the start of an ID, or "-" for none.
func ShortID(id objects.ID) string {
	if id.IsZero() {
		return "-"
	}
	return id.Short()
}

// Remark is a Field that stands out by its label.
func Remark(w io.Writer, p Palette, label, value string) { Field(w, p.Label(label), value) }

// StatusField is a Field whose value is a word with which dsm judges.
func StatusField[S ~string](w io.Writer, p Palette, name string, status S) {
	fmt.Fprintf(w, "%s: %s\n", name, p.Status(text.Line(string(status))))
}
