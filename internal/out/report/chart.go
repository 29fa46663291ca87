package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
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
	bars        map[int64]*[classes]int
}

func (h *histogram) width() (millis int64, words string) {
	if h.level < len(widths) {
		return widths[h.level].millis, widths[h.level].words
	}
	weeks := int64(2) << (h.level - len(widths))
	return weeks * 7 * day, number(weeks) + " weeks"
}

func (h *histogram) add(t time.Time, c class) {
	at := max(t.UnixMilli()-monday, 0)
	if h.bars == nil {
		h.bars, h.first, h.last = map[int64]*[classes]int{}, at, at
	}
	h.first, h.last = min(h.first, at), max(h.last, at)
	width, _ := h.width()
	for h.last/width-h.first/width >= maxBars {
		narrow, bars := width, h.bars
		h.level, h.bars = h.level+1, map[int64]*[classes]int{}
		width, _ = h.width()
		for i, counts := range bars {
			for c, n := range counts {
				h.bar(i * narrow / width)[c] += n
			}
		}
	}
	h.bar(at / width)[c]++
}

func (h *histogram) bar(i int64) *[classes]int {
	if h.bars[i] == nil {
		h.bars[i] = new([classes]int)
	}
	return h.bars[i]
}

// The chart's plot, in the units of its view box.
const plotLeft, plotTop, plotWidth, plotHeight = 44.0, 8.0, 876.0, 140.0

// chart is a histogram as shapes.
type chart struct {
	// Per says how long a bar is.
	Per          string
	Bars         []bar
	Levels, Days []tick
	Legend       []class
}

type bar struct {
	Title string
	Parts []box
}

type box struct {
	X, Y, Width, Height float64
	CSS                 string
}

type tick struct {
	At    float64
	Label string
}

func (h *histogram) chart() *chart {
	if h.bars == nil {
		return nil
	}
	width, words := h.width()
	c := &chart{Per: words}
	// A short trail would give a few very wide bars.
	const minBars, maxLabels, thinnest = 12, 10, 2.0
	first := h.first / width
	slots := max(h.last/width-first+1, minBars)
	slot := plotWidth / float64(slots)
	start := func(i int64) time.Time { return time.UnixMilli(i*width + monday).UTC() }
	var totals [classes]int
	tallest := 0
	for _, counts := range h.bars {
		sum := 0
		for class, n := range counts {
			sum, totals[class] = sum+n, totals[class]+n
		}
		tallest = max(tallest, sum)
	}
	top := roundUp(tallest)
	for _, level := range []int{0, top / 2, top} {
		c.Levels = append(c.Levels, tick{plotTop + plotHeight*(1-float64(level)/float64(top)), number(level)})
	}
	for _, i := range slices.Sorted(maps.Keys(h.bars)) {
		b, y := bar{}, plotTop+plotHeight
		var counts []string
		for k, n := range h.bars[i] {
			if n == 0 {
				continue
			}
			// One failure among thousands must still show.
			height := max(tenths(plotHeight*float64(n)/float64(top)), thinnest)
			y -= height
			b.Parts = append(b.Parts, box{tenths(plotLeft + slot*(float64(i-first)+0.1)), tenths(y), tenths(slot * 0.8), height, class(k).CSS()})
			counts = append(counts, fmt.Sprintf("%s: %s", class(k).Label(), number(n)))
		}
		b.Title = moment(start(i)) + "\n" + strings.Join(counts, "\n")
		c.Bars = append(c.Bars, b)
	}
	// These put labels on round times.
	strides := []int64{2, 4, 12}
	stride := strides[slices.IndexFunc(strides, func(n int64) bool { return n*maxLabels >= slots })]
	for i := (stride - first%stride) % stride; i < slots-slots/10; i += stride {
		c.Days = append(c.Days, tick{tenths(plotLeft + slot*float64(i)), start(first + i).Format(tickLayout(width))})
	}
	for k, n := range totals {
		if n > 0 {
			c.Legend = append(c.Legend, class(k))
		}
	}
	return c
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

// roundUp returns a round, even number that is at least n.
func roundUp(n int) int {
	for scale := 1; ; scale *= 10 {
		for _, step := range []int{2, 4, 6, 8, 10, 12, 16} {
			if step*scale >= n {
				return step * scale
			}
		}
	}
}

func tenths(x float64) float64 { return math.Round(x*10) / 10 }
