package report

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestNodesNeverOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		g, edges := &graph{Nodes: []*node{{}}}, 0
		for range 1 + random.IntN(maxNodes-1) {
			n, sure := new(node), random.IntN(len(g.Nodes))
			for i, above := range g.Nodes {
				if i == sure || random.IntN(10) == 0 {
					above.supports, edges = append(above.supports, n), edges+1
				}
			}
			g.Nodes = append(g.Nodes, n)
		}
		if g.layOut(); len(g.Edges) != edges {
			t.Fatalf("%d of %d edges are drawn", len(g.Edges), edges)
		}
		for i, a := range g.Nodes {
			if a.X < 0 || a.Y < 0 || a.X+a.Width > g.Width || a.Y+a.Height > g.Height {
				t.Fatalf("%+v lies outside %g by %g", a.box, g.Width, g.Height)
			}
			for _, b := range g.Nodes[:i] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("%+v overlaps %+v", a.box, b.box)
				}
			}
		}
	}
}

// Joining bars as the trail grows gives what counting at the last width would.
func TestBarsHoldTheirOwnPeriod(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for span := int64(1000); span < 200*365*day; span *= 3 {
		var h histogram
		var times []int64
		for range 200 {
			times = append(times, 1_772_000_000_000+random.Int64N(span))
			h.add(time.UnixMilli(times[len(times)-1]), failed)
		}
		width, _ := h.width()
		for _, at := range times {
			h.bar((at - monday) / width)[failed]--
		}
		for i, counts := range h.bars {
			if *counts != [classes]int{} || len(h.bars) > maxBars {
				t.Fatalf("over %d ms, bar %d of %d is off by %v", span, i, len(h.bars), *counts)
			}
		}
	}
	if weekday := time.UnixMilli(monday).UTC().Weekday(); weekday != time.Monday {
		t.Errorf("weeks start on %s", weekday)
	}
}
