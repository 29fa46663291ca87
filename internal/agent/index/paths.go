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

// pathList has each path once, in the order in which it was first added.
type pathList struct {
	all  []string
	seen map[string]bool
}

func (l *pathList) add(path []byte) {
	if l.seen == nil {
		l.seen = map[string]bool{}
	}
	if !l.seen[string(path)] {
		l.seen[string(path)], l.all = true, append(l.all, string(path))
	}
}

func (l *pathList) see(r *objects.Record) {
	if change, ok := shape.ParseFileChange(r); ok && change.Unseen == "" {
		l.add([]byte(change.Path))
	}
}

func (l *pathList) encode() (e encoder) {
	e.count(len(l.all))
	for _, path := range l.all {
		e.text(path)
	}
	return e
}

func (l *pathList) read(p *part) error {
	section, err := p.section(sectionPaths)
	d := decoder{data: section}
	for range d.count() {
		l.add(d.bytes())
	}
	return cmp.Or(err, d.err())
}

// Paths returns those of the files that changed, each once, and within a shard and its
// successors the latest first. Whoever then reads their changes learns whether those verify.
func (x *Index) Paths(ctx context.Context) ([]string, error) {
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
				paths.see(r)
			}
		}
	}
	return paths.all, nil
}
