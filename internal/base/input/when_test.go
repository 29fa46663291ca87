package input

import (
	"errors"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
)

var now = time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 2*3600))

func TestStartAndEnd(t *testing.T) {
	for _, c := range []struct{ text, start, end string }{
		{"now", "2026-03-10T10:00:00Z", ""},
		{"2h", "2026-03-10T08:00:00Z", ""},
		{"1h30m", "2026-03-10T08:30:00Z", ""},
		{"7d", "2026-03-03T10:00:00Z", ""},
		{"1 Week ago", "2026-03-03T10:00:00Z", ""},
		{"2.months.ago", "2026-01-10T10:00:00Z", ""},
		{"90 seconds", "2026-03-10T09:58:30Z", ""},
		{"today", "2026-03-09T22:00:00Z", "2026-03-10T21:59:59.999999999Z"},
		{"yesterday", "2026-03-08T22:00:00Z", "2026-03-09T21:59:59.999999999Z"},
		{"2026-03-01", "2026-02-28T22:00:00Z", "2026-03-01T21:59:59.999999999Z"},
		{"2026-03-01 14:30", "2026-03-01T12:30:00Z", "2026-03-01T12:30:59.999999999Z"},
		{"2026-03-01T14:30:05Z", "2026-03-01T14:30:05Z", "2026-03-01T14:30:05.999999999Z"},
		{"2026-03-01t14:30:05.25-05:00", "2026-03-01T19:30:05.25Z", ""},
	} {
		if c.end == "" {
			c.end = c.start
		}
		start, err1 := StartOf(c.text, now)
		end, err2 := EndOf(c.text, now)
		got := [2]string{start.UTC().Format(time.RFC3339Nano), end.UTC().Format(time.RFC3339Nano)}
		if err := errors.Join(err1, err2); err != nil || got != [2]string{c.start, c.end} {
			t.Errorf("%s: got %v, %v; want %s to %s", c.text, got, err, c.start, c.end)
		}
	}
}

func TestRefusesWhatItWouldHaveToGuess(t *testing.T) {
	for _, text := range []string{"", "01/02/2026", "2026", "0", "-2h", "2026-02-30", "soon", "99999999999 hours"} {
		if got, err := EndOf(text, now); !errors.Is(err, fault.ErrInvalid) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
