package install

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
)

// ruleLabel goes above each ignore rule of dsm's, so that uninstall takes out no other.
const ruleLabel = "# dsm's hook, which names paths on this machine\n"

// rule is a line in a file of ignore rules.
type rule struct{ file, pattern string }

// excludeRule is the rule for a file that no commit will hold.
func excludeRule(tree *git.WorkTree, path string) rule {
	name, _ := below(tree.Root, path)
	return rule{tree.ExcludeFile(), git.Pattern(name)}
}

// folderRules are those in a .gitignore beside the file, which also ignores itself.
// They prevail over all others, and need no repository yet.
func folderRules(path string) (file, self rule) {
	beside := filepath.Join(filepath.Dir(path), ".gitignore")
	return rule{beside, git.Pattern(filepath.Base(path))}, rule{beside, "/.gitignore"}
}

func (r rule) add() error {
	return r.edit(func(text []byte) []byte {
		if slices.ContainsFunc(bytes.Split(text, []byte("\n")), func(line []byte) bool { return string(line) == r.pattern }) {
			return text
		}
		if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
			text = append(text, '\n')
		}
		return append(text, ruleLabel+r.pattern+"\n"...)
	})
}

func (r rule) remove() error {
	return r.edit(func(text []byte) []byte { return bytes.ReplaceAll(text, []byte(ruleLabel+r.pattern+"\n"), nil) })
}

func (r rule) edit(edit func([]byte) []byte) error {
	before, err := readIfThere(r.file)
	if err != nil {
		return err
	}
	change := Change{r.file, before, edit(slices.Clone(before))}
	if !change.Needed() {
		return nil
	}
	if len(change.After) == 0 && filepath.Base(r.file) == ".gitignore" {
		change.After = nil
	} else if change.After == nil {
		change.After = []byte{}
	}
	return change.Apply()
}

// gitPaths returns what git may see of a settings file: the file, and a link to it.
func (p *Project) gitPaths(path string) []string {
	paths := []string{filepath.Join(disk.Resolved(filepath.Dir(path)), filepath.Base(path)), disk.Resolved(path)}
	if dir := filepath.Dir(path); disk.Resolved(dir) != dir {
		paths = append(paths, dir)
	}
	// A link may lead to the user's dotfiles, which are not ours to hide.
	return slices.DeleteFunc(unique(paths), func(path string) bool { return !p.Holds(filepath.Dir(path)) })
}

// hide keeps git off a settings file, unless git tracks it.
func (p *Project) hide(a Agent, settings string) error {
	for _, path := range p.gitPaths(settings) {
		if tree := git.Find(filepath.Dir(path)); tree != nil {
			if tree.Tracks(path) {
				continue
			}
			if err := excludeRule(tree, path).add(); err != nil {
				return err
			}
			if tree.Ignores(path) { // unless a .gitignore says otherwise
				continue
			}
		}
		if filepath.Base(filepath.Dir(path)) != a.dir {
			continue
		}
		file, self := folderRules(path)
		if existing, err := readIfThere(self.file); err != nil {
			return err
		} else if existing == nil {
			if err := self.add(); err != nil {
				return err
			}
		}
		if err := file.add(); err != nil {
			return err
		}
	}
	return nil
}

// unhide takes out the rules that hide has added.
func (p *Project) unhide(settings string) error {
	for _, path := range p.gitPaths(settings) {
		file, self := folderRules(path)
		rules := []rule{file}
		if text, _ := readIfThere(self.file); bytes.Count(bytes.ReplaceAll(text, []byte(ruleLabel+file.pattern+"\n"), nil), []byte(ruleLabel)) == 1 {
			rules = append(rules, self)
		}
		if tree := git.Find(filepath.Dir(path)); tree != nil {
			rules = append(rules, excludeRule(tree, path))
		}
		for _, r := range rules {
			if err := r.remove(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Exposure is how git can take a hook away.
type Exposure int

const (
	// Safe is a file that git ignores or cannot see, or whose hook is committed.
	Safe Exposure = iota
	// Untracked is one that "stash -u" and "clean" remove, and "add -A" takes up.
	Untracked
	// Uncommitted is a tracked file, from which "reset --hard" and "stash" take the hook.
	Uncommitted
)

// Exposure says how git can take away the hook in a settings file.
func (p *Project) Exposure(settings string) (worst Exposure) {
	for _, path := range p.gitPaths(settings) {
		switch tree := git.Find(filepath.Dir(path)); {
		case tree == nil:
		case !tree.Tracks(path):
			if !tree.Ignores(path) {
				worst = max(worst, Untracked)
			}
		case path == disk.Resolved(settings):
			if committed, _ := hooksIn(tree.Committed(path)); len(committed) == 0 {
				worst = Uncommitted
			}
		}
	}
	return worst
}

func (p *Project) tracked(settings string) bool {
	path := disk.Resolved(settings)
	tree := git.Find(filepath.Dir(path))
	return tree != nil && p.Holds(path) && tree.Tracks(path)
}
