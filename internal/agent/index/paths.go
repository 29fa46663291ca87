package index

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Changed is a file, and where its latest change is.
type Changed struct {
	Path, Shard string
	Seq         uint64
}

// pathList takes changes newest first, and keeps the first of each path.
type pathList struct {
	all  []Changed
	seen map[string]bool
}

func (l *pathList) add(path []byte, shard string, seq uint64) {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	if !l.seen[string(path)] {
		l.seen[string(path)], l.all = true, append(l.all, Changed{string(path), shard, seq})
	}
}

func (l *pathList) see(r *objects.Record, change shape.FileChange) {
	if change.Unseen == "" {
		l.add([]byte(change.Path), r.Shard, r.Seq)
	}
}

func (l *pathList) encode() (e encoder) {
	for _, changed := range l.all {
		e.text(changed.Path)
		e.uint(changed.Seq)
	}
	return e
}

func (l *pathList) read(p *part) error {
	section, err := p.section(sectionPaths)
	d := decoder{data: section}
	for d.more() {
		l.add(d.bytes(), p.stretch.Shard, d.uint())
	}
	return cmp.Or(err, d.err())
}

// Paths returns the files that changed, each once, and within a shard and its
// successors the latest first. Whoever then reads their changes learns whether those verify.
func (x *Index) Paths(ctx context.Context) ([]Changed, error) {
	groups, err := trail.Histories(x.source, "")
	if err != nil {
		return nil, err
	}
	var paths pathList
	for _, shard := range slices.Concat(groups...) {
		stretches, err := x.stretches(shard)
		if err != nil {
			return nil, trail.Reworded("", err)
		}
		for _, st := range slices.Backward(stretches) {
			if x.consult(ctx, st, false, paths.read) {
				continue
			}
			for r, err := range new(view.Doubts).Marked(x.scan(st, chain.Query{NewestFirst: true, Types: []string{shape.TypeFileChange}})) {
				if err = cmp.Or(err, ctx.Err()); err != nil {
					return nil, trail.Reworded("", err)
				}
				if change, ok := shape.ParseFileChange(r); ok {
					paths.see(r, change)
				}
			}
		}
	}
	return paths.all, nil
}
