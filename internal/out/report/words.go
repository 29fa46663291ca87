package report

import (
	"fmt"
	"strings"
	"time"
)

type integer interface{ ~int | ~int64 | ~uint64 }

// number returns "12,345".
func number[N integer](n N) string {
	digits := fmt.Sprint(n)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// count returns "1 entry" or "2 entries".
func count[N integer](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

// series returns "a, b and c", or past a few of them "a, b and 7 more".
func series(items []string) string {
	const shown = 8
	switch n := len(items); {
	case n > shown+1:
		return fmt.Sprintf("%s and %s more", strings.Join(items[:shown], ", "), number(n-shown))
	case n > 1:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
	return strings.Join(items, "")
}

func moment(t time.Time) string { return t.UTC().Format(time.DateTime) }

// period gives the date only once if it can.
func period(first, last time.Time) string {
	from, to := moment(first), moment(last)
	if from == to {
		return from
	}
	if day, clock, _ := strings.Cut(to, " "); strings.HasPrefix(from, day) {
		to = clock
	}
	return from + " to " + to
}

func duration(d time.Duration) string {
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

// selection returns words that follow "entries", or "" if all are chosen.
func selection(session string, since, until time.Time) string {
	var parts []string
	if session != "" {
		parts = append(parts, fmt.Sprintf("of session %q", session))
	}
	if !since.IsZero() {
		parts = append(parts, "from "+moment(since)+" UTC")
	}
	if !until.IsZero() {
		parts = append(parts, "up to "+moment(until)+" UTC")
	}
	return strings.Join(parts, " ")
}
