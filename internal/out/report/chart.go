package report

import (
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/draw"
)

const (
	maxBars = 60
	// monday is the start of the year 1, in Unix milliseconds. Bars count from it,
	// so that weeks start on Mondays and no timestamp gives a negative number by much.
	monday = -62135596800000 - 53*7*day
	day    = 24 * 60 * 60 * 1000
)

// widths are the first widths of a bar, in milliseconds. Each divides the next,
// so that bars can be joined when the trail outgrows them.
var widths = [...]struct {
	millis int64
	words  string
}{
	{1000, "second"}, {5000, "5 seconds"}, {15_000, "15 seconds"}, {60_000, "minute"}, {300_000, "5 minutes"}, {900_000, "15 minutes"},
	{day / 24, "hour"}, {day / 8, "3 hours"}, {day / 4, "6 hours"}, {day, "day"}, {7 * day, "week"},
}

// histogram counts steps over a period that it does not know beforehand.
type histogram struct {
	level       int
	first, last int64
	bars        map[int64]*[draw.Classes]int
}

func (h *histogram) width() (millis int64, words string) {
	if h.level < len(widths) {
		return widths[h.level].millis, widths[h.level].words
	}
	weeks := int64(2) << (h.level - len(widths))
	return weeks * 7 * day, text.Number(weeks) + " weeks"
}

func (h *histogram) add(t time.Time, c draw.Class) {
	at := max(t.UnixMilli()-monday, 0)
	if h.bars == nil {
		h.bars, h.first, h.last = map[int64]*[draw.Classes]int{}, at, at
	}
	h.first, h.last = min(h.first, at), max(h.last, at)
	width, _ := h.width()
	for h.last/width-h.first/width >= maxBars {
		narrow, bars := width, h.bars
		h.level, h.bars = h.level+1, map[int64]*[draw.Classes]int{}
		width, _ = h.width()
		for i, counts := range bars {
			for c, n := range counts {
				h.bar(i * narrow / width)[c] += n
			}
		}
	}
	h.bar(at / width)[c]++
}

func (h *histogram) bar(i int64) *[draw.Classes]int {
	if h.bars[i] == nil {
		h.bars[i] = new([draw.Classes]int)
	}
	return h.bars[i]
}

func (h *histogram) chart() *draw.Chart {
	if h.bars == nil {
		return nil
	}
	// A short trail would give a few very wide bars.
	const minBars, maxLabels = 12, 8
	width, words := h.width()
	first := h.first / width
	columns := make([]draw.Column, max(h.last/width-first+1, minBars))
	// These put labels on round times.
	strides := []int64{2, 4, 12}
	stride := strides[slices.IndexFunc(strides, func(n int64) bool { return n*maxLabels >= int64(len(columns)) })]
	for i := range columns {
		at := first + int64(i)
		start := time.UnixMilli(at*width + monday).UTC()
		if columns[i].Title = draw.Moment(start); at%stride == 0 && i < len(columns)-len(columns)/20 {
			columns[i].Tick = start.Format(tickLayout(width))
		}
		for _, n := range h.bar(at) {
			columns[i].Values = append(columns[i].Values, float64(n))
		}
	}
	var stacks []draw.Stack
	for c := range draw.Classes {
		stacks = append(stacks, draw.Stack{CSS: c.CSS(), Label: c.Label()})
	}
	return draw.NewChart("Per "+words, stacks, columns, func(n float64) string { return text.Number(int(n)) })
}

func tickLayout(width int64) string {
	switch {
	case width < 60_000:
		return time.TimeOnly
	case width < day:
		return "2 Jan 15:04"
	}
	return "2 Jan 2006"
}
