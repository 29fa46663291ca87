package blame

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// maxFile is well past the size of any file whose diffs are recorded.
const maxFile = 16 << 20

// File is a text to blame.
type File struct {
	// Names are the paths that it may have in the trail.
	Names []string
	// Root is the folder in which those start. If it is "", a rename that was not recorded is not looked for.
	Root string
	Text []byte
}

// Names returns the paths that a file, which need not exist, may have in the trail whose
// directory is given: from each work tree around it, and else from the trail's folder.
func Names(path, trail string) []string {
	names, _ := locate(path, trail)
	return names
}

// Narrow makes a query pick only the changes to or from some paths.
func Narrow(q *chain.Query, names []string) {
	rest := q.Match
	q.Match = func(r *objects.Record) bool {
		c, ok := shape.ParseFileChange(r)
		return ok && (slices.Contains(names, c.Path) || slices.Contains(names, c.From)) && (rest == nil || rest(r))
	}
}

func locate(path, trail string) (names []string, root string) {
	full := disk.Resolved(path)
	add := func(dir string) {
		if name, err := filepath.Rel(dir, full); err == nil && filepath.IsLocal(name) && !slices.Contains(names, filepath.ToSlash(name)) {
			names, root = append(names, filepath.ToSlash(name)), cmp.Or(root, dir)
		}
	}
	beside := disk.Resolved(filepath.Dir(trail))
	for dir := git.ProjectTop(filepath.Dir(full), beside); dir != "" && dir != filepath.Dir(dir); dir = git.ProjectTop(filepath.Dir(dir), beside) {
		add(dir)
	}
	if trail != "" && git.ProjectTop(beside, "") == "" {
		add(beside)
	}
	if len(names) == 0 {
		add(disk.Resolved("."))
	}
	return append(names, filepath.ToSlash(full)), root
}

// Open reads a file of the project whose trail is in a directory.
func Open(path, trail string) (f File, err error) {
	info, err := os.Stat(path)
	switch {
	case disk.Missing(err):
		return f, fault.NotFound("there is no file %q", path).WithHint("for one that is gone, see: dsm log --file PATH")
	case err != nil:
		return f, err
	case !info.Mode().IsRegular():
		return f, fault.Invalid("%q is not a regular file", path)
	case info.Size() > maxFile:
		return f, fault.Invalid("%q is larger than %d MiB", path, maxFile>>20)
	}
	in, err := os.Open(path)
	if err != nil {
		return f, err
	}
	defer disk.Close(in)
	if f.Text, err = io.ReadAll(io.LimitReader(in, maxFile)); bytes.IndexByte(f.Text, 0) >= 0 {
		return f, fault.Invalid("%q is binary or UTF-16, and no diff of such a file is recorded", path).WithHint("see its changes with: dsm log --file PATH")
	}
	f.Names, f.Root = locate(path, trail)
	return f, err
}

// ParseRange reads "A,B", "A,+COUNT", "A," or "A", and ",B", as git does.
func ParseRange(given string, f File) (r Range, err error) {
	first, last, _ := strings.Cut(given, ",")
	number := func(text string) int {
		n, bad := strconv.Atoi(strings.TrimSpace(text))
		if text != "" && (bad != nil || n < 1 || n > maxFile) {
			err = fault.Invalid("%q is not a range of lines", given).WithHint("give one as 10,20 or 10,+5, counting from 1")
		}
		return n
	}
	if r = (Range{number(first), number(last)}); strings.HasPrefix(last, "+") {
		r.Last += max(r.First, 1) - 1
	} else if r.Last > 0 && r.Last < r.First {
		r = Range{r.Last, r.First}
	}
	count := 0
	for range bytes.Lines(f.Text) {
		count++
	}
	if err == nil && r.First > count {
		err = fault.Invalid("the range starts at line %d, and the file has only %d", r.First, count)
	}
	return r, err
}
