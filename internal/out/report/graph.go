package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxReasons bounds the memory records that are kept for graphs.
	maxReasons = 100_000
	// maxGraphs and maxNodes bound the decisions that are drawn, and each drawing.
	maxGraphs, maxNodes = 200, 24
)

func (t *matter) remember(s *step) {
	if s.Type == shape.TypeDecision {
		t.decisions++
	}
	if len(t.reasons) < maxReasons {
		t.reasons[s.ID] = s
	}
}

// graph is a decision and what it rests on.
type graph struct {
	*step
	// Nodes start with the decision.
	Nodes         []*node
	Edges         []edge
	Width, Height float64
	// Beyond counts the references that were not followed.
	Beyond int
}

type node struct {
	box
	Kind, Note, Text string
	// Link is the anchor of the entry's row, if the page has one.
	Link string

	supports []*node
	// rank is the length of the longest path from the decision. A bend only
	// keeps a place in its rank for an edge to pass.
	rank int
	bend bool
}

// RestsOn says in words what the edges show.
func (n *node) RestsOn() string {
	var texts []string
	for _, support := range n.supports {
		texts = append(texts, text.Shorten(support.Text, 60))
	}
	return strings.Join(texts, "; ")
}

// graphs draws the newest decisions, oldest first. rows has the listed step of each entry.
func (t *matter) graphs(rows map[objects.ID]*step) (graphs []*graph) {
	decisions := slices.DeleteFunc(slices.SortedFunc(maps.Values(t.reasons), inOrder), func(s *step) bool { return s.Type != shape.TypeDecision })
	for _, decision := range decisions[max(len(decisions)-maxGraphs, 0):] {
		tracing := tracing{graph: &graph{step: decision}, reasons: t.reasons, rows: rows, nodes: map[string]*node{}}
		tracing.trace()
		tracing.layOut()
		graphs = append(graphs, tracing.graph)
	}
	return graphs
}

// tracing follows a decision's references, nearest first.
type tracing struct {
	*graph
	reasons, rows map[objects.ID]*step
	nodes         map[string]*node
	queue         []*step
}

func (t *tracing) trace() {
	t.node(t.ID.String(), func() *node { return t.record(t.ID) })
	for ; len(t.queue) > 0; t.queue = t.queue[1:] {
		s := t.queue[0]
		from := t.nodes[s.ID.String()]
		link := func(name string, build func() *node) {
			if to := t.node(name, build); to != nil && !slices.Contains(from.supports, to) {
				from.supports = append(from.supports, to)
			}
		}
		for _, id := range s.memory.dependsOn {
			link(id.String(), func() *node { return t.record(id) })
		}
		for _, ref := range s.memory.sources {
			link("source "+ref.Entry, func() *node { return t.source(ref) })
		}
		if n := s.memory.unresolved; n > 0 {
			link("unresolved "+s.ID.String(), func() *node {
				return &node{box: box{CSS: "absent"}, Kind: "Unresolved", Text: count(n, "reference", "references") + " to no known record"}
			})
		}
	}
}

// node returns the node of a name, or nil if the graph is full.
func (t *tracing) node(name string, build func() *node) *node {
	if t.nodes[name] == nil && len(t.Nodes) == maxNodes {
		t.Beyond++
	} else if t.nodes[name] == nil {
		t.nodes[name] = build()
		t.Nodes = append(t.Nodes, t.nodes[name])
	}
	return t.nodes[name]
}

func (t *tracing) record(id objects.ID) *node {
	s := t.reasons[id]
	if s == nil {
		return t.source(shape.SourceRef{Entry: id.String()})
	}
	t.queue = append(t.queue, s)
	n := t.nodeOf(s)
	n.Kind, n.Text = s.Type, text.Shorten(s.Value.Text, 2*maxPreview)
	if c := s.memory.confidence; c != nil && n.Note == "" {
		n.Note = fmt.Sprintf("confidence %.4g", *c)
	}
	if s.Absent != "" {
		n.Text = "The content is " + s.Absent + "."
	}
	return n
}

// source returns a node that is not followed further.
func (t *tracing) source(ref shape.SourceRef) *node {
	id, _ := objects.ParseID(ref.Entry) // no row has the zero ID
	s := t.rows[id]
	if s == nil {
		return &node{box: box{CSS: "absent"}, Kind: "Not in this report", Text: strings.TrimSpace(text.Shorten(ref.Shard, 40) + " " + text.Shorten(ref.Entry, 15))}
	}
	n := t.nodeOf(s)
	cited := &s.entry
	if i := slices.IndexFunc(s.Results, func(e entry) bool { return e.ID == id }); i >= 0 {
		cited = &s.Results[i]
	}
	if n.Kind, n.Text = cited.Type, s.Title+" — "+cited.Value.Preview(); cited.Absent != "" {
		n.Text = "The content is " + cited.Absent + "."
	}
	if n.Note == "" {
		n.Note = "cited"
	}
	return n
}

func (t *tracing) nodeOf(s *step) *node {
	n := &node{box: box{CSS: "source"}}
	if s.memory != nil {
		n.CSS = s.Type
	}
	if s.Unverified() {
		n.CSS, n.Note = "doubtful", "not verified"
	}
	if t.rows[s.ID] != nil {
		n.Link = s.Anchor()
	}
	return n
}
