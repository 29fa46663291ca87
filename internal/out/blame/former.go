package blame

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const (
	// maxFormer is how many files that are gone are tried as a file's former self.
	maxFormer = 64
	// minHeld is the fewest lines by which one is known in a much longer file.
	minHeld = 4
	// gitWait is how long git may search its history for those.
	gitWait = 10 * time.Second
)

// formerPaths finds a rename that was not recorded: a file that is gone, though no
// recorded change removed it, and that this one resembles.
func (h history) formerPaths(ctx context.Context, f File) (former []string, _ error) {
	asking, cancel := context.WithTimeout(ctx, gitWait)
	defer cancel()
	s := newSuccessor(asking, f)
	gone, err := h.candidates(ctx, s)
	if err != nil || len(gone) == 0 {
		return nil, err
	}
	changes, err := h.changes(ctx, gone)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(changes, func(a, b *change) int { return a.Time.Compare(b.Time) })
	for _, name := range gone {
		own := slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.Path != name && c.From != name })
		if len(own) == 0 || own[len(own)-1].removes(name) {
			continue
		} else if slices.ContainsFunc(own, func(c *change) bool { return c.From != "" }) {
			if own, err = h.following(ctx, []string{name}); err != nil {
				return nil, err
			}
		}
		if s.wasOnce(asking, name, own) {
			former = append(former, name)
		}
	}
	return former, nil
}

// candidates returns the files that are gone, and whose latest change leaves it open that they became this one.
func (h history) candidates(ctx context.Context, s successor) (names []string, _ error) {
	gone, err := h.index.Paths(ctx)
	if err != nil {
		return nil, err
	}
	gone = slices.DeleteFunc(gone, func(c index.Changed) bool {
		_, err := os.Lstat(filepath.Join(s.Root, c.Path))
		return !filepath.IsLocal(c.Path) || !disk.Missing(err)
	})
	unlikeness := func(c index.Changed) int {
		if path.Base(c.Path) == path.Base(s.Names[0]) {
			return 0
		} else if path.Ext(c.Path) == path.Ext(s.Names[0]) {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(gone, func(a, b index.Changed) int { return unlikeness(a) - unlikeness(b) })
	for _, latest := range gone[:min(len(gone), maxFormer)] {
		for r, err := range h.doubts.Withheld(verify.Pick(h.reader, latest.Shard, []uint64{latest.Seq})) {
			if err != nil {
				return nil, err
			}
			c, _ := shape.ParseFileChange(r)
			hunks, _ := patch.Parse(c.Diff)
			shows := func(h patch.Hunk) bool {
				return slices.ContainsFunc(h.Lines, func(line patch.Line) bool { return s.has(line.Text) })
			}
			if len(hunks) == 0 || c.After.Sum == s.sum || slices.ContainsFunc(hunks, shows) {
				names = append(names, latest.Path)
			}
		}
	}
	return names, nil
}

// removes reports whether the call itself took a file away from a path.
func (c *change) removes(name string) bool {
	return c.Unattributed != shape.ByGit && c.IsCalls() && (c.Path != name || !c.After.Exists)
}

// successor is the file whose past is sought.
type successor struct {
	File
	tree *git.WorkTree
	sum  string
	keys map[string]bool
	// first returns the text with which it was committed, and when.
	first func() ([]byte, time.Time)
}

func newSuccessor(ctx context.Context, f File) successor {
	s := successor{File: f, tree: &git.WorkTree{Root: f.Root}, sum: fmt.Sprintf("%x", sha256.Sum256(f.Text)), keys: map[string]bool{}}
	for line := range strings.Lines(string(f.Text)) {
		s.keys[patch.Key(line)] = true
	}
	s.first = sync.OnceValues(func() ([]byte, time.Time) { return s.tree.FirstCommitted(ctx, f.Names[0], maxFile) })
	return s
}

// has reports whether the file has a line that is more than brackets.
func (s successor) has(line string) bool {
	key := patch.Key(line)
	return s.keys[key] && patch.Tells(key)
}

// wasOnce reports whether the file is the one that had some changes under another name.
func (s successor) wasOnce(ctx context.Context, name string, changes []*change) bool {
	written, isWhole := writtenBy(changes)
	isSame := slices.ContainsFunc(changes, func(c *change) bool { return c.After.Sum == s.sum })
	if !isSame && !slices.ContainsFunc(written, s.has) {
		return false
	}
	first, added := s.first()
	if !added.IsZero() && added.Add(time.Second).Before(changes[0].Time) { // it is the model for the other, and not its heir
		return false
	}
	resembles := func(text []byte) bool {
		return s.holdsMostOf(text) || patch.Alike(text, s.Text) || patch.Alike(text, first)
	}
	return isSame || isWhole && resembles([]byte(strings.Join(written, ""))) || resembles(s.tree.LastCommitted(ctx, name, maxFile))
}

// holdsMostOf knows a text again in a file that has since grown.
func (s successor) holdsMostOf(text []byte) bool {
	all, held := map[string]bool{}, 0
	for line := range strings.Lines(string(text)) {
		if key := patch.Key(line); patch.Tells(key) && !all[key] {
			if all[key] = true; s.keys[key] {
				held++
			}
		}
	}
	return held >= minHeld && 2*held > len(all)
}

// writtenBy returns the lines that changes added and left, and whether one of them made the file.
func writtenBy(changes []*change) (lines []string, isWhole bool) {
	for _, c := range changes {
		if !c.Before.Exists {
			lines, isWhole = nil, true
		} else if !c.After.Exists {
			continue
		}
		hunks, _ := patch.Parse(c.Diff)
		removed := map[string]int{}
		for _, h := range hunks {
			for _, line := range h.Lines {
				switch line.Sign {
				case patch.Removed:
					removed[line.Text]++
				case patch.Added:
					lines = append(lines, line.Text)
				}
			}
		}
		lines = slices.DeleteFunc(lines, func(text string) bool { removed[text]--; return removed[text] >= 0 })
	}
	return lines, isWhole
}
