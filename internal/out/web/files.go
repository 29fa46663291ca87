package web

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/blame"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

// filesLike returns the changed files whose paths hold a text, in any case.
func (q *request) filesLike(part string) ([]*changedFile, error) {
	all, err := q.summary(q.ctx)
	if err != nil {
		return nil, err
	}
	part = strings.ToLower(part)
	return slices.DeleteFunc(slices.Clone(all.files), func(f *changedFile) bool { return !strings.Contains(strings.ToLower(f.Path), part) }), nil
}

// pathsLike returns the path itself if a file has it, and else those that hold it.
func (q *request) pathsLike(part string) (paths []string) {
	const most = 500
	if part == "" {
		return nil
	}
	files, _ := q.filesLike(part) // the list has asked for the summary before
	for _, f := range files {
		if paths = append(paths, f.Path); f.Path == part {
			return []string{part}
		}
	}
	return append(paths[:min(len(paths), most)], part)
}

func (q *request) fileList() (screen, error) {
	files, err := q.filesLike(q.Get("path"))
	p := struct {
		*request
		Files []*changedFile
		Pager pager
	}{request: q}
	p.Files, p.Pager = paged(q, files, len(files))
	return screen{template: "files", title: "Files", data: p}, err
}

type filePage struct {
	*request
	Path string
	// Changes are the latest ones, and Count counts all.
	Changes []*fileChange
	Count   int
	// Runs are the file's lines, if its text is at hand, and FromDisk says where that is from.
	Runs      []*run
	FromDisk  bool
	MoreLines int
	Doubtful  bool
}

// fileChange is a change, with what led to it.
type fileChange struct {
	*draw.Step
	Author blame.Author
}

// run is neighbouring lines of one author.
type run struct {
	*blame.Author
	Lines []blame.Line
}

const (
	maxFile  = 4 << 20
	maxLines = 5000
)

func (q *request) file() (screen, error) {
	p := filePage{request: q, Path: q.Get("path")}
	var told story
	for r, err := range new(view.Doubts).Marked(q.index.Changes(q.ctx, "", p.Path)) {
		if err != nil {
			return screen{}, err
		}
		s := draw.Pen{Limit: stepLimit, Linked: true}.Step(r, trail.GistOf(r))
		q.Mark(s)
		told.add(r, p.Path)
		p.Changes, p.Count, p.Doubtful = append(p.Changes[max(len(p.Changes)-perPage+1, 0):], &fileChange{s, blame.AuthorOf(r)}), p.Count+1, p.Doubtful || s.Doubtful
	}
	if p.Count == 0 {
		return screen{}, fault.NotFound("no change to %.200q is recorded", p.Path)
	}
	slices.Reverse(p.Changes)
	var authors []*blame.Author
	for _, c := range p.Changes {
		if !c.Doubtful {
			authors = append(authors, &c.Author)
		}
	}
	err := errors.Join(blame.Explain(q.ctx, q.source, authors, new(view.Doubts)), p.blame(&told))
	return screen{template: "file", title: p.Path, data: p}, err
}

// blame takes the file in the project or, failing that, the one that its changes add up to. It shows
// no file of which the trail holds no line: a recorded path could name any of the user's.
func (p *filePage) blame(told *story) error {
	f := blame.File{Names: []string{p.Path}, Text: readWithin(p.options.Root, p.Path)}
	if p.FromDisk = f.Text != nil; !p.FromDisk {
		f.Text = told.text()
	}
	if len(f.Text) == 0 || p.Doubtful {
		return nil
	}
	lines, err := blame.Lines(p.ctx, p.source, f, blame.Range{}, new(view.Doubts))
	if err != nil || !slices.ContainsFunc(lines, func(l blame.Line) bool { return l.Author != nil }) {
		return err
	}
	p.MoreLines = max(len(lines)-maxLines, 0)
	for _, line := range lines[:len(lines)-p.MoreLines] {
		if n := len(p.Runs); n == 0 || p.Runs[n-1].Author != line.Author {
			p.Runs = append(p.Runs, &run{Author: line.Author})
		}
		last := p.Runs[len(p.Runs)-1]
		last.Lines = append(last.Lines, line)
	}
	return nil
}

// readWithin returns a text file that is under a folder, by whatever links, or nil.
func readWithin(folder, path string) []byte {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil
	}
	defer disk.Close(root)
	if info, err := root.Stat(filepath.FromSlash(path)); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return nil
	}
	file, err := root.Open(filepath.FromSlash(path))
	if err != nil {
		return nil
	}
	defer disk.Close(file)
	text, err := io.ReadAll(io.LimitReader(file, maxFile))
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil
	}
	return text
}

// story adds up a file's changes since it was last created.
type story struct{ sum *patch.Sum }

func (s *story) add(r *objects.Record, path string) {
	c, ok := shape.ParseFileChange(r)
	if ok && c.Unseen == "" && !c.Before.Exists {
		s.sum = new(patch.Sum)
	}
	hunks, whole := patch.Parse(c.Diff)
	if s.sum != nil && (!ok || !whole && c.Diff != "" || c.Path != path || c.NoDiff+c.Unseen != "" || !c.After.Exists || !s.sum.Add(hunks)) {
		s.sum = nil
	}
}

// text returns the file, or nil unless the changes tell all of it.
func (s *story) text() []byte {
	if s.sum == nil {
		return nil
	} else if hunks := s.sum.Hunks(); len(hunks) == 1 && len(hunks[0].Side(patch.Added)) == 0 {
		return []byte(strings.Join(hunks[0].Side(patch.Removed), ""))
	}
	return nil
}
