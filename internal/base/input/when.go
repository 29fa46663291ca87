package input

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

const day = 24 * time.Hour

// StartOf returns the first instant of what text names: an age such as "2h" or
// "3 days ago", "today", a date or time, or RFC 3339. Ages count back from now,
// whose zone is that of any text without one.
func StartOf(text string, now time.Time) (time.Time, error) {
	start, _, err := parseTime(text, now)
	return start, err
}

// EndOf returns the last instant of what text names. A date lasts all day, and a
// time without a fraction lasts its whole second or minute, so that a time
// copied from a listing includes the entry it was copied from.
func EndOf(text string, now time.Time) (time.Time, error) {
	start, length, err := parseTime(text, now)
	switch length {
	case 0:
		return start, err
	case day: // not always 24 hours
		return start.AddDate(0, 0, 1).Add(-1), nil
	}
	return start.Add(length - 1), nil
}

func parseTime(text string, now time.Time) (start time.Time, length time.Duration, err error) {
	words := strings.ToLower(strings.TrimSpace(text))
	year, month, date := now.Date()
	switch words {
	case "now":
		return now, 0, nil
	case "today":
		return time.Date(year, month, date, 0, 0, 0, 0, now.Location()), day, nil
	case "yesterday":
		return time.Date(year, month, date-1, 0, 0, 0, 0, now.Location()), day, nil
	}
	if start, ok := ago(words, now); ok {
		return start, 0, nil
	}
	stamp := strings.Replace(strings.ToUpper(words), " ", "T", 1)
	for _, form := range []struct {
		layout string
		length time.Duration
	}{
		{time.DateOnly, day},
		{time.RFC3339, time.Second},
		{"2006-01-02T15:04:05", time.Second},
		{"2006-01-02T15:04Z07:00", time.Minute},
		{"2006-01-02T15:04", time.Minute},
	} {
		if start, err := time.ParseInLocation(form.layout, stamp, now.Location()); err == nil {
			if strings.ContainsAny(stamp, ".,") {
				return start, 0, nil
			}
			return start, form.length, nil
		}
	}
	return time.Time{}, 0, fault.Invalid("%.80q is not a time", text).
		WithHint("write an age such as 2h or 7d, a date such as 2026-03-01, or a time such as 2026-03-01T14:30:00Z")
}

// ago reads "1h30m", "7d", "2 weeks ago" and git's "2.weeks.ago".
func ago(words string, now time.Time) (time.Time, bool) {
	words = strings.TrimRight(strings.TrimSuffix(words, "ago"), " .")
	if age, err := time.ParseDuration(words); err == nil && age > 0 {
		return now.Add(-age), true
	}
	unit := strings.TrimLeft(words, "0123456789")
	n, err := strconv.Atoi(strings.TrimSuffix(words, unit))
	if err != nil || n > math.MaxInt32/3600 {
		return time.Time{}, false
	}
	switch strings.TrimSuffix(strings.TrimLeft(unit, " ."), "s") {
	case "sec", "second":
		return now.Add(-time.Duration(n) * time.Second), true
	case "min", "minute":
		return now.Add(-time.Duration(n) * time.Minute), true
	case "hour":
		return now.Add(-time.Duration(n) * time.Hour), true
	case "d", "day":
		return now.AddDate(0, 0, -n), true
	case "w", "week":
		return now.AddDate(0, 0, -7*n), true
	case "month":
		return now.AddDate(0, -n, 0), true
	case "y", "year":
		return now.AddDate(-n, 0, 0), true
	}
	return time.Time{}, false
}
