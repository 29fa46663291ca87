package report

import (
	"cmp"
	"fmt"
	"slices"
)

// Sizes in CSS pixels. Four ranks fit across the page.
const (
	nodeWidth        = 196.0
	rankGap, nodeGap = 40.0, 12.0
	maxRanksAcross   = 4
)

// edge is an SVG path from what supports to what it supports.
type edge string

// layOut puts the nodes in ranks by their distance from the decision: from right
// to left if that fits the page, and otherwise from the top down. No edge passes
// behind a node.
func (g *graph) layOut() {
	ranks, routes := g.ranks()
	across := len(ranks) <= maxRanksAcross
	nodeHeight := g.nodeHeight()
	length, breadth := nodeHeight, nodeWidth
	if across {
		length, breadth = breadth, length
	}
	room := func(n *node) float64 {
		if n.bend {
			return 0
		}
		return breadth
	}
	extents := make([]float64, len(ranks))
	for i, rank := range ranks {
		for _, n := range rank {
			extents[i] += room(n) + nodeGap
		}
	}
	g.Width, g.Height = slices.Max(extents), float64(len(ranks))*(length+rankGap)-rankGap
	if across {
		g.Width, g.Height = g.Height, g.Width
	}
	// point turns distances along and across the ranks into x and y.
	point := func(along, aside float64) (x, y float64) {
		if across {
			return g.Width - along, aside
		}
		return aside, along
	}
	centres := map[*node]float64{}
	for i, rank := range ranks {
		at := (slices.Max(extents) - extents[i] + nodeGap) / 2
		for _, n := range rank {
			centres[n], at = at+room(n)/2, at+room(n)+nodeGap
			x, y := point(float64(i)*(length+rankGap)+length/2, centres[n])
			n.X, n.Y, n.Width, n.Height = x-nodeWidth/2, y-nodeHeight/2, nodeWidth, nodeHeight
		}
	}
	at := func(along float64, n *node) string {
		x, y := point(along, centres[n])
		return fmt.Sprintf("%g %g", x, y)
	}
	for _, route := range routes {
		path, command := "", "M"
		for i := len(route) - 1; i > 0; i-- {
			from, to := route[i], route[i-1]
			start := float64(from.rank) * (length + rankGap)
			path += fmt.Sprintf("%s%s C%s %s %s L%s ", command, at(start, from),
				at(start-rankGap/2, from), at(start-rankGap/2+4, to), at(start-rankGap+8, to), at(start-rankGap+1, to))
			command = "L"
		}
		g.Edges = append(g.Edges, edge(path))
	}
}

// nodeHeight is room for a heading and the longest text, up to the four lines that the style sheet shows.
func (g *graph) nodeHeight() float64 {
	const heading, lineHeight, bytesPerLine = 30, 17, 20
	longest := 0
	for _, n := range g.Nodes {
		longest = max(longest, len(n.Text))
	}
	return float64(heading + lineHeight*min(longest/bytesPerLine+1, 4))
}

// ranks returns the nodes by rank, in an order that keeps crossings few, and for
// each edge the nodes and bends that it passes, one in each rank.
func (g *graph) ranks() (ranks [][]*node, routes [][]*node) {
	// Hashes allow no cycle. The bound is for a trail that does not verify.
	for range g.Nodes {
		for _, n := range g.Nodes {
			for _, support := range n.supports {
				support.rank = min(max(support.rank, n.rank+1), len(g.Nodes))
			}
		}
	}
	above := map[*node][]*node{}
	place := func(n *node) {
		for len(ranks) <= n.rank {
			ranks = append(ranks, nil)
		}
		ranks[n.rank] = append(ranks[n.rank], n)
	}
	for _, n := range g.Nodes {
		place(n)
		for _, support := range n.supports {
			route := []*node{n}
			for rank := n.rank + 1; rank < support.rank; rank++ {
				route = append(route, &node{rank: rank, bend: true})
				place(route[len(route)-1])
			}
			route = append(route, support)
			for i := 1; i < len(route); i++ {
				above[route[i]] = append(above[route[i]], route[i-1])
			}
			routes = append(routes, route)
		}
	}
	position := map[*node]float64{}
	for _, rank := range ranks {
		for _, n := range rank {
			for _, upper := range above[n] {
				position[n] += position[upper] / float64(len(above[n]))
			}
		}
		slices.SortStableFunc(rank, func(a, b *node) int { return cmp.Compare(position[a], position[b]) })
		for i, n := range rank {
			position[n] = float64(i)
		}
	}
	return ranks, routes
}
