package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// decision returns the record that a query asks about.
func (g *graph) decision(ctx context.Context, q question) (root *node, err error) {
	lookUp := func(ref string) error {
		err := g.load(ctx, []string{ref}, max(q.Depth, 1))
		root = g.find(ref)
		return err
	}
	if err := lookUp(q.Decision); err != nil {
		return nil, err
	}
	var entry *objects.Record
	if root == nil {
		if entry, err = g.revision(q.Decision); entry != nil {
			err = lookUp(entry.ID.String())
		}
		if err != nil {
			return nil, err
		}
	}
	switch failure := verify.Failure(g.report, g.shard); {
	case root != nil && root.Kind == Decision && !root.erased:
		root.cite(q.Decision)
		return root, nil
	case failure != nil && (len(g.report.Shards) == 0 || g.report.Shards[0].Total > 0 || !errors.Is(failure, fault.ErrNotFound)):
		return nil, fmt.Errorf("no decision %.80q can be read: %w", q.Decision, failure)
	case root != nil && root.Kind == Decision && root.withheld:
		return nil, fault.NotFound("decision %s is withheld from the bundle", root.id.Short())
	case root != nil && root.Kind == Decision:
		return nil, fault.NotFound("decision %s was erased", root.id.Short()).WithHint("see why with: dsm log _journal --type erase")
	case root != nil:
		return nil, notDecision(root.id, "is a record of kind "+string(root.Kind))
	case entry != nil:
		return nil, notDecision(entry.ID, "is not a memory record")
	}
	return nil, codedError{fault.NotFound("shard %q has no decision %.80q", g.shard, q.Decision).
		WithHint("list them with: dsm log %s --type decision --oneline", text.Shell(g.shard)), codeNotFound}
}

func notDecision(id objects.ID, what string) error {
	return codedError{fault.Refused("%s %s, and only a decision can be explained", id.Short(), what).WithHint("see it with: dsm show %s", id.Short()), codeNotDecision}
}

// revision returns the shard's entry that a prefix or a place names, or nil.
func (g *graph) revision(rev string) (entry *objects.Record, err error) {
	if s := g.reader.Reader(); s != nil {
		entry, err = s.ResolveIn(g.shard, rev)
	} else {
		entry, err = g.reader.Resolve(rev)
	}
	switch {
	case entry != nil && entry.Shard == g.shard: // the verdict says whether it stands
		return entry, nil
	case errors.Is(err, fault.ErrNotFound), errors.Is(err, fault.ErrDamaged) && !g.report.OK(), errors.Is(err, fault.ErrInvalid) && !shape.LooksLikeHash(rev):
		return nil, nil
	}
	return nil, err
}

// walk is what a breadth-first walk from a decision has met.
type walk struct {
	root *node
	// support holds the readable records, in the order met, without the root.
	support []*node
	// gaps holds the first edge to each thing that cannot be read.
	gaps []edge
	// unexplored are the records of the last level that have dependencies.
	unexplored []string
}

// walk expands each record once. The root is not met by being the start, so that
// a cycle back to it shows.
func (g *graph) walk(ctx context.Context, root *node, depth int) (*walk, error) {
	w := &walk{root: root}
	missing := map[string]bool{}
	level := []*node{root}
	for left := max(depth, 1); left > 0 && len(level) > 0; left-- {
		var refs []string
		for _, n := range level {
			refs = append(refs, n.DependsOn...)
			for _, link := range n.links {
				refs = append(refs, link.String())
			}
		}
		if err := g.load(ctx, refs, left-1); err != nil {
			return nil, err
		}
		var next []*node
		for _, n := range level {
			g.expand(n)
			for _, e := range n.edges {
				if e.to == nil && !missing[e.ref] {
					missing[e.ref], w.gaps = true, append(w.gaps, e)
				} else if e.to != nil && !e.to.met {
					next = append(next, w.meet(e))
				}
			}
		}
		level = next
	}
	for _, n := range level {
		if len(n.DependsOn) > 0 {
			w.unexplored = append(w.unexplored, n.Hash)
		}
	}
	return w, nil
}

func (w *walk) meet(e edge) *node {
	n := e.to
	n.met = true
	if n.cite(e.ref); n.erased || n.lost {
		w.gaps = append(w.gaps, e)
	} else if n != w.root {
		w.support = append(w.support, n)
	}
	return n
}

func (g *graph) explain(ctx context.Context, q question, root *node) (*Explanation, error) {
	w, err := g.walk(ctx, root, q.Depth)
	if err != nil {
		return nil, err
	}
	e := &Explanation{
		Decision: root.Record, Facts: w.of(Fact), Hypotheses: w.of(Hypothesis), Inferences: w.of(Inference), Decisions: w.of(Decision),
		Status: g.report.Status, asked: q, sources: w.sources(), root: root, trust: g.report.Trust,
	}
	unresolved, err := unresolvedSources(ctx, g.reader, e.sources)
	if err != nil {
		return nil, err
	}
	e.Warnings = w.warnings(verify.Failure(g.report, g.shard), unresolved, q.Depth)
	return e, nil
}

func (w *walk) of(kind Kind) []Record {
	records := []Record{}
	for _, n := range w.support {
		if n.Kind == kind {
			records = append(records, n.Record)
		}
	}
	return records
}

func (w *walk) records() []*node { return slices.Concat([]*node{w.root}, w.support) }

func (w *walk) sources() []ownedSource {
	sources, listed := []ownedSource{}, map[ownedSource]bool{}
	for _, n := range w.records() {
		for _, source := range n.SourceRefs {
			if owned := (ownedSource{source, n.Hash, n.Kind}); !listed[owned] {
				listed[owned], sources = true, append(sources, owned)
			}
		}
	}
	return sources
}

func (w *walk) warnings(failure error, unresolved []SourceRef, depth int) []Warning {
	warnings := []Warning{}
	if failure != nil {
		warnings = append(warnings, Warning{Code: codeIntegrity, Message: failure.Error(), Hashes: w.failing()})
	}
	for _, e := range w.gaps {
		if e.to == nil {
			warnings = append(warnings, Warning{Code: codeMissing, Message: "the shard has no memory record by this reference", Ref: e.ref})
		}
	}
	for _, e := range w.gaps {
		if e.to != nil && e.to.withheld {
			warnings = append(warnings, Warning{Code: codeWithheld, Message: "this " + string(e.to.Kind) + " is withheld from the bundle, and its own dependencies are not followed", Ref: e.ref, Hash: e.to.Hash})
		} else if e.to != nil && e.to.erased {
			warnings = append(warnings, Warning{Code: codeErased, Message: "this " + string(e.to.Kind) + " was erased, and its own dependencies are not followed", Ref: e.ref, Hash: e.to.Hash})
		}
	}
	for _, s := range unresolved {
		warnings = append(warnings, Warning{Code: codeSource, Message: "this source cannot be read here", Shard: s.Shard, Hash: s.Entry})
	}
	if w.root.met {
		warnings = append(warnings, Warning{Code: codeCycle, Message: "the decision is among its own grounds", Hash: w.root.Hash})
	}
	if len(w.unexplored) > 0 {
		warnings = append(warnings, Warning{Code: codeDepth, Message: fmt.Sprintf("these records have dependencies past depth %d", max(depth, 1)), Hashes: w.unexplored})
	}
	return warnings
}

// failing returns the hashes of the records met that the verdict does not vouch for.
func (w *walk) failing() []string {
	hashes := []string{}
	met := w.records()
	for _, e := range w.gaps {
		met = append(met, e.to)
	}
	for _, n := range met {
		if n != nil && !n.stands {
			hashes = append(hashes, n.Hash)
		}
	}
	return hashes
}
