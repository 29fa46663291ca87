package diff

import (
	"cmp"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Text returns the file's part of the patch, as git writes one. It is "" if the file is left out.
func (f *File) Text() string {
	if f.NoDiff != "" {
		return ""
	}
	var out strings.Builder
	for i := range max(len(f.Steps), 1) {
		isFirst, isLast := i == 0, i >= len(f.Steps)-1
		before, after := cmp.Or(f.From, f.Path), f.Path
		out.WriteString("diff --git " + patch.Quote("a/"+before) + " " + patch.Quote("b/"+after) + "\n")
		switch {
		case isFirst && !f.Before.Exists:
			before = ""
			out.WriteString("new file mode " + modeOf(f.After) + "\n")
		case isLast && !f.After.Exists:
			after = ""
			out.WriteString("deleted file mode " + modeOf(f.Before) + "\n")
		case isFirst && f.changesMode():
			out.WriteString("old mode " + modeOf(f.Before) + "\nnew mode " + modeOf(f.After) + "\n")
		}
		if f.From != "" {
			out.WriteString("rename from " + patch.Quote(before) + "\nrename to " + patch.Quote(after) + "\n")
		}
		if len(f.Steps) > 0 {
			out.WriteString(patch.Unified(before, after, f.Steps[i]))
		}
	}
	return out.String()
}

// modeOf keeps recorded text out of a heading.
func modeOf(v shape.FileVersion) string {
	if v.Mode == shape.ModeExecutable || v.Mode == shape.ModeLink {
		return v.Mode
	}
	return shape.ModeFile
}

// Count returns how many lines are added and removed.
func (f *File) Count() (added, removed int) {
	for _, hunks := range f.Steps {
		more, fewer := patch.Count(hunks)
		added, removed = added+more, removed+fewer
	}
	return added, removed
}

// Status is added, deleted, renamed or modified.
func (f *File) Status() string {
	switch {
	case !f.Before.Exists:
		return "added"
	case !f.After.Exists:
		return "deleted"
	case f.From != "":
		return "renamed"
	}
	return "modified"
}

// MarshalJSON gives what "dsm diff --json" prints.
func (p *Patch) MarshalJSON() ([]byte, error) {
	type file struct {
		Path    string       `json:"path"`
		From    string       `json:"from,omitempty"`
		Status  string       `json:"status"`
		Before  *string      `json:"before"`
		After   *string      `json:"after"`
		Added   int          `json:"added"`
		Removed int          `json:"removed"`
		Diff    string       `json:"diff,omitempty"`
		NoDiff  string       `json:"no_diff,omitempty"`
		Entries []objects.ID `json:"entries"`
	}
	sum := func(v shape.FileVersion) *string {
		if v.Sum == "" {
			return nil
		}
		return &v.Sum
	}
	files := []file{}
	for _, f := range p.Files {
		added, removed := f.Count()
		files = append(files, file{f.Path, f.From, f.Status(), sum(f.Before), sum(f.After), added, removed, f.Text(), f.NoDiff, f.Entries})
	}
	return jsonx.Marshal(struct {
		Files []file `json:"files"`
		Lacks []Lack `json:"lacks"`
	}{files, append([]Lack{}, p.Lacks...)})
}
