package memory

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// node is a memory record in the graph.
type node struct {
	Record
	id    objects.ID
	seq   uint64
	aka   string
	links []objects.ID
	// erased and lost nodes have no content. A lost one is known only by a link to it.
	erased, lost bool
	// withheld is set beside erased where a bundle leaves the content out.
	withheld bool
	stands   bool

	// edges are set once the node is expanded, and run beside DependsOn.
	edges []edge
	met   bool
}

// edge is a reference, and what it resolves to or nil.
type edge struct {
	ref string
	to  *node
}

// cite fixes the hash under which a node is shown: the one it had at its source,
// unless the first reference to it is by its ID here.
func (n *node) cite(ref string) {
	if n.Hash != "" {
		return
	}
	digits := strings.ToLower(strings.TrimPrefix(ref, "v1:"))
	starts := func(hash string) bool { return strings.HasPrefix(strings.TrimPrefix(hash, "v1:"), digits) }
	if n.Hash = n.id.String(); n.aka != "" && (starts(n.aka) || !starts(n.Hash)) {
		n.Hash = n.aka
	}
}

// graph holds the records of one verified shard that have been read so far.
type graph struct {
	reader  verify.Source
	shard   string
	options verify.Options
	report  *verdict.Report

	catalog *catalog
	taken   map[uint32]bool
	named   [namings]map[string]*node
}

// verifyGraph verifies a shard, and catalogs it in the same pass.
func verifyGraph(ctx context.Context, r verify.Source, shard string, options verify.Options) (g *graph, err error) {
	options.Shards = []string{shard}
	g = &graph{reader: r, shard: shard, options: options, catalog: newCatalog(), taken: map[uint32]bool{}, named: [namings]map[string]*node{{}, {}, {}}}
	options.Visit, options.NeedsBody = g.catalog.add, needsParsing
	if g.report, err = r.Verify(ctx, options); err != nil {
		return nil, err
	}
	g.catalog.finish()
	return g, nil
}

// load reads the records that refs name. Their links say what the next levels
// will need, so those are read in the same go.
func (g *graph) load(ctx context.Context, refs []string, levels int) error {
	var candidates []uint32
	for _, ref := range refs {
		for naming := range namings {
			candidates = g.catalog.appendCandidates(candidates, g.catalog.key(naming, ref))
		}
	}
	seqs := g.catalog.reach(candidates, levels, g.taken)
	if len(seqs) == 0 {
		return nil
	}
	if g.report.OK() {
		for r, err := range verify.Pick(g.reader, g.shard, seqs) {
			if err = cmp.Or(err, ctx.Err()); err == nil {
				err = g.add(r)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	// A log withholds a record that fails, but here it is to be shown and marked.
	again := g.options
	again.Visit = func(r *objects.Record) error {
		if _, wanted := slices.BinarySearch(seqs, r.Seq); wanted && chain.ParseBody(r) == nil {
			return g.add(r)
		}
		return nil
	}
	_, err := g.reader.Verify(ctx, again)
	return err
}

func (g *graph) add(r *objects.Record) error {
	if g.report.OK() && !g.catalog.holds(r) {
		return fault.Damaged("shard %q changed while it was being explained", g.shard).
			WithHint("see what still stands with: dsm verify --shard %s", text.Shell(g.shard))
	}
	content, ok := shape.ParseMemory(r)
	if !ok && !r.Erased {
		return nil
	}
	n := &node{id: r.ID, seq: r.Seq, aka: r.Aka, links: r.Links, erased: r.Erased, withheld: r.Withheld, stands: g.report.Shards[0].Stands(r.Seq)}
	n.Record = Record{
		Kind: Kind(r.Type), Shard: r.Shard, Statement: content.Statement, Confidence: content.Confidence,
		DependsOn: append([]string{}, content.DependsOn...), SourceRefs: []SourceRef{}, Time: r.Time, Evidence: r.Blobs,
	}
	for _, ref := range content.SourceRefs {
		n.SourceRefs = append(n.SourceRefs, SourceRef{Shard: ref.Shard, Entry: ref.Entry})
	}
	for naming, name := range [namings]string{r.ID.String(), normal(r.Aka), shape.SourceID(r)} {
		if holder := g.named[naming][name]; name != "" && (holder == nil || n.seq < holder.seq) {
			g.named[naming][name] = n
		}
	}
	return nil
}

// normal gives the spellings of a hash one form.
func normal(ref string) string {
	if id, err := objects.ParseID(ref); err == nil {
		return id.String()
	}
	return ref
}

// find returns the loaded record that a reference names, or nil.
func (g *graph) find(ref string) *node {
	hash := normal(ref)
	return cmp.Or(g.named[byID][hash], g.named[byAka][hash], g.named[bySourceID][ref])
}

// expand resolves a node's references, whose records and links are loaded.
func (g *graph) expand(n *node) {
	n.edges = make([]edge, len(n.DependsOn))
	resolved := map[objects.ID]bool{}
	var dangling []*edge
	for i, ref := range n.DependsOn {
		if n.edges[i] = (edge{ref, g.find(ref)}); n.edges[i].to != nil {
			resolved[n.edges[i].to.id] = true
		} else {
			dangling = append(dangling, &n.edges[i])
		}
	}
	// A link shows that a reference once resolved. Erasure takes a record's other
	// names with its body, and damage may take the record.
	var gone []*node
	for _, link := range n.links {
		switch target := g.named[byID][link.String()]; {
		case resolved[link]:
		case target == nil && !g.report.OK():
			target = &node{id: link, lost: true}
			g.named[byID][link.String()], gone = target, append(gone, target)
		case target != nil && (target.erased || target.lost):
			gone = append(gone, target)
		}
	}
	for i, e := range dangling {
		if e.to = g.find(e.ref); e.to == nil && len(gone) == len(dangling) {
			e.to = gone[i]
		}
	}
}
