package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxReasons bounds the memory records that are kept for graphs.
	maxReasons = 100_000
	// maxGraphs bounds the decisions that are drawn.
	maxGraphs = 200
)

// memory is what a graph needs of a memory record.
type memory struct {
	confidence *float64
	dependsOn  []objects.ID
	// unresolved counts the dependencies that were given and are no links.
	unresolved int
	sources    []shape.SourceRef
}

func (t *matter) remember(s *step, r *objects.Record) {
	s.memory = &memory{dependsOn: slices.Clone(r.Links)}
	if content, ok := shape.ParseMemory(r); ok {
		s.memory.confidence, s.memory.sources = content.Confidence, content.SourceRefs[:min(len(content.SourceRefs), draw.MaxNodes)]
		s.memory.unresolved = max(len(content.DependsOn)-len(r.Links), 0)
	}
	if r.Type == shape.TypeDecision {
		t.decisions++
	}
	if len(t.reasons) < maxReasons {
		t.reasons[r.ID] = s
	}
}

// graph is a decision and what it rests on.
type graph struct {
	*draw.Step
	Graph *draw.Graph
}

// graphs draws the newest decisions, oldest first. rows has the listed step of each entry.
func (t *matter) graphs(rows map[objects.ID]*step) (graphs []*graph) {
	decisions := slices.DeleteFunc(slices.SortedFunc(maps.Values(t.reasons), inOrder), func(s *step) bool { return s.Type != shape.TypeDecision })
	for _, decision := range decisions[max(len(decisions)-maxGraphs, 0):] {
		tracing := tracing{Graph: new(draw.Graph), reasons: t.reasons, rows: rows, nodes: map[string]*draw.Node{}}
		tracing.trace(decision.ID)
		tracing.LayOut()
		graphs = append(graphs, &graph{decision.Step, tracing.Graph})
	}
	return graphs
}

// tracing follows a decision's references, nearest first.
type tracing struct {
	*draw.Graph
	reasons, rows map[objects.ID]*step
	nodes         map[string]*draw.Node
	queue         []*step
}

func (t *tracing) trace(decision objects.ID) {
	t.node(decision.String(), func() *draw.Node { return t.record(decision) })
	for ; len(t.queue) > 0; t.queue = t.queue[1:] {
		s := t.queue[0]
		from := t.nodes[s.ID.String()]
		link := func(name string, build func() *draw.Node) {
			if to := t.node(name, build); to != nil && !slices.Contains(from.Supports, to) {
				from.Supports = append(from.Supports, to)
			}
		}
		for _, id := range s.memory.dependsOn {
			link(id.String(), func() *draw.Node { return t.record(id) })
		}
		for _, ref := range s.memory.sources {
			link("source "+ref.Entry, func() *draw.Node { return t.source(ref) })
		}
		if n := s.memory.unresolved; n > 0 {
			link("unresolved "+s.ID.String(), func() *draw.Node {
				return &draw.Node{Box: draw.Box{CSS: "absent"}, Kind: "Unresolved", Text: draw.Count(n, "reference", "references") + " to no known record"}
			})
		}
	}
}

// node returns the node of a name, or nil if the graph is full.
func (t *tracing) node(name string, build func() *draw.Node) *draw.Node {
	if t.nodes[name] == nil && len(t.Nodes) == draw.MaxNodes {
		t.Beyond++
	} else if t.nodes[name] == nil {
		t.nodes[name] = build()
		t.Nodes = append(t.Nodes, t.nodes[name])
	}
	return t.nodes[name]
}

func (t *tracing) record(id objects.ID) *draw.Node {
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
func (t *tracing) source(ref shape.SourceRef) *draw.Node {
	id, _ := objects.ParseID(ref.Entry) // no row has the zero ID
	s := t.rows[id]
	if s == nil {
		return &draw.Node{Box: draw.Box{CSS: "absent"}, Kind: "Not in this report", Text: strings.TrimSpace(text.Shorten(ref.Shard, 40) + " " + text.Shorten(ref.Entry, 15))}
	}
	n := t.nodeOf(s)
	cited := &s.Entry
	if i := slices.IndexFunc(s.Results, func(e draw.Entry) bool { return e.ID == id }); i >= 0 {
		cited = &s.Results[i]
	}
	if n.Kind, n.Text = cited.Type, s.Title+" — "+cited.Gist().Line(); cited.Absent != "" {
		n.Text = "The content is " + cited.Absent + "."
	}
	if n.Note == "" {
		n.Note = "cited"
	}
	return n
}

func (t *tracing) nodeOf(s *step) *draw.Node {
	n := &draw.Node{Box: draw.Box{CSS: "source"}}
	if s.memory != nil {
		n.CSS = s.Type
	}
	if s.Unverified() {
		n.CSS, n.Note = "doubtful", "not verified"
	}
	if t.rows[s.ID] != nil {
		n.Href = "#" + s.Anchor()
	}
	return n
}
