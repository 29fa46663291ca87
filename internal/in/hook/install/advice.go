package install

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// InstallLine returns the command that installs a hook with some flags.
func (a Agent) InstallLine(global bool, flags ...string) string {
	words := []string{"dsm", "hook", "install", a.Name}
	if global {
		words = append(words, "--global")
	}
	return shellWords(append(words, flags...))
}

// GoGlobalLine returns the commands that put a global hook in place of the project's.
func (a Agent) GoGlobalLine(flags ...string) string {
	return a.InstallLine(true, flags...) + " && dsm hook uninstall " + a.Name
}

// CatchUpLine returns the command that records what this hook has missed, with those flags.
func (c Command) CatchUpLine(agent string, flags []string) string {
	if source := c.Flag("--source"); source != "" {
		flags = append(flags, "--source="+source)
	}
	return shellWords(append([]string{"dsm", "hook", "--agent", agent, "--catch-up"}, flags...))
}

// ImportLine returns the command that takes in an agent's past sessions, where and as a hook with these flags records.
func ImportLine(agent string, flags []string) string {
	const shared = " --data-dir --shard --as --redact --redact-key --redact-file --no-redact --server --token-file --ca-file "
	words := []string{"dsm", "import", "--agent", agent}
	for _, flag := range flags {
		if name, _, _ := strings.Cut(flag, "="); strings.Contains(shared, " "+name+" ") {
			words = append(words, flag)
		}
	}
	return shellWords(words)
}

// EditLine returns the command that opens a file for the user to change.
func EditLine(path string) string { return "${EDITOR:-vi} " + shellWords([]string{Shown(path)}) }

// Summary says what the plan does to each file.
func (plan *Plan) Summary() (lines []string) {
	for _, change := range plan.Put {
		if change.Needed() {
			lines = append(lines, "Installed the hook in "+Shown(change.Path))
		} else {
			lines = append(lines, "The hook is already in "+Shown(change.Path))
		}
	}
	for _, change := range plan.Take {
		if change.Needed() {
			lines = append(lines, "Removed the hook from "+Shown(change.Path))
		}
	}
	if len(lines) == 0 {
		return []string{"There is no hook in " + Shown(plan.Take[0].Path)}
	}
	return lines
}

// Advice returns what the user should know once the plan is carried out: what it
// leaves unrecorded, what else runs, and what the agent waits for.
func (plan *Plan) Advice() (lines []string) {
	at := plan.place
	a, p := at.Agent, at.Project.At(at.Project.Root)
	hooks, _ := p.Hooks(a) // the agent cannot read such a file either
	var mine, others []Hook
	for _, hook := range hooks {
		if !hook.Custom && slices.ContainsFunc(plan.Put, func(c *Change) bool { return disk.SameFile(c.Path, hook.Path) }) {
			mine = append(mine, hook)
		} else if !hook.Roams() || p.Trail(hook) != "" {
			others = append(others, hook)
		}
	}
	if len(plan.Put) == 0 {
		for _, hook := range others {
			lines = append(lines, fmt.Sprintf("note: %s is still recorded here, by the hook in %s", a.Title, Shown(hook.Path)))
		}
		return lines
	}
	if at.Global && plan.recording.Trail != "" {
		lines = append(lines, fmt.Sprintf("warning: every project's sessions go to %s, since you named that repository", plan.recording.Trail))
	} else if !at.Global && !slices.ContainsFunc(others, func(h Hook) bool { return h.Global }) {
		lines = append(lines, plan.gaps()...)
	}
	for _, other := range others {
		lines = append(lines, plan.overlap(a.Title+" also runs the hook in "+Shown(other.Path), a, other)...)
	}
	lines = append(lines, plan.cursorOverlap(p)...)
	if obstacle := p.Obstacle(a, mine); obstacle != nil {
		lines = append(lines, "note: "+obstacle.Reason, "hint: "+obstacle.Hint)
	}
	return lines
}

// gaps says where a project's hook is not loaded, or does not stay.
func (plan *Plan) gaps() (lines []string) {
	a, p := plan.place.Agent, plan.place.Project
	for _, change := range plan.Put {
		if p.tracked(change.Path) {
			lines = append(lines, fmt.Sprintf(`warning: git tracks %s, so "git stash" and "git reset --hard" take the hook away, and a commit publishes this machine's paths`, Shown(change.Path)))
		}
	}
	if where := p.Uncovered(a); where != "" && plan.place.File == "" {
		lines = append(lines, fmt.Sprintf("note: %s is not recorded if it starts in %s", a.Title, where))
	}
	if len(lines) == 0 {
		return nil
	}
	flags := plan.recording.Flags
	if plan.recording.Sends {
		return append(lines, "hint: a hook in your own settings covers that, but sends every project's sessions to the collector: "+a.GoGlobalLine(flags...))
	} else if trail := plan.recording.Trail; !disk.SameFile(trail, trailFrom(p.Root)) {
		return append(lines, "hint: a hook in your own settings covers that, but sends every project's sessions to this trail: "+a.GoGlobalLine(append(slices.Clone(flags), "--data-dir="+trail)...))
	}
	return append(lines, "hint: a hook in your own settings covers that, in each project that has a trail: "+a.GoGlobalLine(flags...))
}

// cursorOverlap warns that Cursor, which can import Claude Code's hooks, has one of its own too.
func (plan *Plan) cursorOverlap(p *Project) (lines []string) {
	name, isPair := map[string]string{Claude: Cursor, Cursor: Claude}[plan.place.Agent.Name]
	if !isPair {
		return nil
	}
	other, _ := FindAgent(name)
	hooks, _ := p.Hooks(other)
	for _, hook := range hooks {
		lines = append(lines, plan.overlap("Cursor can run Claude Code's hooks too, and then runs both this one and that in "+Shown(hook.Path), other, hook)...)
	}
	return lines
}

// overlap warns of a second hook for the same events.
func (plan *Plan) overlap(fact string, a Agent, other Hook) []string {
	warning := "warning: " + fact
	if differences := Differences(plan.recording.Flags, other.RecordingFlags()); differences != "" {
		warning += ", " + differences + "; an event may be recorded with either's flags"
	}
	switch {
	case other.Custom || a.Name != plan.place.Agent.Name:
		return []string{warning}
	case other.Global:
		return []string{warning, "hint: take that one out with: dsm hook uninstall " + a.Name + " --global"}
	case !plan.place.Project.Holds(other.Path): // an enclosing project needs its hook
		return []string{warning}
	case plan.place.Global:
		return []string{warning, "hint: take that one out with: dsm hook uninstall " + a.Name}
	}
	return []string{warning, "hint: take that one out with: " + shellWords([]string{"dsm", "hook", "uninstall", a.Name, "--file", Shown(other.Path)})}
}

// Differences says how the flags of another hook differ from some, or "".
func Differences(flags, other []string) string {
	var parts []string
	only := func(word string, in, notIn []string) {
		if rest := slices.DeleteFunc(slices.Clone(in), func(flag string) bool { return slices.Contains(notIn, flag) }); len(rest) > 0 {
			parts = append(parts, word+" "+shellWords(rest))
		}
	}
	only("with", other, flags)
	only("without", flags, other)
	return strings.Join(parts, " and ")
}
