package worktree

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// maxTrees bounds the repositories in a work tree, and maxListed the files that differ from their commits.
const (
	maxTrees  = 64
	maxListed = 100_000
)

// tree is a git work tree before a command. A file that the watch does not list was as in Head.
type tree struct {
	Root               raw
	Head               string
	Ignored            []raw
	Stashes, Conflicts int
}

// takeTree adds a work tree, and the repositories inside it, to the watch.
func (w *watch) takeTree(ctx context.Context, p project, root string, r *reader) error {
	status, err := (&git.WorkTree{Root: root}).Status(ctx)
	if err != nil {
		return err
	} else if len(w.Trees) == maxTrees || len(w.Files)+len(status.Changed) > maxListed {
		return fmt.Errorf("the work tree has over %d repositories, or over %d files that are not committed", maxTrees, maxListed)
	}
	t, isOwn := tree{Root: raw(root), Head: status.Head, Stashes: status.Stashes, Conflicts: status.Conflicts}, p.own()
	for _, name := range status.Ignored {
		t.Ignored = append(t.Ignored, raw(name))
	}
	w.Trees = append(w.Trees, t)
	var files []file
	for name := range status.Changed {
		if path := filepath.Join(root, name); !isOwn(path) {
			files = append(files, statIn(root, path))
		}
	}
	// If not all can be kept, the latest are the likeliest to change again.
	slices.SortFunc(files, func(a, b file) int { return b.Time.Compare(a.Time) })
	ignores := ignoring(t.Ignored)
	for _, f := range files {
		if w.Files = append(w.Files, r.read(f, ignores(root, f))); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	for _, nested := range nestedIn(p, root, status) {
		if err := w.takeTree(ctx, p, nested, r); err != nil {
			return err
		}
	}
	return nil
}

// statIn takes a path that leads through a link for no file, as git does.
func statIn(root, path string) file {
	f := stat(path)
	if dir := filepath.Dir(path); f.Exists && dir != root && disk.Resolved(dir) != dir {
		return file{Path: f.Path}
	}
	return f
}

// nestedIn leaves out the project's other work trees, whose calls are their own.
func nestedIn(p project, root string, status *git.Status) (roots []string) {
	for _, name := range status.Nested {
		if dir := filepath.Join(root, name); git.Top(dir) == dir && disk.Resolved(dir) == dir && p.twin(dir) == "" && !slices.Contains(roots, dir) {
			roots = append(roots, dir)
		}
	}
	return roots
}

// ignoring returns a function that gives the reason for no diff of a file that a status lists as ignored.
func ignoring[Text ~string](listed []Text) func(root string, f file) string {
	ignored := make(map[string]bool, len(listed))
	for _, name := range listed {
		ignored[filepath.FromSlash(strings.TrimSuffix(string(name), "/"))] = true
	}
	return func(root string, f file) string {
		for name, _ := filepath.Rel(root, string(f.Path)); name != "." && name != ""; name = filepath.Dir(name) {
			if ignored[name] {
				return shape.NoDiffIgnored
			}
		}
		return ""
	}
}

func (w *watch) compareTrees(ctx context.Context, p project, r *reader) (found []difference, _ error) {
	for _, t := range w.Trees {
		if root := string(t.Root); git.Top(root) != root {
			found = append(found, unseenAt(root, "the repository was moved or removed"))
			continue
		}
		c := comparison{watch: w, tree: t, git: &git.WorkTree{Root: string(t.Root)}, reader: r}
		more, err := c.run(ctx, p)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	return found, nil
}

// comparison is the second look at one tree.
type comparison struct {
	*watch
	tree   tree
	git    *git.WorkTree
	status *git.Status
	reader *reader
	// entries are the files that may differ from the commit of the first look, by name.
	entries map[string]git.Entry
}

func (c *comparison) run(ctx context.Context, p project) (found []difference, err error) {
	if c.status, err = c.git.Status(ctx); err != nil {
		return nil, err
	}
	if c.entries, err = c.git.Since(ctx, c.status, c.tree.Head); err != nil {
		return nil, err
	}
	pairs, committed := c.candidates(p)
	for i := range pairs {
		if pairs[i].after = c.present(pairs[i].before, pairs[i].after); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	if err := c.readCommitted(ctx, pairs, committed); err != nil {
		return nil, err
	}
	ignores := ignoring(c.status.Ignored)
	for _, pair := range pairs {
		if pair.unseen != "" {
			found = append(found, pair)
		} else if d := c.differenceOf(pair.before, pair.after); d.matters() {
			d.after = c.reader.without(d.after, ignores(c.git.Root, d.after))
			found = append(found, d)
		}
	}
	if len(found) > 0 && c.gitHasActed(ctx) {
		for i := range found {
			found[i].byGit = true
		}
	}
	for _, nested := range nestedIn(p, c.git.Root, c.status) {
		if !slices.ContainsFunc(c.Trees, func(t tree) bool { return string(t.Root) == nested }) {
			found = append(found, unseenAt(nested, "it is a new repository"))
		}
	}
	return found, nil
}

// candidates returns the files that may have changed, unread. committed names, by their
// index, those whose first version is in a blob.
func (c *comparison) candidates(p project) (pairs []difference, committed map[int]string) {
	root, isOwn, wasIgnored := c.git.Root, p.own(), ignoring(c.tree.Ignored)
	listed := map[raw]bool{}
	add := func(before file) {
		if !listed[before.Path] && c.holds(string(before.Path)) && !isOwn(string(before.Path)) {
			pairs, listed[before.Path] = append(pairs, difference{before: before, after: statIn(root, string(before.Path))}), true
		}
	}
	for _, f := range c.Files {
		add(f)
	}
	committed = map[int]string{}
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		e, before, at := c.entries[name], file{Path: raw(filepath.Join(root, name))}, len(pairs)
		if add(before); len(pairs) == at {
			continue
		}
		switch pair := &pairs[at]; {
		case !pair.after.Exists && e.Now != git.NoMode && e.Now != "": // a sparse checkout leaves it out
			pair.before = pair.after
		case e.Mode != git.NoMode:
			pair.before.Exists, pair.before.Mode, pair.before.NoText, committed[at] = true, e.Mode, shape.NoDiffUnread, name
			if e.Mode == e.Now { // on this disk git may pass over modes
				pair.before.Mode = pair.after.Mode
			}
		case wasIgnored(root, before) == "":
		case pair.after.Time.Before(c.Began): // only the rules have changed
			pair.before = pair.after
		default:
			pair.unseen = "git ignored it before the call"
		}
	}
	for _, lent := range c.Lent { // it is as it was at first
		if wasIgnored(root, lent.To) == "" {
			add(c.reader.read(statIn(root, string(lent.To.Path)), ""))
		}
	}
	return pairs, committed
}

// holds reports whether a path is the tree's, and not that of a repository inside it.
func (c *comparison) holds(path string) bool {
	return isWithin(path, c.git.Root) && !slices.ContainsFunc(c.Trees, func(t tree) bool {
		return len(t.Root) > len(c.git.Root) && isWithin(path, string(t.Root))
	})
}

// present reads a file, unless it is plainly the one that was there.
func (c *comparison) present(before, after file) file {
	// A clock is coarse, so a file that was fresh may have changed again within its tick.
	settled := before.Time.Before(c.Began.Add(-clockTick)) || before.Sum == ""
	if before.Exists && settled && before.Mode == after.Mode && before.Size == after.Size && before.Time.Equal(after.Time) {
		return before
	}
	return c.reader.read(after, "")
}

// readCommitted gives their first version to files that were as the commit has them.
func (c *comparison) readCommitted(ctx context.Context, pairs []difference, committed map[int]string) error {
	var names, blobs []string
	indexes := slices.Sorted(maps.Keys(committed))
	indexes = indexes[:min(len(indexes), maxReads)]
	for _, i := range indexes {
		names, blobs = append(names, committed[i]), append(blobs, c.entries[committed[i]].Blob)
	}
	if len(indexes) == 0 {
		return nil
	}
	conversions, err := c.git.Conversions(ctx, c.status, names)
	if err != nil {
		return err
	}
	reader := newReader(c.reader.secrets)
	// A blob that a partial clone lacks leaves its file, and those after it, unread.
	_ = c.git.Blobs(ctx, blobs, func(n int, size int64, content io.Reader) {
		pair, conversion := &pairs[indexes[n]], conversions[names[n]]
		if conversion.Opaque {
			pair.unseen = "git keeps it through a filter"
			return
		}
		if reader.take(&pair.before, size, content); conversion.LineEnds && pair.before.Mode != shape.ModeLink {
			pair.before = withLineEnds(pair.before, pair.after, conversion)
		}
	})
	return ctx.Err()
}

// withLineEnds takes the line ends that git does not keep to have been what they are now.
func withLineEnds(blob, now file, conversion git.Conversion) file {
	isCRLF := conversion.CRLF
	if bytes.Contains(now.Text, []byte("\n")) {
		isCRLF = bytes.Contains(now.Text, []byte("\r\n"))
	}
	switch {
	case blob.NoText != "" && isCRLF:
		blob.Sum = ""
	case isCRLF && !bytes.ContainsAny(blob.Text, "\r\x00"):
		blob.Text = bytes.ReplaceAll(blob.Text, []byte("\n"), []byte("\r\n"))
		blob.Sum = sumOf(blob.Text)
	}
	return blob
}

// gitHasActed finds a pull, a checkout or a stash that a script has hidden.
func (c *comparison) gitHasActed(ctx context.Context) bool {
	return c.status.Stashes != c.tree.Stashes || c.status.Conflicts > c.tree.Conflicts ||
		c.status.Head != c.tree.Head && !c.git.OnlyCommitted(ctx, c.tree.Head)
}

func unseenAt(path, why string) difference {
	return difference{before: file{Path: raw(path)}, after: file{Path: raw(path)}, unseen: why}
}
