package worktree

import (
	"cmp"
	"context"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Edit is what a tool has said that it did to a file.
type Edit struct {
	// Path and From, the old path of a renamed file, are full or start at the call's folder.
	Path, From       string
	Created, Deleted bool
	// Old and New are the whole texts, if both are known. Else Hunks may be those of a unified diff.
	Old, New []byte
	Hunks    string
}

// Reporter makes changes of the edits that transcripts tell of. One goroutine uses it, and then closes it.
type Reporter struct {
	// Trail is the repository's directory.
	Trail string

	// sieve is for the sessions that ran in dir.
	dir   string
	sieve *sieve
}

// Close ends any git that it has started.
func (r *Reporter) Close() {
	if r.sieve != nil {
		r.sieve.close()
	}
}

// Changes takes the edits of a call that ran in dir. They get no hashes, since tools
// alter tabs and line ends in what they report.
func (r *Reporter) Changes(ctx context.Context, dir string, edits ...Edit) (changes []record.Change) {
	if len(edits) > 0 && (r.sieve == nil || r.dir != dir) {
		if r.dir = dir; r.sieve == nil || r.sieve.project != projectOf(dir, r.Trail) {
			r.Close()
			r.sieve = projectOf(dir, r.Trail).sieve()
		}
	}
	for _, e := range edits {
		p := r.sieve
		e.Path, e.From = locate(dir, e.Path), locate(dir, e.From)
		c := record.Change{Location: e.Path}
		c.Reported, c.Before.Exists, c.After.Exists = true, !e.Created, !e.Deleted
		if c.Path, _ = p.name(e.Path); e.From != "" && e.From != e.Path {
			c.From, _ = p.name(e.From)
		}
		hunks, parsed := patch.Parse(strings.TrimSuffix(e.Hunks, "\n") + "\n")
		if c.NoDiff = p.noDiff(ctx, e.Path); c.From != "" {
			c.NoDiff = cmp.Or(c.NoDiff, p.noDiff(ctx, e.From))
		}
		switch {
		case c.NoDiff != "":
		case len(e.Old)+len(e.New) > maxTexts:
			c.NoDiff = shape.NoDiffLarge
		case (e.Old != nil || e.Created) && (e.New != nil || e.Deleted):
			c.Old, c.New, c.Whole = e.Old, e.New, true
		case parsed:
			before, after := c.Paths()
			c.Diff = patch.Unified(before, after, hunks)
		case c.From == "" || e.Hunks != "":
			c.NoDiff = shape.NoDiffUnread
		}
		changes = append(changes, c)
	}
	return changes
}
