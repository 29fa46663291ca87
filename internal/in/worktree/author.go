package worktree

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/format/shape"
)

const (
	// maxChanges bounds the entries of one call.
	maxChanges = 1000
	// rivalLife is the age past which an open call is taken to be a killed agent's.
	rivalLife = 30 * time.Minute
	// clockTick is the coarsest of a disk's clocks, and hookDelay more than a hook takes to start.
	clockTick = 2 * time.Second
	hookDelay = 3 * time.Second
)

// difference is a file at the two looks.
type difference struct {
	before, after file
	// unseen says why all or a part of its change is not known.
	unseen string
	byGit  bool
	// by is why it has no author, or "".
	by string
}

func (d difference) path() string { return string(d.after.Path) }

func (d difference) changed() bool { return !d.before.sameAs(d.after) }

func (d difference) matters() bool { return d.unseen != "" || d.changed() }

// differenceOf leaves out what another call has recorded.
func (w *watch) differenceOf(before, after file) difference {
	d := difference{before: before, after: after}
	if at := slices.IndexFunc(w.Lent, func(l loan) bool { return l.To.Path == before.Path }); at >= 0 {
		if d.before = w.Lent[at].To; !before.sameAs(w.Lent[at].From) && !before.sameAs(d.before) {
			d.unseen = overtaken
		}
	}
	return d
}

const overtaken = "another call changed it too"

// latest returns the last version of a file that a watch knows.
func (w *watch) latest(path raw) (file, bool) {
	if at := slices.IndexFunc(w.Lent, func(l loan) bool { return l.To.Path == path }); at >= 0 {
		return w.Lent[at].To, true
	} else if at := slices.IndexFunc(w.Files, func(f file) bool { return f.Path == path }); at >= 0 {
		return w.Files[at], true
	}
	return file{}, false
}

// lend tells a watch of a change that has been recorded.
func (w *watch) lend(before, after file) {
	if at := slices.IndexFunc(w.Lent, func(l loan) bool { return l.To.Path == after.Path }); at >= 0 {
		w.Lent[at].To = after
	} else if w.IsShell || w.Scope.names(string(after.Path)) {
		before.Text = nil
		w.Lent = append(w.Lent, loan{before, after})
	}
}

// judge turns the differences that a call has found into its entries.
type judge struct {
	*call
	watch   *watch
	project project
	end     End
	// others are the calls that are open in the same work tree.
	others []*watch
}

func (j *judge) changes(found []difference) (changes []record.Change) {
	for _, open := range j.folder.headings() {
		if open.Tree == j.watch.Tree {
			if other, err := j.folder.load(open.name, true); err == nil {
				j.others = append(j.others, other)
			}
		}
	}
	slices.SortStableFunc(found, func(a, b difference) int { return strings.Compare(a.path(), b.path()) })
	var own []difference
	for _, d := range found[:min(len(found), maxChanges)] {
		if d.unseen != "" {
			name, _ := j.project.name(d.path())
			if changes = append(changes, unseen(name, d.unseen)); d.unseen != overtaken {
				continue
			}
		}
		if d.changed() && j.watch.IsShell {
			d = j.ofCommand(d)
		}
		if d.changed() {
			own = append(own, d)
		}
	}
	for _, other := range j.others {
		for _, d := range own {
			other.lend(d.before, d.after)
		}
		if j.folder.save(other.name, other) != nil { // it would record them again
			_ = os.Truncate(j.folder.path(other.name), 0)
		}
	}
	requests := requestsOf(j.action)
	for _, d := range withRenames(own, requests) {
		for _, part := range j.parts(d, requests) {
			changes = append(changes, j.change(part))
		}
	}
	if left := len(found) - maxChanges; left > 0 {
		changes = append(changes, unseen("", fmt.Sprintf("%d more files changed, past the %d that are recorded of one call", left, maxChanges)))
	}
	return changes
}

// rivals returns the open calls that name a file, and those that may write anywhere. One
// that began after the change is neither, and nor is one that this process is part of.
func (j *judge) rivals(now file) (naming, vague []*watch) {
	for _, other := range j.others {
		known, knows := other.latest(now.Path)
		switch {
		case knows && known.sameAs(now), time.Since(other.Began) > rivalLife, strings.Contains(os.Getenv(enclosingVariable), other.name):
		case other.Scope.names(string(now.Path)), other.Scope.Wraps && j.isProgram:
			naming = append(naming, other)
		case other.Scope.Anything:
			vague = append(vague, other)
		}
	}
	return naming, vague
}

func (j *judge) overlap(rivals []*watch) string {
	if len(rivals) == 0 || j.watch.Session == "" || slices.ContainsFunc(rivals, func(other *watch) bool { return other.Session != j.watch.Session }) {
		return shape.ByOther
	}
	return shape.ByOverlap
}

// ofCommand says whose a change is. It takes off what is left for another call to record.
func (j *judge) ofCommand(d difference) difference {
	scope := j.watch.Scope
	naming, vague := j.rivals(d.after)
	named := scope.names(d.path()) && !slices.ContainsFunc(naming, func(other *watch) bool { return other.Scope.Wraps && j.isProgram })
	likelier := naming
	if !scope.Anything {
		likelier = slices.Concat(naming, vague)
	}
	if !named && len(likelier) > 0 {
		known, knows := likelier[0].latest(d.after.Path)
		if d.after, naming = d.before, nil; knows {
			d.after = known
		}
	}
	switch {
	case j.end.Late, !named && !scope.Anything, j.precedesRun(d.after):
		d.by = shape.ByOther
	case len(naming) > 0:
		d.by = j.overlap(naming)
	case !named && len(vague) > 0:
		d.by = j.overlap(vague)
	case d.byGit && !scope.Anything: // it has run no git
		d.by = shape.ByOther
	case d.byGit || scope.Imports:
		d.by = shape.ByGit
	case anyMatches(scope.Copies, d.path()):
		d.by = shape.ByCopy
	}
	return d
}

// precedesRun reports whether a file was saved while the call waited for permission.
func (j *judge) precedesRun(f file) bool {
	return !j.watch.Paused && f.Time.After(j.watch.Began) && f.Time.Before(j.end.Started.Add(-hookDelay))
}

// parts splits what no one diff can say: a file that became a link, and an edit that someone else had a hand in.
func (j *judge) parts(d difference, requests []request) []difference {
	first, second := d, d
	if d.before.Exists && d.after.Exists && (d.before.Mode == shape.ModeLink) != (d.after.Mode == shape.ModeLink) {
		first.after, second.before = file{Path: d.before.Path}, file{Path: d.after.Path}
		return []difference{first, second}
	}
	if j.watch.IsShell {
		return []difference{d}
	}
	naming, vague := j.rivals(d.after)
	rivals := slices.Concat(naming, vague)
	r := asked(requests, string(d.before.Path), d.path())
	if len(requests) == 0 || d.before.NoText != "" || d.after.NoText != "" || r.opaque {
		if len(requests) == 0 || j.end.Late || j.end.Outcome != shape.OK || len(naming) > 0 {
			d.by = j.overlap(rivals)
		}
		return []difference{d}
	}
	middle := r.unasked(d.before.Text, d.after.Text)
	first.by = j.overlap(rivals)
	switch {
	case bytes.Equal(middle, d.before.Text):
		return []difference{d}
	case bytes.Equal(middle, d.after.Text) || !d.before.Exists || !d.after.Exists:
		return []difference{first}
	}
	// That version was never seen, so it has no hash.
	first.after = file{Path: d.before.Path, FileVersion: shape.FileVersion{Exists: true, Mode: d.before.Mode}, Text: middle}
	second.before = first.after
	return []difference{first, second}
}

func (j *judge) change(d difference) record.Change {
	c := record.Change{Location: d.path()}
	c.Before, c.After, c.Unattributed = d.before.version(), d.after.version(), d.by
	if c.Path, _ = j.project.name(d.path()); d.before.Path != d.after.Path {
		c.From, _ = j.project.name(string(d.before.Path))
	}
	sameText := d.before.Sum != "" && d.before.Sum == d.after.Sum
	switch noText := cmp.Or(d.after.NoText, d.before.NoText); {
	case noText == "" && j.action.Args == nil && !j.watch.NoSecrets: // only the arguments tell what is secret
		c.NoDiff, c.Before.Sum, c.After.Sum = shape.NoDiffUnread, "", ""
	case noText == "":
		c.Old, c.New, c.Whole = d.before.Text, d.after.Text, true
	default:
		// A text that is at hand may still show that its hash would give a secret away.
		r := newReader(j.Recorder.Options().Redactor)
		if c.Before, c.After = r.without(d.before, noText).version(), r.without(d.after, noText).version(); !sameText || noText != shape.NoDiffLarge {
			c.NoDiff = noText
		}
	}
	return c
}

func (f file) version() shape.FileVersion {
	if f.Guessable {
		f.Sum = ""
	}
	return f.FileVersion
}
