package draw

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

// Sizes in CSS pixels. Four ranks fit across the page.
const (
	nodeWidth        = 196.0
	rankGap, nodeGap = 40.0, 12.0
	maxRanksAcross   = 4
)

// MaxNodes bounds a drawing.
const MaxNodes = 24

// Graph is a decision and what it rests on.
type Graph struct {
	// Nodes start with the decision.
	Nodes []*Node
	// Beyond counts the references that were not followed.
	Beyond int

	// [Graph.LayOut] sets these.
	Edges         []edge
	Width, Height float64
}

// Node is a statement or a cited entry.
type Node struct {
	Box
	Kind, Note, Text string
	// Href leads to the entry, if it is at hand.
	Href     string
	Supports []*Node

	// rank is the length of the longest path from the decision. A bend only
	// keeps a place in its rank for an edge to pass.
	rank int
	bend bool
}

// RestsOn says in words what the edges show.
func (n *Node) RestsOn() string {
	var texts []string
	for _, support := range n.Supports {
		texts = append(texts, text.Shorten(support.Text, 60))
	}
	return strings.Join(texts, "; ")
}

// edge is an SVG path from what supports to what it supports.
type edge string

// LayOut puts the nodes in ranks by their distance from the decision: from right
// to left if that fits the page, and otherwise from the top down. No edge passes
// behind a node.
func (g *Graph) LayOut() {
	ranks, routes := g.ranks()
	across := len(ranks) <= maxRanksAcross
	nodeHeight := g.nodeHeight()
	length, breadth := nodeHeight, nodeWidth
	if across {
		length, breadth = breadth, length
	}
	room := func(n *Node) float64 {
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
	centres := map[*Node]float64{}
	for i, rank := range ranks {
		at := (slices.Max(extents) - extents[i] + nodeGap) / 2
		for _, n := range rank {
			centres[n], at = at+room(n)/2, at+room(n)+nodeGap
			x, y := point(float64(i)*(length+rankGap)+length/2, centres[n])
			n.X, n.Y, n.Width, n.Height = x-nodeWidth/2, y-nodeHeight/2, nodeWidth, nodeHeight
		}
	}
	at := func(along float64, n *Node) string {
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
func (g *Graph) nodeHeight() float64 {
	const heading, lineHeight, bytesPerLine = 30, 17, 20
	longest := 0
	for _, n := range g.Nodes {
		longest = max(longest, len(n.Text))
	}
	return float64(heading + lineHeight*min(longest/bytesPerLine+1, 4))
}

// ranks returns the nodes by rank, in an order that keeps crossings few, and for
// each edge the nodes and bends that it passes, one in each rank.
func (g *Graph) ranks() (ranks [][]*Node, routes [][]*Node) {
	// Hashes allow no cycle. The bound is for a trail that does not verify.
	for range g.Nodes {
		for _, n := range g.Nodes {
			for _, support := range n.Supports {
				support.rank = min(max(support.rank, n.rank+1), len(g.Nodes))
			}
		}
	}
	above := map[*Node][]*Node{}
	place := func(n *Node) {
		for len(ranks) <= n.rank {
			ranks = append(ranks, nil)
		}
		ranks[n.rank] = append(ranks[n.rank], n)
	}
	for _, n := range g.Nodes {
		place(n)
		for _, support := range n.Supports {
			route := []*Node{n}
			for rank := n.rank + 1; rank < support.rank; rank++ {
				route = append(route, &Node{rank: rank, bend: true})
				place(route[len(route)-1])
			}
			route = append(route, support)
			for i := 1; i < len(route); i++ {
				above[route[i]] = append(above[route[i]], route[i-1])
			}
			routes = append(routes, route)
		}
	}
	position := map[*Node]float64{}
	for _, rank := range ranks {
		for _, n := range rank {
			for _, upper := range above[n] {
				position[n] += position[upper] / float64(len(above[n]))
			}
		}
		slices.SortStableFunc(rank, func(a, b *Node) int { return cmp.Compare(position[a], position[b]) })
		for i, n := range rank {
			position[n] = float64(i)
		}
	}
	return ranks, routes
}
