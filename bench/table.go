package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

// value is a measurement and how it prints. The zero value is an empty cell.
type value struct {
	amount float64
	text   string
}

func rate(count int, elapsed time.Duration) value {
	perSecond := float64(count) / elapsed.Seconds()
	return value{perSecond, threeDigits(perSecond) + "/s"}
}

func took(elapsed time.Duration) value {
	seconds := elapsed.Seconds()
	switch {
	case elapsed < time.Millisecond:
		return value{seconds, threeDigits(seconds*1e6) + " µs"}
	case elapsed < time.Second:
		return value{seconds, threeDigits(seconds*1e3) + " ms"}
	}
	return value{seconds, threeDigits(seconds) + " s"}
}

// megabytes counts in millions of bytes.
func megabytes(bytes int64) value {
	return value{float64(bytes), threeDigits(float64(bytes)/1e6) + " MB"}
}

func byteRate(size int64, elapsed time.Duration) value {
	perSecond := megabytes(int64(float64(size) / elapsed.Seconds()))
	return value{perSecond.amount, perSecond.text + "/s"}
}

// of says whose measurement it is.
func (v value) of(name string) value { return value{v.amount, v.text + " (" + name + ")"} }

func threeDigits(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 2, 64), 64)
	if math.Abs(rounded) >= 1000 {
		return text.Number(int(rounded))
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// target is what a row must reach. The zero value is a row for information.
type target struct {
	text string
	met  func(dsm, peer float64) bool
}

// atLeast and atMost bound dsm's value divided by the peer's.
func atLeast(ratio float64) target {
	return target{fmt.Sprintf("≥ %g×", ratio), func(dsm, peer float64) bool { return dsm >= ratio*peer }}
}

func atMost(ratio float64) target {
	return target{fmt.Sprintf("≤ %g×", ratio), func(dsm, peer float64) bool { return dsm <= ratio*peer }}
}

// under bounds dsm's value itself.
func under(limit value) target {
	return target{"< " + limit.text, func(dsm, _ float64) bool { return dsm < limit.amount }}
}

// table is one suite's result.
type table struct {
	title string
	rows  [][]string
	notes []string
}

// add appends a row. Its ratio is dsm's value divided by the peer's.
func (t *table) add(work string, dsm, peer value, goal target) {
	var ratio, result string
	if peer.amount != 0 {
		ratio = threeDigits(dsm.amount/peer.amount) + "×"
	}
	if goal.met != nil {
		result = "**missed**"
		if goal.met(dsm.amount, peer.amount) {
			result = "met"
		}
	}
	t.rows = append(t.rows, []string{work, dsm.text, peer.text, ratio, goal.text, result})
}

// note adds a line beneath the table: a setting, or why a peer is absent.
func (t *table) note(format string, args ...any) {
	t.notes = append(t.notes, fmt.Sprintf(format, args...))
}

func (t *table) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "### %s\n\n| Work | dsm | Peer | Ratio | Target | Result |\n|---|--:|---|--:|---|---|\n", t.title)
	for _, row := range t.rows {
		for _, cell := range row {
			fmt.Fprintf(&out, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
		}
		out.WriteString("|\n")
	}
	if len(t.notes) > 0 {
		fmt.Fprintf(&out, "\n- %s\n", strings.Join(t.notes, "\n- "))
	}
	return out.String()
}
