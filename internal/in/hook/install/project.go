package install

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/transcript"
)

// Project is the folder that agents work in. Its paths are absolute, with links followed.
type Project struct {
	// Start is the folder that the project was looked for from.
	Start string
	// Root is the nearest folder at or above Start that holds a trail or is the top of a work tree.
	Root string
	// Main is Root's counterpart in the main work tree, and Folders has it in every one.
	Main    string
	Folders []string
	// top and mainTop are those of Root's work tree and of Main's, or "" outside git.
	top, mainTop string
}

// FindProject returns the project around a folder.
func FindProject(dir string) (*Project, error) {
	start, err := disk.RealPath(dir)
	if err != nil {
		return nil, err
	}
	p := &Project{Start: start, Root: start}
	var tops []string
	if tree := git.Find(start); tree != nil {
		p.Root, p.top, p.mainTop, tops = tree.Root, tree.Root, tree.Main(), tree.All()
	}
	if trail := trailFrom(start); trail != "" {
		holder := filepath.Dir(trail)
		if _, inTree := below(p.top, holder); p.top == "" || inTree && p.holdsStart(holder) {
			p.Root = holder
		} else if name, inMain := below(p.mainTop, holder); inMain && p.holdsStart(filepath.Join(p.top, name)) {
			p.Root = filepath.Join(p.top, name)
		}
	}
	// The settings in the home directory are the user's, and no project's.
	if home, err := os.UserHomeDir(); !p.holdsStart(p.Root) || err == nil && disk.SameFile(home, p.Root) {
		p.Root = start
	}
	p.Main, p.Folders = p.Root, []string{p.Root}
	if name, inTree := below(p.top, p.Root); inTree {
		p.Main, p.Folders = filepath.Join(p.mainTop, name), nil
		for _, top := range tops {
			p.Folders = append(p.Folders, filepath.Join(top, name))
		}
	}
	return p, nil
}

func (p *Project) holdsStart(folder string) bool {
	_, inside := below(folder, p.Start)
	return inside
}

// Holds reports whether a folder lies in the project, in any of its work trees.
func (p *Project) Holds(dir string) bool {
	dir = disk.Resolved(dir)
	return slices.ContainsFunc(p.Folders, func(folder string) bool {
		_, inside := below(folder, dir)
		return inside
	})
}

// Transcripts returns those of an agent's past sessions in the project, without the
// sessions of any project inside it that has a trail of its own.
func (p *Project) Transcripts(a Agent) ([]transcript.Head, error) {
	format := transcript.FormatOf(a.Name)
	if format == nil {
		return nil, fault.Invalid("the transcripts of %s cannot be read", a.Title).WithHint("use one of: claude, codex, gemini")
	}
	home, err := a.Home()
	if err != nil {
		return nil, err
	}
	owns := func(dir string) bool {
		return p.Holds(dir) && slices.Contains([]string{"", trailFrom(p.Root)}, trailFrom(disk.Resolved(dir)))
	}
	heads := format.Find(home, transcript.Project{Folders: p.Folders, Holds: owns})
	if len(heads) == 0 {
		return nil, fault.NotFound("%s has no session of %s in %s", Shown(home), a.Title, p.Root).WithHint("if the project has moved, name its transcripts: dsm import PATH")
	}
	return heads, nil
}

// trailFrom returns the trail that a hook with no --data-dir finds from a folder
// and from all below it, or "".
func trailFrom(dir string) string {
	trail, err := store.DiscoverFrom(dir)
	if err != nil && !store.IsGone(err) || filepath.Base(trail) != ".dsm" {
		return ""
	}
	return trail
}

// loads returns the project's files that an agent reads when it starts in Start,
// the one that prevails first.
func (p *Project) loads(a Agent) (files []string) {
	switch {
	case a.Name == Claude && p.top != "":
		files = append(a.filesIn(p.Start), a.fileIn(p.mainTop))
	case a.Name == Codex && p.top != "":
		// Each .codex up to the top counts. In a linked worktree it stands for the main one's.
		for dir := p.Start; ; dir = filepath.Dir(dir) {
			name, inTree := below(p.top, dir)
			if _, err := os.Stat(filepath.Join(dir, a.dir)); inTree && err == nil {
				files = append(files, a.fileIn(filepath.Join(p.mainTop, name)))
			}
			if !inTree || dir == p.top {
				break
			}
		}
	default:
		files = a.filesIn(p.Start)
	}
	return unique(files)
}

// targets returns the folders that need the hook for the agent to load it in Root,
// and in Main if that has the same trail.
func (p *Project) targets(a Agent) []string {
	switch {
	case a.Name == Claude && p.Main == p.mainTop:
		return []string{p.Main}
	case a.Name == Codex || trailFrom(p.Main) == trailFrom(p.Root):
		return unique([]string{p.Main, p.Root})
	}
	return []string{p.Root}
}

// Uncovered names the places where an agent that starts there does not load the project's hook.
func (p *Project) Uncovered(a Agent) string {
	switch {
	case p.top == "":
		return "a sub-folder"
	case a.Name == Claude && p.Main == p.mainTop:
		return ""
	case a.Name == Codex:
		return "another git worktree"
	}
	return "a sub-folder or another git worktree"
}

func unique[T comparable](list []T) (kept []T) {
	for _, item := range list {
		if !slices.Contains(kept, item) {
			kept = append(kept, item)
		}
	}
	return kept
}
