package overlay

import (
	"encoding/json"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

const (
	// Dir holds the stages that can be committed, and the plan.
	Dir      = "incoming"
	planFile = Dir + "/plan"
	maxPlan  = 256 << 20
)

// plan is a committed stage. Its file is the ID of the JSON, a newline and the JSON.
type plan struct {
	Stage  string   `json:"stage"`
	Remove []string `json:"remove,omitempty"`
}

// Commit makes the change durable and shows it to readers of [Committed]. The
// stage's files must be synced, and under [Dir] of its base. [Finish] comes next.
func (s *Stage) Commit() error {
	written, removed, err := s.Changes()
	if err != nil || len(written)+len(removed) == 0 {
		return err
	}
	for _, dir := range scratchDirs {
		if err := removeTree(s.top, s.staged(dir)); err != nil {
			return err
		}
	}
	if err := eachDir(s.top, s.dir, func(dir string, _ []string) error { return disk.SyncDir(s.top, dir) }); err != nil {
		return err
	}
	if err := disk.MakeDir(s.top, s.dir); err != nil {
		return err
	}
	text, err := json.Marshal(plan{path.Base(s.dir), removed})
	if err != nil {
		return err
	}
	return disk.WriteFile(s.top, planFile, append([]byte(objects.Sum(text).String()+"\n"), text...))
}

// readPlan returns nil if no change is under way.
func readPlan(fsys billy.Filesystem) (*layers, error) {
	stored, err := disk.ReadFile(fsys, planFile, maxPlan)
	if disk.Missing(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var p plan
	sum, text, _ := strings.Cut(string(stored), "\n")
	if sum != objects.Sum([]byte(text)).String() || json.Unmarshal([]byte(text), &p) != nil || !disk.IsTempName(p.Stage) ||
		slices.ContainsFunc(p.Remove, func(name string) bool { return !fs.ValidPath(name) }) {
		return nil, fault.Damaged("%s is damaged, so the last fetch cannot be finished", planFile).WithHint("clone the repository again")
	}
	l := &layers{fsys, fsys, path.Join(Dir, p.Stage), map[string]bool{}}
	for _, name := range p.Remove {
		l.removed[name] = true
	}
	return l, nil
}

// Finish moves a committed change into place, if there is one.
func Finish(fsys billy.Filesystem) error {
	l, err := readPlan(fsys)
	if err != nil {
		return err
	}
	// Whoever wrote or removed the plan may have died before syncing.
	if err := disk.SyncDir(fsys, Dir); l == nil && disk.Missing(err) {
		return nil
	} else if l == nil || err != nil {
		return err
	}
	if err := eachDir(fsys, l.dir, l.moveDown); err != nil {
		return err
	}
	for name := range l.removed {
		if err := disk.Remove(fsys, name); err != nil {
			return err
		}
	}
	if err := RemoveTree(fsys, l.dir); err != nil {
		return err
	}
	return disk.Remove(fsys, planFile)
}

func (l *layers) moveDown(dir string, files []string) error {
	target := path.Join(".", strings.TrimPrefix(dir, l.dir))
	if err := disk.MakeDir(l.base, target); err != nil {
		return err
	}
	for _, name := range files {
		to := path.Join(target, path.Base(name))
		if info, err := l.base.Lstat(to); err == nil && !info.Mode().IsRegular() {
			return fault.Damaged("%s is not a regular file", to)
		}
		if err := l.base.Rename(name, to); err != nil {
			return err
		}
	}
	return disk.SyncDir(l.base, target)
}

// Committed returns fsys with any committed change in force. Writes go to fsys itself.
func Committed(fsys billy.Filesystem) billy.Filesystem { return committed{fsys} }

type committed struct{ billy.Filesystem }

func (c committed) Lstat(name string) (fs.FileInfo, error) {
	l, err := readPlan(c.Filesystem)
	if err != nil {
		return nil, err
	} else if l == nil {
		return c.Filesystem.Lstat(name)
	}
	return l.lstat(name)
}

func (c committed) OpenFile(name string, flag int, mode fs.FileMode) (billy.File, error) {
	l, err := readPlan(c.Filesystem)
	if err != nil {
		return nil, err
	} else if l == nil || flag != os.O_RDONLY {
		return c.Filesystem.OpenFile(name, flag, mode)
	}
	return l.open(name)
}

// OpenToRead serves [disk.Open], with one look for a plan.
func (c committed) OpenToRead(name string) (billy.File, error) {
	open := func(fsys billy.Filesystem, name string) (billy.File, error) {
		return disk.Open(fsys, name, os.O_RDONLY)
	}
	l, err := readPlan(c.Filesystem)
	if err != nil {
		return nil, err
	} else if l == nil {
		return open(c.Filesystem, name)
	}
	return lookUp(l, name, open)
}

func (c committed) ReadDir(dir string) ([]fs.FileInfo, error) {
	return listed(c, func() ([]fs.FileInfo, error) { return c.Filesystem.ReadDir(dir) },
		func(l *layers) ([]fs.FileInfo, error) { return l.readDir(dir) })
}

// Names serves [disk.Names].
func (c committed) Names(dir string) ([]string, error) {
	return listed(c, func() ([]string, error) { return disk.Names(c.Filesystem, dir) }, func(l *layers) ([]string, error) {
		names, err := disk.NamesOf(l.readDir(dir))
		slices.Sort(names)
		return names, err
	})
}

// listed looks for a plan afterwards too, since one may have begun to move files meanwhile.
func listed[T any](c committed, plain func() ([]T, error), layered func(*layers) ([]T, error)) ([]T, error) {
	l, err := readPlan(c.Filesystem)
	if l == nil && err == nil {
		entries, listErr := plain()
		if l, err = readPlan(c.Filesystem); l == nil && err == nil {
			return entries, listErr
		}
	}
	if err != nil {
		return nil, err
	}
	return layered(l)
}
