package worktree

import (
	"cmp"
	"slices"

	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// maxWeighed bounds the bytes that are compared in the search for files that were renamed and changed.
const maxWeighed = 64 << 20

// withRenames joins each new file to a removed one that a patch moved to it, that has the
// same content, or that has over half of its lines in common with it.
func withRenames(all []difference, requests []request) []difference {
	weighed := 0
	tests := []func(gone, made file) bool{
		func(gone, made file) bool {
			return slices.ContainsFunc(requests, func(r request) bool { return r.path == string(gone.Path) && r.moveTo == string(made.Path) })
		},
		func(gone, made file) bool { return gone.Sum != "" && gone.Sum == made.Sum && made.Size > 0 },
		func(gone, made file) bool {
			weighed += len(gone.Text) + len(made.Text)
			return weighed < maxWeighed && patch.Alike(gone.Text, made.Text)
		},
	}
	joined := make([]bool, len(all))
	for _, test := range tests {
		for i := range all {
			for n := 0; n < len(all) && !all[i].before.Exists; n++ {
				gone, made := all[n], &all[i]
				if !gone.after.Exists && !joined[n] && (gone.before.Mode == shape.ModeLink) == (made.after.Mode == shape.ModeLink) &&
					(gone.by == shape.ByOther) == (made.by == shape.ByOther) && test(gone.before, made.after) {
					made.before, made.by, joined[n] = gone.before, cmp.Or(made.by, gone.by), true
				}
			}
		}
	}
	var kept []difference
	for i, d := range all {
		if !joined[i] {
			kept = append(kept, d)
		}
	}
	// A file must go before a folder can take its place.
	rank := func(d difference) int {
		if !d.after.Exists {
			return 0
		} else if d.before.Path != d.after.Path {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(kept, func(a, b difference) int { return rank(a) - rank(b) })
	return kept
}
