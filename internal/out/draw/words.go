package draw

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/verdict"
)

// Count returns "1 entry" or "2 entries".
func Count[N text.Integer](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return text.Number(n) + " " + many
}

// Series returns "a, b and c", or past a few of them "a, b and 7 more".
func Series(items []string) string {
	const shown = 8
	switch n := len(items); {
	case n > shown+1:
		return fmt.Sprintf("%s and %s more", strings.Join(items[:shown], ", "), text.Number(n-shown))
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

// Moment is in UTC.
func Moment(t time.Time) string { return t.UTC().Format(time.DateTime) }

// Period is in UTC, and gives the date only once if it can.
func Period(first, last time.Time) string {
	from, to := Moment(first), Moment(last)
	if from == to {
		return from
	}
	if day, clock, _ := strings.Cut(to, " "); strings.HasPrefix(from, day) {
		to = clock
	}
	return from + " to " + to
}

// Duration rounds to what a reader cares for.
func Duration(d time.Duration) string {
	switch size := d.Abs(); {
	case size < time.Millisecond:
		return "<1 ms"
	case size < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case size < 2*time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case size < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case size < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}

// Selection returns words that follow "entries", or "" if all are chosen.
func Selection(session string, since, until time.Time) string {
	var parts []string
	if session != "" {
		parts = append(parts, fmt.Sprintf("of session %q", session))
	}
	if !since.IsZero() {
		parts = append(parts, "from "+Moment(since)+" UTC")
	}
	if !until.IsZero() {
		parts = append(parts, "up to "+Moment(until)+" UTC")
	}
	return strings.Join(parts, " ")
}

// Ranges returns "entry 4" or "entries 4–7, 9".
func Ranges(list []verdict.Range) string {
	const shown = 12
	if len(list) == 1 && list[0].First == list[0].Last {
		return fmt.Sprintf("entry %d", list[0].First)
	}
	var parts []string
	var more uint64
	for i, r := range list {
		switch {
		case i >= shown:
			more += r.Last - r.First + 1
		case r.First == r.Last:
			parts = append(parts, fmt.Sprint(r.First))
		default:
			parts = append(parts, fmt.Sprintf("%d–%d", r.First, r.Last))
		}
	}
	if more > 0 {
		return fmt.Sprintf("entries %s and %s more", strings.Join(parts, ", "), text.Number(more))
	}
	return "entries " + strings.Join(parts, ", ")
}

// Brief returns "950", "12.3k" or "4.5M".
func Brief(n float64) string {
	for _, unit := range []struct {
		size float64
		sign string
	}{{1e9, "B"}, {1e6, "M"}, {1e3, "k"}} {
		if n >= unit.size*0.9995 {
			return fmt.Sprintf("%.3g%s", n/unit.size, unit.sign)
		}
	}
	return fmt.Sprintf("%.3g", n)
}

// InWords returns "tool error" for "tool_error".
func InWords(name string) string { return strings.ReplaceAll(name, "_", " ") }

// Name returns what a trail is called: its origin or, if nobody chose one, the folder or file that holds it.
func Name(origin, path string) string {
	if origin != "" && !strings.HasPrefix(origin, "dsm.invalid") {
		return origin
	} else if path == "" {
		return "Unnamed project"
	} else if strings.HasPrefix(filepath.Base(path), ".") {
		path = filepath.Dir(path)
	}
	return filepath.Base(path)
}
