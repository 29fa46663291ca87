package input

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// Age reads a length of time such as "90d", "18 months" or "7y". A year has 365.25 days,
// a month is a twelfth of that, and both are rounded up to whole days. A bare "m" is
// refused, since six minutes must not be taken for six months.
func Age(text string) (time.Duration, error) {
	const year = 365*day + day/4
	words := strings.ToLower(strings.TrimSpace(text))
	rest := strings.TrimLeft(words, "0123456789")
	n, err := strconv.ParseInt(strings.TrimSuffix(words, rest), 10, 64)
	var unit time.Duration
	switch strings.TrimSpace(rest) {
	case "s", "sec", "second", "seconds":
		unit = time.Second
	case "min", "minute", "minutes":
		unit = time.Minute
	case "h", "hour", "hours":
		unit = time.Hour
	case "d", "day", "days":
		unit = day
	case "w", "week", "weeks":
		unit = 7 * day
	case "mo", "month", "months":
		unit = year / 12
	case "y", "year", "years":
		unit = year
	}
	switch {
	case words == "0":
		return 0, nil
	case err != nil || unit == 0 || n > int64((math.MaxInt64-day)/unit):
		return 0, fault.Invalid("%.80q is not an age", text).WithHint("write a whole number and a unit, such as 30min, 12h, 90d, 18mo or 7y")
	case unit > day:
		return (time.Duration(n)*unit + day - 1).Truncate(day), nil
	}
	return time.Duration(n) * unit, nil
}
