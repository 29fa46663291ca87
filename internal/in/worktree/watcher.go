// Package worktree finds what a call does to files. It reads the files that an edit tool
// names before and after it, and around a shell command it compares the git work tree.
//
// Between the two looks, a watch (watch.go) waits in the user's configuration folder. The
// watches of one work tree know of each other, so a change is recorded once, and has an
// author only if no other call and no sign of a person stands against that (author.go).
package worktree

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// defaultBudget is how long one look at the files may take.
const defaultBudget = 5 * time.Second

// enclosingVariable names, to a program that is run, the watch of the call that it is part of.
const enclosingVariable = "DSM_ENCLOSING_CALL"

var (
	errSlow       = errors.New("comparing the files takes too long")
	errLost       = errors.New("what the files were before the call is no longer kept")
	errBackground = errors.New("the command went on in the background")
)

// Watcher records the changes of one agent's calls. Nothing that it does can fail: what
// it cannot look at is recorded as unseen.
type Watcher struct {
	Recorder *record.Recorder
	// Start is the folder in which the session runs, if that is not the call's own.
	Start string
	// Thread is the sub-agent, or "".
	Thread string
	// Budget is the time for each look, if not the default.
	Budget time.Duration
}

// End is what is known of how a call ended.
type End struct {
	Outcome string
	// Started is about when the tool itself began, after any wait for permission, or zero.
	Started time.Time
	// Late means that a person has had the turn since.
	Late bool
}

// Marked returns an action whose intent says that its changes are looked for, if they will be.
func (w Watcher) Marked(a record.Action) record.Action {
	if kind := shape.KindOfTool(a.Name); kind == shape.EditTool ||
		kind == shape.ShellTool && w.sees(a) {
		a.Metadata = marked(a.Metadata)
	}
	return a
}

func (w Watcher) sees(command record.Action) bool {
	return scopeOf(command).isEmpty() || w.project(command).treeOf(command.Dir) != ""
}

func marked(metadata []byte) []byte {
	return jsonx.Object(metadata).With(shape.WatchedMember, []byte("true"))
}

// Before takes the first look, once an action is allowed.
func (w Watcher) Before(a record.Action) {
	if kind := shape.KindOfTool(a.Name); kind != shape.OtherTool {
		w.of(a).begin(kind)
	}
}

// After takes the second look, and records what differs. It does nothing the second time.
func (w Watcher) After(a record.Action, end End) {
	if a.Name != "" && shape.KindOfTool(a.Name) == shape.OtherTool || end.Outcome == "" {
		return
	}
	switch c := w.of(a); end.Outcome {
	case shape.Denied, shape.ProtocolError: // it never ran
		c.folder.remove(c.name)
	case shape.Paused:
		c.pause()
	default:
		c.finish(end)
	}
}

// EndTurn closes the watches that the thread, or the whole session, has left open.
// late is as in [End].
func (w Watcher) EndTurn(session string, everyThread, late bool) {
	folder := folderOf(w.Recorder)
	for _, open := range folder.headings() {
		if open.Session == session && (everyThread || open.Thread == w.Thread) {
			c := w.of(record.Action{Labels: record.Labels{SessionID: session, Source: open.Source}, Key: open.Key, Dir: string(open.Dir)})
			if c.finish(End{Late: late || !open.Paused}); open.Paused {
				c.giveUp(errBackground)
			}
		}
	}
	if everyThread {
		folder.expireAll()
	}
}

// Run is a watch on a program that this process runs.
type Run struct{ call *call }

// Program returns the action of a program, marked, and the watch to begin once it is allowed.
func (w Watcher) Program(a record.Action) (record.Action, Run) {
	c := w.of(record.Action{Labels: a.Labels, Args: a.Args, Dir: a.Dir, Key: rand.Text()})
	if c.isProgram = true; w.sees(a) {
		a.Metadata = marked(a.Metadata)
	}
	return a, Run{c}
}

// Begin takes the first look. It returns what to add to the program's environment.
func (r Run) Begin(begun *record.Call) (variables []string) {
	if r.call.write = begun.Changed; r.call.Recorder.Dir() == "" { // nothing is recorded
		return nil
	}
	if r.call.begin(shape.ShellTool) {
		variables = append(variables, enclosingVariable+"="+os.Getenv(enclosingVariable)+" "+r.call.name)
	}
	return variables
}

// End takes the second look, and records what differs.
func (r Run) End() { r.call.finish(End{}) }

// call is the work on one action's watch.
type call struct {
	Watcher
	action    record.Action
	isProgram bool
	folder    folder
	name      string
	write     func([]record.Change)
}

func (w Watcher) of(a record.Action) *call {
	write := func(changes []record.Change) { _ = w.Recorder.Changed(a, changes) } // it warns
	return &call{Watcher: w, action: a, folder: folderOf(w.Recorder), name: local.HashedName(a.SessionID, a.Key), write: write}
}

func (w Watcher) project(a record.Action) project {
	return projectOf(cmp.Or(w.Start, a.Dir), w.Recorder.Dir())
}

// within does some work in the budget, while no other call of the work tree looks or is
// recorded. If it fails, the call's changes are unseen.
func (c *call) within(tree string, work func(context.Context) error) (done bool) {
	budget := cmp.Or(c.Budget, defaultBudget)
	defer func() {
		if p := recover(); p != nil {
			c.giveUp(fmt.Errorf("internal error: %v", p))
		}
	}()
	lock, err := c.folder.lock(tree, budget)
	if err == nil {
		defer lock.Close()
		ctx, cancel := context.WithTimeout(context.Background(), budget)
		defer cancel()
		if err = work(ctx); err != nil && ctx.Err() != nil {
			c.folder.noteSlow(tree)
			err = errSlow
		}
	}
	if err != nil {
		c.giveUp(err)
	}
	return err == nil
}

func (c *call) giveUp(why error) {
	c.folder.remove(c.name)
	c.write([]record.Change{unseen("", why.Error())})
}

func unseen(name, why string) record.Change {
	return record.Change{FileChange: shape.FileChange{Path: name, Unseen: shape.Reason(why)}}
}

// begin reports whether it has left a watch.
func (c *call) begin(kind shape.ToolKind) bool {
	a := c.action
	w := &watch{heading: heading{Session: a.SessionID, Source: a.Source, Key: a.Key, Thread: c.Thread, Dir: raw(a.Dir), Began: time.Now()}}
	if w.IsShell = kind == shape.ShellTool; w.IsShell {
		w.Scope = scopeOf(a)
	} else {
		w.Scope.Paths = editedFiles(a)
	}
	if w.Scope.isEmpty() {
		return false
	}
	p, reader := c.project(a), newReader(c.Recorder.Options().Redactor)
	look := func(ctx context.Context) error { return w.takeTree(ctx, p, string(w.Tree), reader) }
	if w.Root = raw(p.root); !w.IsShell {
		w.Tree = raw(cmp.Or(p.treeOf(string(w.Scope.Paths[0])), p.root))
		look = func(ctx context.Context) error { return w.takeFiles(ctx, p, reader) }
	} else if w.Tree = raw(p.treeOf(a.Dir)); w.Tree == "" {
		return false
	} else if c.folder.isSlow(string(w.Tree)) {
		c.giveUp(errSlow)
		return false
	}
	return c.within(string(w.Tree), func(ctx context.Context) error {
		if err := look(ctx); err != nil {
			return err
		}
		c.folder.expire()
		return c.folder.save(c.name, w)
	})
}

// open does some work on the call's watch, if it has one.
func (c *call) open(work func(context.Context, *watch) error) {
	seen, err := c.folder.load(c.name, false)
	if errors.Is(err, errLost) {
		c.giveUp(err)
	}
	if err != nil {
		return
	}
	c.within(string(seen.Tree), func(ctx context.Context) error {
		w, err := c.folder.load(c.name, true)
		if errors.Is(err, os.ErrNotExist) { // a hook that fires twice has come first
			return nil
		} else if err != nil {
			return err
		}
		return work(ctx, w)
	})
}

func (c *call) pause() {
	c.open(func(_ context.Context, w *watch) error {
		secrets := c.Recorder.Options().Redactor
		w.Paused, w.NoSecrets = true, c.action.Args != nil && !secrets.ForCall("", c.action.Args).KnowsMore(secrets)
		return c.folder.save(c.name, w)
	})
}

func (c *call) finish(end End) {
	c.open(func(ctx context.Context, w *watch) error {
		p, reader := project{root: string(w.Root), trail: c.Recorder.Dir()}, newReader(c.Recorder.Options().Redactor)
		compare := w.compareFiles
		if w.IsShell {
			compare = w.compareTrees
		}
		found, err := compare(ctx, p, reader)
		if err != nil {
			return err
		}
		c.folder.remove(c.name)
		if len(found) > 0 {
			j := judge{call: c, watch: w, project: p, end: end}
			c.write(j.changes(found))
		}
		return nil
	})
}
