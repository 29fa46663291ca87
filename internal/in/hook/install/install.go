// Package install puts the hook command in the settings of coding agents, keeps git
// off those files, and finds out whether an agent will run what is there.
package install

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// Place says which settings of an agent to change: by default the project's.
type Place struct {
	Agent   Agent
	Project *Project
	// Global picks the user's settings, and File any one file.
	Global bool
	File   string
}

// Recording says how the hook is to record.
type Recording struct {
	// Program is the path of dsm, and Flags are those of a recorder.
	Program string
	Flags   []string
	// Strict also has the agent stop a tool if the hook is missing.
	Strict bool
	// Trail is the repository. A global hook needs none.
	Trail string
	// Sends says that the flags name a collector, which takes its place.
	Sends bool
}

// Plan is what an install or an uninstall does.
type Plan struct {
	// Put are the files that are to have the hook, and Take those that are to lose it.
	Put, Take []*Change

	place     Place
	recording Recording
}

// Install plans for the agent to run the hook, in place of any earlier one of dsm's.
func (at Place) Install(r Recording) (*Plan, error) {
	wanted, others, err := at.files()
	if err != nil {
		return nil, err
	}
	plan := &Plan{place: at, recording: r}
	for _, path := range wanted {
		command := Command{Program: r.Program, Flags: r.Flags}
		if !r.Sends {
			command.Flags = slices.Concat(r.Flags, at.trailFlags(path, r.Trail))
		}
		change, err := at.Agent.change(path, at.Agent.registrations(command.line(at.Agent.Name), r.Strict))
		if err != nil {
			return nil, err
		}
		plan.Put = append(plan.Put, change)
	}
	return plan, plan.take(slices.DeleteFunc(others, func(other string) bool {
		return slices.ContainsFunc(wanted, func(path string) bool { return disk.Resolved(path) == disk.Resolved(other) })
	}))
}

// Uninstall plans to take every hook of dsm's out.
func (at Place) Uninstall() (*Plan, error) {
	wanted, others, err := at.files()
	if err != nil {
		return nil, err
	}
	plan := &Plan{place: at}
	for _, path := range wanted {
		change, err := at.Agent.change(path, nil)
		if err != nil {
			return nil, err
		}
		plan.Take = append(plan.Take, change)
	}
	return plan, plan.take(others)
}

// take adds those of the files that hold a hook.
func (plan *Plan) take(paths []string) error {
	for _, path := range paths {
		if data, _ := readIfThere(path); !bytes.Contains(data, []byte(" hook")) {
			continue // whatever is wrong with it is no concern here
		}
		change, err := plan.place.Agent.change(path, nil)
		if err != nil {
			return err
		}
		if change.Needed() && !slices.ContainsFunc(plan.Take, func(c *Change) bool { return disk.SameFile(c.Path, path) }) {
			plan.Take = append(plan.Take, change)
		}
	}
	return nil
}

// files returns where the hook belongs, and where else in the project an earlier one may be.
func (at Place) files() (wanted, others []string, err error) {
	a, p := at.Agent, at.Project
	user, err := a.userFile()
	if at.File != "" {
		path, err := disk.Abs(at.File)
		return []string{filepath.Join(disk.Resolved(filepath.Dir(path)), filepath.Base(path))}, nil, err
	} else if at.Global {
		return []string{user}, nil, err
	}
	for _, folder := range p.targets(a) {
		wanted = append(wanted, a.fileIn(folder))
	}
	for _, folder := range append(slices.Clone(p.Folders), p.Start) {
		if trail := trailFrom(folder); trail != "" && trail != trailFrom(p.Root) {
			continue // a worktree with a trail of its own
		}
		others = append(others, a.filesIn(folder)...)
		// A worktree that has the hook, and would have none without it, keeps it.
		if hooks, _ := readHooks(a.fileIn(folder)); len(hooks) > 0 && slices.Contains(p.Folders, folder) && p.Uncovered(a) != "" {
			wanted = append(wanted, a.fileIn(folder))
		}
	}
	return unique(wanted), slices.DeleteFunc(unique(others), func(path string) bool { return disk.SameFile(path, user) }), nil
}

// trailFlags returns the flags with which the hook in a file finds the trail. With
// none it looks from the agent's folder, so a project can be moved or copied.
func (at Place) trailFlags(path, trail string) []string {
	switch {
	case trail == "":
		return []string{"--if-present"}
	case at.Global || !disk.SameFile(trail, trailFrom(at.Project.Root)):
		return []string{"--data-dir=" + filepath.ToSlash(trail)}
	}
	if _, err := store.DiscoverFrom(filepath.Dir(path)); err != nil { // the file also serves folders that have no trail
		return []string{"--if-present"}
	}
	return nil
}

// Changes returns the files of the plan, the chief one first.
func (plan *Plan) Changes() []*Change { return slices.Concat(plan.Put, plan.Take) }

// Apply carries the plan out. An old hook goes once the new one is there.
func (plan *Plan) Apply() error {
	for _, change := range plan.Changes() {
		if change.Needed() {
			if err := change.Apply(); err != nil {
				return err
			}
		}
	}
	at := plan.place
	if at.Global {
		return nil
	}
	// Work trees share their ignore rules, so those that stay are added last.
	for _, change := range plan.Take {
		if err := at.Project.unhide(change.Path); err != nil {
			return err
		}
	}
	for _, change := range plan.Put {
		if err := at.Project.hide(at.Agent, change.Path); err != nil {
			return err
		}
	}
	return nil
}
