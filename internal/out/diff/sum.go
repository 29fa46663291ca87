package diff

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// maxFile is well past the size of any file whose diffs are recorded.
const maxFile = 16 << 20

const redactedReason = "secrets are redacted, so those lines are not the file's"

// lineage is the changes of one file, through its renames.
type lineage []change

func (l lineage) last() change { return l[len(l)-1] }

func lineagesOf(changes []change) (all []lineage) {
	open := map[string]int{}
	for _, c := range changes {
		from := cmp.Or(c.From, c.Path)
		at, continues := open[from]
		if continues {
			// What comes in the place of a removed file is the same file, if git can say so.
			first, last := all[at][0], all[at].last()
			continues = last.After.Exists == c.Before.Exists && (c.Before.Exists ||
				cmp.Or(first.From, first.Path) == c.Path && (first.Before.Mode == shape.ModeLink) == (c.After.Mode == shape.ModeLink))
		}
		if !continues {
			at, all = len(all), append(all, nil)
		}
		delete(open, from)
		all[at], open[c.Path] = append(all[at], c), at
	}
	return all
}

func (p *Patch) addUp(changes []change, root string) {
	for _, l := range lineagesOf(changes) {
		if f := p.fileOf(l, root); f != nil {
			p.Files = append(p.Files, f)
		}
	}
	// A path must be free before it is taken again, and git apply -R goes through a patch backwards.
	isContested := map[string]bool{}
	touched := map[string]bool{}
	for _, f := range p.Files {
		for _, path := range []string{f.Path, f.From} {
			isContested[path], touched[path] = touched[path] && path != "", true
		}
	}
	rank := func(f *File) int {
		switch {
		case !f.After.Exists && isContested[f.Path]:
			return 0
		case f.From != "" && (isContested[f.Path] || isContested[f.From]):
			return 1
		}
		return 2
	}
	slices.SortStableFunc(p.Files, func(a, b *File) int { return cmp.Or(rank(a)-rank(b), strings.Compare(a.Path, b.Path)) })
}

// fileOf returns nil if the changes come to nothing.
func (p *Patch) fileOf(l lineage, root string) *File {
	f := &File{Path: l.last().Path, From: cmp.Or(l[0].From, l[0].Path), Before: l[0].Before, After: l.last().After}
	if !f.After.Exists {
		f.Path = f.From
	}
	if f.From == f.Path || !f.Before.Exists {
		f.From = ""
	}
	diffs := make([][]patch.Hunk, len(l))
	for i, c := range l {
		var ok bool
		if diffs[i], ok = patch.Parse(c.Diff); !ok {
			f.NoDiff = "its diff cannot be read"
		}
		f.NoDiff, f.Entries = cmp.Or(c.NoDiff, f.NoDiff), append(f.Entries, c.entry)
	}
	sameText := !f.Before.Exists && !f.After.Exists || f.Before.Sum != "" && f.Before.Sum == f.After.Sum
	if sameText && f.From == "" && f.Before.Mode == f.After.Mode {
		return nil
	} else if sameText && f.NoDiff != shape.NoDiffIgnored && f.NoDiff != shape.NoDiffOutside {
		f.NoDiff = ""
		return f
	} else if f.NoDiff != "" {
		p.lack(NoDiff, f.Path, "left out, since "+f.NoDiff, f.Entries...)
		return f
	}
	f.Steps = stepsOf(l, diffs)
	if len(f.Steps) > 1 && !p.rebase(f, l, diffs, root) && f.From != "" { // git reads a renamed file from the disk, and not from the step before
		p.lack(NoDiff, f.Path, "its rename from "+f.From+" is left out, since someone else edited it between the changes", f.Entries...)
		f.From = ""
	}
	f.Steps = slices.DeleteFunc(f.Steps, func(hunks []patch.Hunk) bool { return len(hunks) == 0 })
	for i := range f.Steps {
		f.Steps[i] = aroundSecrets(f.Steps[i])
	}
	showsSecret := f.showsSecret()
	for i, c := range l {
		if c.isRedacted && (showsSecret || changesSecret(diffs[i]) || strings.Contains(c.Path+c.From, redact.Mark)) {
			p.lack(Redacted, f.Path, redactedReason, c.entry)
		}
		if c.Reported {
			p.lack(Reported, f.Path, "the diff is the tool's word, in which tabs and line ends may differ from the file's", c.entry)
		}
	}
	if len(f.Steps) == 0 && f.From == "" && f.Before.Exists == f.After.Exists && !f.changesMode() {
		return nil
	}
	return f
}

func (f *File) changesMode() bool {
	return f.Before.Mode != "" && f.After.Mode != "" && f.Before.Mode != f.After.Mode
}

// stepsOf adds up the diffs for as long as each begins where the last one ended.
func stepsOf(l lineage, diffs [][]patch.Hunk) (steps [][]patch.Hunk) {
	sum := new(patch.Sum)
	for i, c := range l {
		broken := i > 0 && c.Before.Exists && (c.Before.Sum != l[i-1].After.Sum || c.Before.Sum == "" && !c.Reported && !c.isRedacted)
		if broken || !sum.Add(diffs[i]) {
			steps, sum = append(steps, sum.Hunks()), new(patch.Sum)
			sum.Add(diffs[i])
		}
	}
	return append(steps, sum.Hunks())
}

// rebase makes one diff for a file that someone else edited in between: from the file as
// it would be without the changes, to the file as it is. It reports false if that is not at hand.
func (p *Patch) rebase(f *File, l lineage, diffs [][]patch.Hunk, root string) bool {
	var text []byte
	if f.After.Exists {
		if text = readInside(root, f.Path); text == nil {
			return false
		}
	}
	version := patch.VersionOf(string(text))
	var overwritten []change
	for i, c := range slices.Backward(l) {
		var whole bool
		version, whole = version.Undo(diffs[i], version.Find(diffs[i], !c.Before.Exists), func(int, int) int { return 0 })
		if !whole && (i == len(l)-1 || c.isRedacted || c.Reported) {
			return false
		} else if !whole {
			overwritten = append(overwritten, c)
		}
	}
	for _, c := range overwritten {
		p.lack(Overwritten, f.Path, "lines that someone else changed afterwards are left out", c.entry)
	}
	// The context is new, and may hold a secret that no entry does.
	before := strings.Join(version.Lines(), "")
	diff := redact.Redactor{}.Diff(f.Path, []byte(before), text)
	if diff.Secrets > 0 && hasLine(aroundSecrets(diff.Hunks), isRedacted) {
		p.lack(Redacted, f.Path, redactedReason, f.Entries...)
	}
	f.Steps, f.Before.Sum = [][]patch.Hunk{diff.Hunks}, ""
	if !f.Before.Exists && len(before) > 0 { // the other's lines stay
		f.Before = shape.FileVersion{Exists: true, Mode: f.After.Mode}
	}
	return true
}

// RootHere returns the root of the work tree around the working directory, or else the folder that holds a trail.
func RootHere(trail string) string {
	here, _ := disk.RealPath(".")
	beside, _ := disk.RealPath(filepath.Dir(trail))
	return cmp.Or(git.ProjectTop(here, beside), beside)
}

// OutOfReach reports whether the patch has a file outside the working directory, which
// git apply skips in silence if it runs there.
func (p *Patch) OutOfReach(root string) bool {
	here, _ := disk.RealPath(".")
	folder, err := filepath.Rel(root, here)
	return err == nil && folder != "." && filepath.IsLocal(folder) && slices.ContainsFunc(p.Files, func(f *File) bool {
		return f.NoDiff == "" && !strings.HasPrefix(f.Path, filepath.ToSlash(folder)+"/")
	})
}

// readInside returns a regular file of a folder, or nil. A recorded path may lead anywhere.
func readInside(root, name string) []byte {
	folder, err := os.OpenRoot(root)
	if err != nil {
		return nil
	}
	defer disk.Close(folder)
	if info, err := folder.Lstat(filepath.FromSlash(name)); err != nil || info.Mode()&fs.ModeType != 0 || info.Size() > maxFile {
		return nil
	}
	in, err := folder.Open(filepath.FromSlash(name))
	if err != nil {
		return nil
	}
	defer disk.Close(in)
	text, err := io.ReadAll(io.LimitReader(in, maxFile))
	if err != nil {
		return nil
	}
	return text
}
