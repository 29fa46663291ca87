package doctor

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/hook/install"
	"github.com/dsmlog/dsm/verdict"
)

// locate finds the project, its hooks and its trail. absent is why there is no trail.
func locate(dataDir string) (x *exam, absent, err error) {
	x = &exam{named: dataDir != ""}
	if x.project, err = install.FindProject("."); err != nil {
		return nil, nil, err
	}
	for _, a := range install.Agents() {
		x.agents = append(x.agents, findAgent(x.project, a))
	}
	if x.dir, absent = store.Discover(dataDir); x.dir == "" {
		x.dir = filepath.Join(x.project.Main, ".dsm")
		x.named = x.project.Main != x.project.Start
		// A project with no trail of its own may have hooks that name one.
		for _, a := range x.agents {
			for _, hook := range a.hooks {
				if dir := a.project.Trail(hook); dir != "" && absent != nil && (!hook.Global || exists(dir)) {
					x.dir, x.named, absent = dir, true, nil
				}
			}
		}
	}
	x.dir, err = disk.Abs(x.dir)
	for _, a := range x.agents {
		a.hooks = slices.DeleteFunc(a.hooks, func(h install.Hook) bool { return h.Roams() && !x.recordsHere(a, h) })
	}
	return x, absent, err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (x *exam) checkRepository(err error) {
	const name = "repository"
	if err == nil {
		x.store, err = store.Open(x.dir, store.Options{})
	}
	switch {
	case store.IsGone(err):
		x.named = x.named || filepath.Dir(x.dir) != x.project.Start
		x.fail(name, x.aimed("put it back, or start a new one with: dsm init"), "%s", err)
	case errors.Is(err, fault.ErrNotFound):
		x.fail(name, x.aimed("dsm init"), "%s", err)
	case errors.Is(err, os.ErrPermission):
		x.fail(name, x.permitHint(x.dir), "%s", err)
	case err != nil:
		x.failWith(name, err)
	default:
		x.checkWritable(name)
	}
}

// checkWritable looks for what would stop the next append.
func (x *exam) checkWritable(name string) {
	if _, err := x.store.Reader().MirrorSettings(); err == nil {
		x.fail(name, "examine the repository that it copies with: dsm doctor --data-dir DIR", "%s is a mirror, which takes no entries", install.Shown(x.dir))
		return
	}
	for _, pattern := range []string{".", "locks", "locks/*", "tmp", "blobs", "pins", "pins/*", "packs", "packs/*", "packs/*/open.pack"} {
		for _, path := range disk.Glob(x.dir, pattern) {
			if err := mayWrite(path); err != nil && !disk.Missing(err) {
				x.fail(name, x.permitHint(path), "cannot write %s: %s", install.Shown(path), err)
				return
			}
		}
	}
	shards, err := x.store.Shards()
	if err != nil {
		x.failWith(name, err)
		return
	}
	var entries uint64
	for _, shard := range shards {
		if shard.Problem != "" || shard.PinStatus != verdict.PinnedOK && shard.PinStatus != verdict.AheadOfPin && shard.Entries > 0 {
			x.fail(name, x.aimed("restore its files from a copy, or put the loss on record with: dsm reconcile --allow-truncation --reason TEXT"),
				"%s", cmp.Or(shard.Problem, "shard "+shard.Name+" has lost its pin"))
			return
		}
		entries += shard.Entries
	}
	x.entries = entries
	x.pass(name, "%s has %s", install.Shown(x.dir), text.Count(int(entries), "entry", "entries"))
}

// permitHint gives the user back a repository, of which path is closed.
func (x *exam) permitHint(path string) string {
	dir := text.Shell(install.Shown(x.dir))
	if !owns(path) {
		return "have its owner share it, or take it over with: sudo chown -R \"$(id -u)\" " + dir
	}
	return "chmod -R u+rwX " + dir
}

func (x *exam) checkMark() {
	const name = "mark"
	findings, err := x.store.Reader().CheckMark()
	if err != nil {
		x.failWith(name, err)
	} else if len(findings) == 0 {
		x.pass(name, "the trail holds all that this user is known to have written")
	} else {
		x.fail(name, x.aimed(findings[0].Hint), "%s", findings[0].Message)
	}
}
