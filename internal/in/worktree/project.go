package worktree

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// project gives files their names in the trail. Its root is that of the git work tree,
// from which git reads a patch. With none, it is the trail's folder or the session's.
type project struct{ root, trail string }

func projectOf(start, trail string) project {
	start = disk.Resolved(start)
	beside := disk.Resolved(filepath.Dir(trail))
	p := project{root: git.ProjectTop(start, beside), trail: trail}
	if p.root == "" && trail != "" && isWithin(start, beside) {
		p.root = beside
	}
	p.root = cmp.Or(p.root, start)
	return p
}

func isWithin(path, dir string) bool {
	rest, found := strings.CutPrefix(path, strings.TrimSuffix(dir, string(filepath.Separator)))
	return found && (rest == "" || rest[0] == filepath.Separator)
}

// twin returns the other work tree of the project's repository that holds a path, or "".
func (p project) twin(path string) string {
	main := func(top string) string { return disk.Resolved(cmp.Or(git.Main(top), top)) }
	if top := git.Top(path); top != "" && top != p.root && main(top) == main(p.root) {
		return top
	}
	return ""
}

// treeOf returns the work tree to compare around a command that runs in a folder, or "".
func (p project) treeOf(dir string) string {
	dir = disk.Resolved(dir)
	if twin := p.twin(dir); twin != "" {
		return twin
	} else if git.ProjectTop(p.root, disk.Resolved(filepath.Dir(p.trail))) == p.root {
		return p.root
	} else if top := git.Top(dir); top != "" && top != p.root && isWithin(top, p.root) {
		return top
	}
	return ""
}

// name returns a file's path in the project, and whether it has one.
func (p project) name(path string) (string, bool) {
	root := cmp.Or(p.twin(filepath.Dir(path)), p.root)
	if name, err := filepath.Rel(root, path); err == nil && isWithin(path, root) {
		return filepath.ToSlash(name), true
	}
	return filepath.ToSlash(path), false
}

// own returns a test for dsm's own files, which hold its keys and may lie in a work tree.
func (p project) own() func(path string) bool {
	var folders []string
	if dir, err := local.Dir(); err == nil {
		folders = append(folders, disk.Resolved(dir))
	}
	if p.trail != "" {
		folders = append(folders, disk.Resolved(p.trail))
	}
	return func(path string) bool {
		return slices.ContainsFunc(folders, func(dir string) bool { return isWithin(path, dir) })
	}
}

// sieve says which files may have no diff. It is closed after use.
type sieve struct {
	project
	isOwn    func(path string) bool
	ignorers map[string]*git.Ignorer
}

func (p project) sieve() *sieve { return &sieve{p, p.own(), map[string]*git.Ignorer{}} }

// noDiff returns the reason, or "".
func (s *sieve) noDiff(ctx context.Context, path string) string {
	top := git.Top(filepath.Dir(path))
	if name, inside := s.name(path); !inside || s.isOwn(path) {
		return shape.NoDiffOutside
	} else if slices.Contains(strings.Split(name, "/"), ".git") {
		return shape.NoDiffIgnored
	}
	name, err := filepath.Rel(top, path)
	if top == "" || err != nil {
		return ""
	} else if s.ignorers[top] == nil {
		s.ignorers[top] = (&git.WorkTree{Root: top}).Ignorer()
	}
	if ignored, err := s.ignorers[top].Ignores(ctx, filepath.ToSlash(name)); err != nil {
		return shape.NoDiffUnasked
	} else if ignored {
		return shape.NoDiffIgnored
	}
	return ""
}

func (s *sieve) close() {
	for _, ignorer := range s.ignorers {
		ignorer.Close()
	}
}
