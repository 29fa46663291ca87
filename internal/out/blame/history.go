package blame

import (
	"cmp"
	"context"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// history finds a file's changes, under all the paths that it has had.
type history struct {
	reader verify.Source
	index  *index.Index
	doubts *view.Doubts
}

// of returns them oldest first.
func (h history) of(ctx context.Context, f File) ([]*change, error) {
	changes, err := h.following(ctx, f.Names)
	if err != nil || f.Root == "" || slices.ContainsFunc(changes, func(c *change) bool { return !c.Before.Exists && c.Unattributed == "" }) {
		return changes, err
	}
	former, err := h.formerPaths(ctx, f)
	if err != nil || len(former) == 0 {
		return changes, err
	}
	return h.following(ctx, slices.Concat(f.Names, former))
}

// following returns the changes of some paths, and of those from which recorded renames came.
func (h history) following(ctx context.Context, paths []string) ([]*change, error) {
	var all []*change
	for read, next := slices.Clone(paths), paths; len(next) > 0; read = append(read, next...) {
		changes, err := h.changes(ctx, next)
		if err != nil {
			return nil, err
		}
		asked := next
		next = nil
		for _, c := range changes {
			if !slices.Contains(asked, c.Path) {
				continue
			}
			if all = append(all, c); c.From != "" && !slices.Contains(read, c.From) && !slices.Contains(next, c.From) {
				next = append(next, c.From)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *change) int { return a.Time.Compare(b.Time) })
	// What happened at a path after the file had left it is another file's.
	paths = slices.Clone(paths)
	for i, c := range slices.Backward(all) {
		if !slices.Contains(paths, c.Path) {
			all[i] = nil
		} else if c.From != "" {
			paths = append(paths, c.From)
		}
	}
	return slices.DeleteFunc(all, func(c *change) bool { return c == nil }), nil
}

// changes also has those that took a file away from one of the paths.
func (h history) changes(ctx context.Context, paths []string) (changes []*change, _ error) {
	for r, err := range h.doubts.Withheld(h.index.Changes(ctx, "", paths...)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if c, ok := shape.ParseFileChange(r); ok && c.Unseen == "" {
			changes = append(changes, &change{c, AuthorOf(r)})
		}
	}
	return changes, nil
}
