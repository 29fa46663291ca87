package doctor

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/hook"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

// agent is a coding agent, with the hooks that it loads in the project.
type agent struct {
	install.Agent
	// project is as seen from the folder in which it loads them.
	project    *install.Project
	hooks      []install.Hook
	unreadable error
}

func findAgent(p *install.Project, kind install.Agent) *agent {
	a := &agent{Agent: kind, project: p}
	if a.hooks, a.unreadable = p.Hooks(kind); len(a.hooks) == 0 && a.unreadable == nil {
		a.project = p.At(p.Root)
		a.hooks, a.unreadable = a.project.Hooks(kind)
	}
	return a
}

// sources returns the names that the agent's entries have.
func (a *agent) sources() []string {
	names := []string{a.Name}
	for _, hook := range a.hooks {
		if source := hook.Flag("--source"); source != "" {
			names = append(names, source)
		}
	}
	return names
}

// installed returns since when the agent has had its hooks as they are.
func (a *agent) installed() (since time.Time) {
	for _, hook := range a.hooks {
		since = later(since, hook.Written)
	}
	return since
}

func (a *agent) hasGlobalHook() bool {
	return slices.ContainsFunc(a.hooks, func(h install.Hook) bool { return h.Global })
}

func (x *exam) checkAgent(a *agent) {
	if a.unreadable != nil {
		x.fail(a.Name+".hook", cmp.Or(fault.Hint(a.unreadable), "make the file readable, and then run: "+a.InstallLine(false)), "%s", a.unreadable)
		return
	}
	var event hookEvent
	installed := a.installed()
	since := installed
	for _, source := range a.sources() {
		if first, seen := x.past.firstHooked[source]; seen && first.Before(since) {
			since = first
		}
		if other := x.past.hooked[source]; other.time.After(event.time) {
			event = other
		}
	}
	last := event.time
	sessions := slices.DeleteFunc(sessionsOf(a.Agent, x.project, since), func(s session) bool { return !x.sharesTrail(s.dir) })
	if last.IsZero() && x.past.cut && len(sessions) > 0 {
		last = x.lastEvent(sessions[len(sessions)-1])
	}
	var missed []session
	if !x.failed("spool") && !x.failed("mark") && !x.failed("repository") { // each of which explains them
		missed = slices.DeleteFunc(sessions, func(s session) bool { return !x.past.lacks(s) })
	}
	if len(a.hooks) == 0 {
		x.checkUnhooked(a, last, missed)
		return
	}
	// What ran before the hook was put back says nothing of whether it works now.
	all := len(missed)
	missed = slices.DeleteFunc(missed, func(s session) bool { return !s.start.After(installed) })
	x.checkHooks(a)
	x.checkExposure(a)
	if event.dir != "" && !x.project.Holds(event.dir) {
		x.checkTrust(a, time.Time{}, missed) // trust goes by the path, and the project has moved
	} else {
		x.checkTrust(a, last, missed)
	}
	x.checkEvents(a, last, missed, all-len(missed))
}

// sharesTrail reports whether a folder of the project is not in another, with a trail of its own.
func (x *exam) sharesTrail(dir string) bool {
	theirs, _ := store.DiscoverFrom(dir)
	ours, _ := store.DiscoverFrom(x.project.Root)
	return theirs == "" || theirs == ours || disk.SameFile(theirs, ours)
}

func (x *exam) lastEvent(s session) time.Time {
	for r, err := range x.store.Log("", chain.Query{Session: s.id, Since: s.start, NewestFirst: true, Last: 1}) {
		if err == nil {
			return r.Time
		}
	}
	return time.Time{}
}

func (x *exam) anyHook() bool {
	return slices.ContainsFunc(x.agents, func(a *agent) bool { return len(a.hooks) > 0 })
}

// checkUnhooked speaks of an agent with no hook only if it has been used here.
func (x *exam) checkUnhooked(a *agent, last time.Time, missed []session) {
	name, hint := a.Name+".hook", a.InstallLine(false, x.installFlags(install.Hook{})...)
	missed = slices.DeleteFunc(missed, func(s session) bool { return s.start.Before(last) })
	inMain, _ := x.project.At(x.project.Main).Hooks(a.Agent)
	inMain = slices.DeleteFunc(inMain, func(h install.Hook) bool { return h.Roams() || !x.sharesTrail(x.project.Main) })
	switch {
	case len(inMain) > 0:
		x.fail(name, a.InstallLine(false, x.installFlags(inMain[0])...), "%s does not load %s in this worktree", a.Title, install.Shown(inMain[0].Path))
	case !last.IsZero() && len(missed) > 0:
		x.fail(name, hint+" && "+install.ImportLine(a.Name, x.installFlags(install.Hook{})),
			"the hook is gone, and the trail lacks %s of %s since %s", text.Count(len(missed), "session", "sessions"), a.Title, stamp(last))
	case !last.IsZero() && !x.anyHook() && last.After(x.past.others):
		x.fail(name, hint, "the hook is gone, and %s was last recorded at %s", a.Title, stamp(last))
	case len(missed) > 0 && (x.anyHook() || x.entries == 0):
		x.fail(name, hint, "%s has no hook, and ran here at %s", a.Title, stamp(missed[len(missed)-1].start))
	case len(missed) > 0: // it may be how the user writes the program that is recorded
		x.pass(name, "%s is used here and has no hook; to record it too, run: %s", a.Title, hint)
	}
}

func (x *exam) checkTrust(a *agent, last time.Time, missed []session) {
	name := a.Name + ".trust"
	missedSince := len(missed) > 0 && missed[len(missed)-1].start.After(last)
	switch obstacle := a.project.Obstacle(a.Agent, a.hooks); {
	case obstacle == nil:
		x.pass(name, "nothing in the settings of %s holds the hook back", a.Title)
	case obstacle.Kind != install.Disabled && last.After(a.installed()) && !missedSince:
		x.pass(name, "the settings of %s do not trust the hook, but it has run since the install", a.Title)
	case obstacle.Kind == install.Undecided && !missedSince:
		x.pass(name, "%s", obstacle.Reason)
	default:
		x.fail(name, obstacle.Hint, "%s", obstacle.Reason)
	}
}

// checkEvents takes the sessions missed since the install, and the number missed under earlier settings.
func (x *exam) checkEvents(a *agent, last time.Time, missed []session, earlier int) {
	name := a.Name + ".events"
	lapse, via := x.lapseOf(a)
	switch {
	case via != nil:
		x.fail(name, via.CatchUpLine(a.Name, x.installFlags(*via)), "session %s made calls until %s that the trail lacks: its hook had stopped", lapse.Session, stamp(lapse.Asked))
	case len(missed) > 0:
		s, importLine := missed[len(missed)-1], install.ImportLine(a.Name, x.installFlags(a.hooks[0]))
		message := "the trail lacks " + text.Count(len(missed), "session", "sessions") + " since the install; the last, %s, began at %s in %s"
		if hooks, _ := x.project.At(s.dir).Hooks(a.Agent); len(hooks) == 0 {
			x.fail(name, importLine+" && "+a.GoGlobalLine(x.installFlags(a.hooks[0])...), message+", where the hook is not loaded", s.id, stamp(s.start), s.dir)
		} else {
			x.fail(name, "take in the project's past sessions with: "+importLine, message, s.id, stamp(s.start), s.dir)
		}
	case earlier > 0: // the user may have taken the hook out on purpose
		x.pass(name, "the last was at %s; the trail lacks %s from before the latest install: %s",
			stamp(last), text.Count(earlier, "session", "sessions"), install.ImportLine(a.Name, x.installFlags(a.hooks[0])))
	case !last.IsZero():
		x.pass(name, "the last was at %s", stamp(last))
	case x.past.cut:
		x.pass(name, "none in the latest %d entries", recentEntries)
	default:
		x.pass(name, "none yet")
	}
}

// lapseOf returns a session that went on after its last entry, and the hook that recorded it.
func (x *exam) lapseOf(a *agent) (hook.Lapse, *install.Hook) {
	if x.failed("spool") || x.failed("mark") || x.failed("repository") {
		return hook.Lapse{}, nil
	}
	for _, via := range a.hooks {
		for _, lapse := range hook.Lapses(x.dir, cmp.Or(via.Flag("--shard"), view.SessionShard), a.Name) {
			if lapse.Asked.After(x.lastEvent(session{id: lapse.Session})) {
				return lapse, &via
			}
		}
	}
	return hook.Lapse{}, nil
}

// checkRecording fails a project to which no recorder is known to be attached.
func (x *exam) checkRecording() {
	const name = "recording"
	if x.anyHook() || x.failed("repository") || slices.ContainsFunc(x.agents, func(a *agent) bool { return x.failed(a.Name + ".hook") }) {
		return
	}
	if x.entries > 0 {
		x.pass(name, "no coding agent has a hook; the last entry from another recorder was at %s", stamp(x.past.last))
		return
	}
	likely := x.agents[max(0, slices.IndexFunc(x.agents, func(a *agent) bool {
		home, err := a.Home()
		return err == nil && exists(home)
	}))]
	x.fail(name, "attach a recorder, such as with: "+likely.InstallLine(false, x.installFlags(install.Hook{})...), "no hook is installed, and nothing has been recorded")
}
