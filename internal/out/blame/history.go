package blame

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxFormer is how many files that are gone are tried as a file's former self.
	maxFormer = 64
	// gitWait is how long git may search its history for those.
	gitWait = 10 * time.Second
)

// history finds a file's changes, under all the paths that it has had.
type history struct {
	reader verify.Source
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
	for r, err := range h.doubts.Withheld(h.records(ctx, paths)) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if c, ok := shape.ParseFileChange(r); ok && c.Unseen == "" {
			intent, _ := shape.CauseOf(r)
			changes = append(changes, &change{c, Author{Entry: r.ID, Intent: intent, Time: r.Time, Session: r.SessionID, Source: r.Source, shard: r.Shard, seq: r.Seq}})
		}
	}
	return changes, nil
}

func (h history) records(_ context.Context, paths []string) view.Records {
	return h.reader.Log("", chain.Query{Types: []string{shape.TypeFileChange}, Match: func(r *objects.Record) bool {
		c, ok := shape.ParseFileChange(r)
		return ok && (paths == nil || slices.Contains(paths, c.Path) || slices.Contains(paths, c.From))
	}})
}

func (h history) paths(ctx context.Context) (paths []string, _ error) {
	changes, err := h.changes(ctx, nil)
	for _, c := range slices.Backward(changes) {
		if !slices.Contains(paths, c.Path) {
			paths = append(paths, c.Path)
		}
	}
	return paths, err
}

// formerPaths finds a rename that was not recorded: a file that is gone, though no
// recorded change removed it, and that this one resembles.
func (h history) formerPaths(ctx context.Context, f File) (former []string, _ error) {
	gone, err := h.paths(ctx)
	gone = slices.DeleteFunc(gone, func(name string) bool {
		_, err := os.Lstat(filepath.Join(f.Root, name))
		return !filepath.IsLocal(name) || !disk.Missing(err)
	})
	if err != nil || len(gone) == 0 {
		return nil, err
	}
	unlikeness := func(name string) int {
		if path.Base(name) == path.Base(f.Names[0]) {
			return 0
		} else if path.Ext(name) == path.Ext(f.Names[0]) {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(gone, func(a, b string) int { return unlikeness(a) - unlikeness(b) })
	gone = gone[:min(len(gone), maxFormer)]
	changes, err := h.changes(ctx, gone)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(changes, func(a, b *change) int { return a.Time.Compare(b.Time) })
	asking, cancel := context.WithTimeout(ctx, gitWait)
	defer cancel()
	today := map[string]bool{}
	for line := range strings.Lines(string(f.Text)) {
		today[patch.Key(line)] = true
	}
	for _, name := range gone {
		own := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.Path != name && c.From != name })
		if len(own) == 0 || own[len(own)-1].removes(name) {
			continue
		} else if slices.ContainsFunc(own, func(c *change) bool { return c.From != "" }) {
			if own, err = h.following(ctx, []string{name}); err != nil {
				return nil, err
			}
		}
		if f.wasOnce(asking, name, own, today) {
			former = append(former, name)
		}
	}
	return former, nil
}

// removes reports whether the call itself took a file away from a path.
func (c *change) removes(name string) bool {
	return c.Unattributed != shape.ByGit && c.IsCalls() && (c.Path != name || !c.After.Exists)
}

// wasOnce reports whether the file is the one that had some changes. today has the keys of its lines.
func (f File) wasOnce(ctx context.Context, name string, changes []*change, today map[string]bool) bool {
	sum := sha256.Sum256(f.Text)
	// shown is as much of its last text as the diffs show.
	var shown []string
	isWhole, survives := false, false
	for _, c := range changes {
		hunks, _ := patch.Parse(c.Diff)
		if c.After.Sum == hex.EncodeToString(sum[:]) {
			return true
		} else if !c.Before.Exists {
			shown, isWhole = nil, true
		} else if !c.After.Exists {
			continue
		}
		removed := map[string]int{}
		for _, h := range hunks {
			for _, line := range h.Lines {
				if line.Sign == patch.Removed {
					removed[line.Text]++
				} else if key := patch.Key(line.Text); line.Sign == patch.Added {
					shown, survives = append(shown, line.Text), survives || today[key] && patch.Tells(key)
				}
			}
		}
		shown = slices.DeleteFunc(shown, func(text string) bool { removed[text]--; return removed[text] >= 0 })
	}
	return survives && (isWhole && patch.Alike([]byte(strings.Join(shown, "")), f.Text) ||
		patch.Alike((&git.WorkTree{Root: f.Root}).LastCommitted(ctx, name, maxFile), f.Text))
}
