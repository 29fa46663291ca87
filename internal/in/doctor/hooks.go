package doctor

import (
	"cmp"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

// recordsHere reports whether a hook writes to the trail. One whose trail only the shell can tell may.
func (x *exam) recordsHere(a *agent, hook install.Hook) bool {
	if hook.Flag("--data-dir") == "" && (hook.Custom || slices.Contains(hook.Flags, "--data-dir")) {
		return true
	}
	return disk.SameFile(a.project.Trail(hook), x.dir)
}

// stage returns the shard that a hook's next entry goes to.
func (x *exam) stage(hook install.Hook) view.Stage {
	shard := cmp.Or(hook.Flag("--shard"), view.SessionShard)
	stages, err := x.store.Reader().Succession(shard)
	if err != nil { // the journal's damage, which other checks report
		return view.Stage{Shard: shard}
	}
	return stages[len(stages)-1]
}

// installFlags returns the flags with which an install keeps to a hook's way of recording, into this trail.
func (x *exam) installFlags(hook install.Hook) []string {
	if found, _ := store.DiscoverFrom(x.project.Start); disk.SameFile(found, x.dir) {
		return hook.RecordingFlags()
	}
	return append(hook.RecordingFlags(), "--data-dir="+x.dir)
}

func (x *exam) reinstall(a *agent, hook install.Hook) string {
	if hook.Custom {
		return "mend your own line with: " + install.EditLine(hook.Path)
	}
	return x.installOver(a, hook)
}

// installOver returns the command that installs in the file where a hook is.
func (x *exam) installOver(a *agent, hook install.Hook) string {
	if !hook.Global && !x.project.Holds(hook.Path) { // an enclosing project's
		return a.InstallLine(false, append(x.installFlags(hook), "--file="+hook.Path)...)
	}
	return a.InstallLine(hook.Global, x.installFlags(hook)...)
}

func (x *exam) checkHooks(a *agent) {
	name := a.Name + ".hook"
	var places []string
	for _, hook := range a.hooks {
		place := install.Shown(hook.Path)
		if _, err := exec.LookPath(hook.Program); err != nil && (filepath.IsAbs(hook.Program) || hook.Program == "dsm") {
			x.fail(name, x.reinstall(a, hook), "the hook in %s runs %s, which is not there or cannot be run", place, hook.Program)
			return
		}
		if !x.recordsHere(a, hook) {
			x.fail(name, x.reinstall(a, hook), "the hook in %s %s, and this project's trail is %s", place, destination(a.project.Trail(hook)), x.dir)
			return
		}
		if stage := x.stage(hook); stage.Closed {
			hook.Flags = slices.DeleteFunc(slices.Clone(hook.Flags), func(flag string) bool { return strings.HasPrefix(flag, "--shard=") })
			x.fail(name, x.reinstall(a, hook), "the hook in %s records in the shard %s, which is closed", place, stage.Shard)
			return
		}
		if differences := install.Differences(a.hooks[0].RecordingFlags(), hook.RecordingFlags()); differences != "" {
			place += " " + differences
		}
		places = append(places, place)
	}
	lacking := slices.DeleteFunc(a.Events(), func(event string) bool {
		return slices.ContainsFunc(a.hooks, func(h install.Hook) bool { return h.Handles(event) })
	})
	if len(lacking) > 0 {
		x.fail(name, x.installOver(a, a.hooks[0]), "the hook in %s misses %s", places[0], strings.Join(lacking, ", "))
		return
	}
	message := "installed in " + strings.Join(places, ", and in ")
	if where := a.project.Uncovered(a.Agent); where != "" && !a.hasGlobalHook() {
		message += "; not loaded in " + where
	}
	x.pass(name, "%s", message)
}

func destination(trail string) string {
	if trail == "" {
		return "finds no trail"
	} else if !exists(trail) {
		return "names " + trail + ", which is not there"
	}
	return "records into " + trail
}

func (x *exam) checkExposure(a *agent) {
	name := a.Name + ".git"
	if a.hasGlobalHook() {
		return
	}
	for _, hook := range a.hooks {
		switch place := install.Shown(hook.Path); a.project.Exposure(hook.Path) {
		case install.Untracked:
			x.fail(name, a.InstallLine(false, x.installFlags(hook)...), `git does not ignore %s, so "git stash -u" and "git clean" take the hook away`, place)
			return
		case install.Uncommitted:
			hint := a.GoGlobalLine(x.installFlags(hook)...)
			if !a.Prefers(hook.Path) {
				hint = a.InstallLine(false, x.installFlags(hook)...)
			}
			x.fail(name, hint, `git tracks %s, so "git stash" and "git reset --hard" take the hook away`, place)
			return
		}
	}
	x.pass(name, "git leaves the hook alone")
}
