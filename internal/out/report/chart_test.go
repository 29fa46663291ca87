package report

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/out/draw"
)

// Joining bars as the trail grows gives what counting at the last width would.
func TestBarsHoldTheirOwnPeriod(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for span := int64(1000); span < 200*365*day; span *= 3 {
		var h histogram
		var times []int64
		for range 200 {
			times = append(times, 1_772_000_000_000+random.Int64N(span))
			h.add(time.UnixMilli(times[len(times)-1]), draw.Failed)
		}
		width, _ := h.width()
		for _, at := range times {
			h.bar((at - monday) / width)[draw.Failed]--
		}
		for i, counts := range h.bars {
			if *counts != [draw.Classes]int{} || len(h.bars) > maxBars {
				t.Fatalf("over %d ms, bar %d of %d is off by %v", span, i, len(h.bars), *counts)
			}
		}
	}
	if weekday := time.UnixMilli(monday).UTC().Weekday(); weekday != time.Monday {
		t.Errorf("weeks start on %s", weekday)
	}
}
