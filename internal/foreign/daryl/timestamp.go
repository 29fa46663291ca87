package daryl

import (
	"bytes"
	"time"
	"unicode/utf8"
)

// timestamp is a Python datetime. The hash covers the offset as well as the
// instant, and whether there is an offset at all.
type timestamp struct {
	wall   time.Time // the reading of the clock, held as if in UTC
	offset time.Duration
	aware  bool
}

// instant takes a time without an offset as UTC, which is what Daryl writes.
func (t timestamp) instant() time.Time { return t.wall.Add(-t.offset) }

// appendISO appends what Python's isoformat returns.
func (t timestamp) appendISO(dst []byte) []byte {
	dst = t.wall.AppendFormat(dst, time.RFC3339)
	dst = appendMicroseconds(dst[:len(dst)-len("Z")], t.wall.Nanosecond())
	if !t.aware {
		return dst
	}
	sign, offset := byte('+'), t.offset.Abs()
	if t.offset < 0 {
		sign = '-'
	}
	dst = appendDigits(append(dst, sign), int(offset/time.Hour), 10)
	dst = appendDigits(append(dst, ':'), int(offset%time.Hour/time.Minute), 10)
	if rest := offset % time.Minute; rest != 0 {
		dst = appendDigits(append(dst, ':'), int(rest/time.Second), 10)
		dst = appendMicroseconds(dst, int(rest%time.Second))
	}
	return dst
}

func appendMicroseconds(dst []byte, nanoseconds int) []byte {
	if nanoseconds == 0 {
		return dst
	}
	return appendDigits(append(dst, '.'), nanoseconds/1000, 100000)
}

// appendDigits appends the digits of n from the given power of ten down.
func appendDigits(dst []byte, n, unit int) []byte {
	const digits = "0123456789"
	for ; unit > 0; unit /= 10 {
		dst = append(dst, digits[n/unit%10])
	}
	return dst
}

// parseTimestamp reads what Python's fromisoformat reads, less the spellings
// that say more than Python keeps or that ISO 8601 reads another way: digits
// past the microseconds, a fraction of an hour or minute, an offset minute 60.
func parseTimestamp(text []byte) (timestamp, bool) {
	r := timeReader{rest: text}
	t := timestamp{wall: r.date()}
	if len(r.rest) > 0 {
		_, size := utf8.DecodeRune(r.rest) // any character parts date and time
		r.rest = r.rest[size:]
		t.wall = t.wall.Add(r.clock())
		t.aware = len(r.rest) > 0
		switch {
		case r.skip('Z'):
		case r.skip('+'):
			t.offset = r.clock()
		case r.skip('-'):
			t.offset = -r.clock()
		}
	}
	return t, !r.failed && len(r.rest) == 0 && t.wall.Year() <= 9999
}

// timeReader consumes a timestamp from the front and remembers any failure.
type timeReader struct {
	rest   []byte
	failed bool
}

func (r *timeReader) skip(c byte) bool {
	if len(r.rest) == 0 || r.rest[0] != c {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

func (r *timeReader) atDigit() bool { return len(r.rest) > 0 && r.rest[0]-'0' <= 9 }

func (r *timeReader) require(ok bool) { r.failed = r.failed || !ok }

func (r *timeReader) number(digits, least, most int) int {
	n := 0
	for ; digits > 0 && r.atDigit(); digits-- {
		n, r.rest = n*10+int(r.rest[0]-'0'), r.rest[1:]
	}
	r.require(digits == 0 && least <= n && n <= most)
	return n
}

// another steps to the next field, if there is one, past sep if fields are parted.
func (r *timeReader) another(parted bool, sep byte) bool {
	if parted {
		return r.skip(sep)
	}
	return r.atDigit()
}

func (r *timeReader) date() time.Time {
	year := r.number(4, 1, 9999)
	parted := r.skip('-')
	if r.skip('W') {
		week, weekday := r.number(2, 1, 53), 1
		if r.another(parted, '-') {
			weekday = r.number(1, 1, 7)
		}
		inWeekOne := time.Date(year, time.January, 4, 0, 0, 0, 0, time.UTC)
		date := inWeekOne.AddDate(0, 0, (week-1)*7+weekday-1-(int(inWeekOne.Weekday())+6)%7)
		_, actual := date.ISOWeek()
		r.require(actual == week)
		return date
	}
	month := r.number(2, 1, 12)
	r.require(r.another(parted, '-'))
	day := r.number(2, 1, 31)
	date := time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
	r.require(day <= 28 || date.Day() == day)
	return date
}

// clock reads a time of day or the size of an offset.
func (r *timeReader) clock() time.Duration {
	d := time.Duration(r.number(2, 0, 23)) * time.Hour
	parted := bytes.HasPrefix(r.rest, []byte(":"))
	for _, unit := range [...]time.Duration{time.Minute, time.Second} {
		if !r.another(parted, ':') {
			return d
		}
		d += time.Duration(r.number(2, 0, 59)) * unit
	}
	if r.skip('.') || r.skip(',') {
		r.require(r.atDigit())
		for unit := time.Second / 10; unit >= time.Microsecond && r.atDigit(); unit /= 10 {
			d += time.Duration(r.number(1, 0, 9)) * unit
		}
		r.rest = bytes.TrimLeft(r.rest, "0")
	}
	return d
}
