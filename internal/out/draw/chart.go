package draw

import (
	"math"
	"strings"
)

// Box is a rectangle of a drawing.
type Box struct {
	X, Y, Width, Height float64
	CSS                 string
}

// Stack is one colour of a chart.
type Stack struct{ CSS, Label string }

// Column is what one bar counts.
type Column struct {
	// Title names its period, Tick is its label on the axis if it has one, and Href leads to its entries.
	Title, Tick, Href string
	// Values has one for each stack, or is nil.
	Values []float64
}

// Chart is a stacked bar chart. Across, it is in percent, so that its text keeps its size on any screen.
type Chart struct {
	// Caption says what is counted.
	Caption string
	Bars    []bar
	Levels  []tick
	Ticks   []tick
	Legend  []Stack
}

type bar struct {
	Title, Href string
	Slot        Box
	Parts       []Box
}

type tick struct {
	At    float64
	Label string
}

// The plot, in CSS pixels.
const plotTop, plotHeight = 8.0, 120.0

// NewChart draws columns, and spells their values with format.
func NewChart(caption string, stacks []Stack, columns []Column, format func(float64) string) *Chart {
	const thinnest = 2.0
	c, used, tallest := &Chart{Caption: caption}, make([]bool, len(stacks)), 0.0
	for _, column := range columns {
		sum := 0.0
		for _, value := range column.Values {
			sum += value
		}
		tallest = max(tallest, sum)
	}
	if tallest <= 0 {
		return nil
	}
	top, slot := roundUp(tallest), 100/float64(len(columns))
	for _, level := range []float64{0, top / 2, top} {
		c.Levels = append(c.Levels, tick{plotTop + plotHeight*(1-level/top), format(level)})
	}
	for i, column := range columns {
		left := slot * float64(i)
		if column.Tick != "" {
			c.Ticks = append(c.Ticks, tick{tenths(left + slot/2), column.Tick})
		}
		b, y, title := bar{Href: column.Href, Slot: Box{X: hundredths(left), Width: hundredths(slot)}}, plotTop+plotHeight, []string{column.Title}
		for k, value := range column.Values {
			if value > 0 {
				// One failure among thousands must still show.
				height := max(tenths(plotHeight*value/top), thinnest)
				y, used[k], title = y-height, true, append(title, stacks[k].Label+": "+format(value))
				b.Parts = append(b.Parts, Box{hundredths(left + slot*0.14), tenths(y), hundredths(slot * 0.72), height, stacks[k].CSS})
			}
		}
		if b.Title = strings.Join(title, "\n"); b.Parts != nil {
			c.Bars = append(c.Bars, b)
		}
	}
	for k, stack := range stacks {
		if used[k] {
			c.Legend = append(c.Legend, stack)
		}
	}
	return c
}

// roundUp returns a round number that is at least n, and whose half is round too.
func roundUp(n float64) float64 {
	scale := math.Pow(10, math.Floor(math.Log10(n)))
	for _, step := range []float64{2, 3, 4, 6, 8} {
		if step*scale >= n && (step != 3 || scale != 1) {
			return step * scale
		}
	}
	return 10 * scale
}

func tenths(x float64) float64 { return math.Round(x*10) / 10 }

func hundredths(x float64) float64 { return math.Round(x*100) / 100 }
