package worktree

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/patch"
)

// request is what an edit tool was asked to do to one file.
type request struct {
	path, moveTo string
	// old and new are the texts that it takes out and puts in.
	old, new []string
	// whole means that it replaces all that was there, and opaque that its lines cannot be foreseen.
	whole, opaque bool
}

func requestsOf(a record.Action) (requests []request) {
	args := jsonx.FieldsOf(a.Args)
	if a.Name == "apply_patch" {
		bare, _ := jsonx.String(a.Args)
		requests = patchRequests(cmp.Or(args.Text("command"), args.Text("input"), args.Text("patch"), bare))
	} else if path := cmp.Or(args.Text("file_path"), args.Text("notebook_path"), args.Text("path")); path != "" {
		r := request{path: path, whole: args.Has("content"), new: []string{args.Text("content")}}
		for _, edit := range append(args.Objects("edits"), args) {
			if edit.Has("new_string") {
				r.old, r.new = append(r.old, edit.Text("old_string")), append(r.new, edit.Text("new_string"))
			}
		}
		r.opaque = !r.whole && len(r.old) == 0
		requests = append(requests, r)
	}
	for i := range requests {
		requests[i].path, requests[i].moveTo = locate(a.Dir, requests[i].path), locate(a.Dir, requests[i].moveTo)
	}
	return requests
}

// patchRequests reads the text of Codex's apply_patch.
func patchRequests(text string) (requests []request) {
	for line := range strings.Lines(text) {
		last := len(requests) - 1
		switch verb, name, _ := strings.Cut(strings.TrimSpace(line), ": "); {
		case line[0] == ' ' && last >= 0 && !requests[last].whole:
		case verb == "*** Add File" || verb == "*** Delete File" || verb == "*** Update File":
			requests = append(requests, request{path: name, whole: verb != "*** Update File"})
		case last < 0:
		case verb == "*** Move to":
			requests[last].moveTo = name
		case line[0] == '-':
			requests[last].old = append(requests[last].old, line[1:])
		case line[0] == '+':
			requests[last].new = append(requests[last].new, line[1:])
		}
	}
	return requests
}

// locate returns a full path, with the links of its folders followed.
func locate(dir, name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		dir, _ = os.UserHomeDir()
		name = rest
	}
	if name == "" {
		return ""
	} else if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	return filepath.Join(disk.Resolved(filepath.Dir(name)), filepath.Base(name))
}

// editedFiles has both a link and its target, since a tool may write either.
func editedFiles(a record.Action) (paths []raw) {
	for _, r := range requestsOf(a) {
		for _, path := range []string{r.path, r.moveTo} {
			if path != "" {
				paths = append(paths, raw(path), raw(disk.Resolved(path)))
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func (w *watch) takeFiles(ctx context.Context, p project, r *reader) error {
	sieve := p.sieve()
	defer sieve.close()
	for _, path := range w.Scope.Paths {
		f := stat(string(path))
		if f.Exists {
			f = r.read(f, sieve.noDiff(ctx, string(path)))
		}
		w.Files = append(w.Files, f)
	}
	return nil
}

func (w *watch) compareFiles(ctx context.Context, p project, r *reader) (found []difference, _ error) {
	sieve := p.sieve()
	defer sieve.close()
	for _, before := range w.Files {
		if d := w.differenceOf(before, r.read(stat(string(before.Path)), "")); d.matters() {
			reason := sieve.noDiff(ctx, d.path())
			d.before, d.after = r.without(d.before, reason), r.without(d.after, reason)
			found = append(found, d)
		}
	}
	return found, nil
}

// asked joins what an action asks of a file, under either of its names.
func asked(requests []request, paths ...string) (all request) {
	for _, r := range requests {
		if slices.Contains(paths, r.path) || slices.Contains(paths, r.moveTo) || slices.Contains(paths, disk.Resolved(r.path)) {
			all.old, all.new = append(all.old, r.old...), append(all.new, r.new...)
			all.whole, all.opaque = all.whole || r.whole, all.opaque || r.opaque
		}
	}
	return all
}

// unasked returns the text that lies between two versions: the first, with those of the
// edits that the request does not account for. Someone else has made them.
func (r request) unasked(before, after []byte) []byte {
	if r.opaque {
		return before
	}
	was, is := patch.Lines(string(before)), patch.Lines(string(after))
	old, fresh := piecesOf(r.old), piecesOf(r.new)
	var middle []byte
	done := 0
	for _, e := range patch.Edits(was, is) {
		if !r.accountsFor(was[e.Old:e.OldEnd], is[e.New:e.NewEnd], old, fresh) {
			middle = append(middle, strings.Join(slices.Concat(was[done:e.Old], is[e.New:e.NewEnd]), "")...)
			done = e.OldEnd
		}
	}
	return append(middle, strings.Join(was[done:], "")...)
}

func (r request) accountsFor(removed, added []string, old, fresh pieces) bool {
	was, is := piecesOf(removed), piecesOf(added)
	// An edit may begin or end in the middle of a line, and leave the rest of that.
	rests := func(line string, around pieces) bool {
		return slices.ContainsFunc(around.all, func(other string) bool { return strings.Contains(other, line) })
	}
	for _, line := range is.all {
		if !fresh.has[line] && (r.whole || !fresh.endsIn(line) && !rests(line, was) && !slices.ContainsFunc(was.all, old.endsIn)) {
			return false
		}
	}
	for _, line := range was.all {
		if !r.whole && !old.has[line] && !old.endsIn(line) && !rests(line, is) {
			return false
		}
	}
	return true
}

// pieces are the lines of some texts, without what tools alter: blanks and the style of quotes.
type pieces struct {
	all []string
	has map[string]bool
	// ends are the first and last of each text, which may be parts of lines.
	ends []string
}

func piecesOf(texts []string) pieces {
	p := pieces{has: map[string]bool{}}
	for _, text := range texts {
		lines := strings.Split(text, "\n")
		for i, line := range lines {
			line = strings.Map(func(r rune) rune {
				if unicode.IsSpace(r) || strings.ContainsRune("'\"‘’“”\\\ufeff", r) {
					return -1
				}
				return r
			}, line)
			if line == "" {
				continue
			}
			if p.all, p.has[line] = append(p.all, line), true; !strings.HasSuffix(text, "\n") && i == len(lines)-1 || i == 0 {
				p.ends = append(p.ends, line)
			}
		}
	}
	return p
}

func (p pieces) endsIn(line string) bool {
	return slices.ContainsFunc(p.ends, func(end string) bool { return strings.Contains(line, end) })
}
