package draw

import (
	"math/rand/v2"
	"testing"
)

func TestNodesNeverOverlap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		g, edges := &Graph{Nodes: []*Node{{}}}, 0
		for range 1 + random.IntN(MaxNodes-1) {
			n, sure := new(Node), random.IntN(len(g.Nodes))
			for i, above := range g.Nodes {
				if i == sure || random.IntN(10) == 0 {
					above.Supports, edges = append(above.Supports, n), edges+1
				}
			}
			g.Nodes = append(g.Nodes, n)
		}
		if g.LayOut(); len(g.Edges) != edges {
			t.Fatalf("%d of %d edges are drawn", len(g.Edges), edges)
		}
		for i, a := range g.Nodes {
			if a.X < 0 || a.Y < 0 || a.X+a.Width > g.Width || a.Y+a.Height > g.Height {
				t.Fatalf("%+v lies outside %g by %g", a.Box, g.Width, g.Height)
			}
			for _, b := range g.Nodes[:i] {
				if a.X < b.X+b.Width && b.X < a.X+a.Width && a.Y < b.Y+b.Height && b.Y < a.Y+a.Height {
					t.Fatalf("%+v overlaps %+v", a.Box, b.Box)
				}
			}
		}
	}
}
