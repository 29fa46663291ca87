package doctor

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

// maxSkew is well within what pairing a transcript's calls by their times allows for.
const maxSkew = 30 * time.Second

// CollectorOf returns settings, or if they name no collector those of a hook of the project that does.
func CollectorOf(settings client.Settings) client.Settings {
	project, err := install.FindProject(".")
	if settings.Server != "" || err != nil {
		return settings
	}
	for _, kind := range install.Agents() {
		for _, hook := range findAgent(project, kind).hooks {
			if server := hook.Flag("--server"); server != "" {
				return client.Settings{Server: server, TokenFile: hook.Flag("--token-file"), CAFile: hook.Flag("--ca-file")}.OrEnvironment()
			}
		}
	}
	return settings
}

// ExamineCollector is [Examine] for a project that records through a collector, whose trail it cannot see.
func ExamineCollector(ctx context.Context, settings client.Settings) (_ *Report, err error) {
	x := new(exam)
	if x.project, err = install.FindProject("."); err != nil {
		return nil, err
	}
	var shards []string
	for _, kind := range install.Agents() {
		a := findAgent(x.project, kind)
		x.agents = append(x.agents, a)
		for _, hook := range a.hooks {
			shards = append(shards, cmp.Or(hook.Flag("--shard"), view.SessionShard))
		}
	}
	if len(shards) == 0 {
		shards = []string{view.SessionShard}
	}
	to, _ := client.New(settings) // a request tells what is wrong
	x.checkCollector(ctx, to, slices.Compact(slices.Sorted(slices.Values(shards))))
	x.checkBacklog(to, settings)
	for _, a := range x.agents {
		x.checkSender(a, settings)
	}
	return x.report(), nil
}

func (x *exam) checkCollector(ctx context.Context, to *client.Client, shards []string) {
	const name = "collector"
	for i, shard := range shards {
		asked := time.Now()
		got, err := to.Greet(ctx, shard)
		if err != nil {
			x.fail(name, cmp.Or(fault.Hint(err), "check the address and that dsm serve runs, and at the collector: dsm token list"), "%s", err)
			return
		} else if i < len(shards)-1 {
			continue
		}
		policy := "no policy binds it"
		if got.Bound {
			policy = "a policy binds it, so its actions stop while the collector is away"
		}
		x.pass(name, "%s records %s as %s; %s", to, strings.Join(shards, ", "), got.Agent, policy)
		if skew := max(asked.Sub(got.Time), time.Until(got.Time)); skew > maxSkew {
			x.fail("clock", "set both clocks right, or calls may be recorded twice and out of order", "the collector's clock is %s away from this one", skew.Round(time.Second))
		}
	}
}

func (x *exam) checkBacklog(to *client.Client, settings client.Settings) {
	const name = "spool"
	own, err := to.Waiting()
	others, _ := to.Stranded() // the same folder holds both
	nobodys, _ := to.Unclaimed()
	flush := "dsm flush"
	for _, flag := range settings.Flags() {
		flush += " " + text.Shell(flag)
	}
	switch {
	case err != nil:
		x.fail(name, "make that readable, and then run: dsm flush", "%s", err)
	case own.Events+own.Lost > 0:
		x.fail(name, x.onceWritable(flush), "the trail lacks %s since %s: %s", text.Count(own.Events+own.Lost, "event", "events"), stamp(own.Oldest), own.Reason)
	case nobodys.Events+nobodys.Lost > 0:
		x.fail(name, "if they are this agent's: "+flush+" --adopt", "the trail lacks %s since %s, spooled with another token or none: %s",
			text.Count(nobodys.Events+nobodys.Lost, "event", "events"), stamp(nobodys.Oldest), nobodys.Reason)
	case others.Events+others.Lost > 0:
		x.pass(name, "nothing waits under this token; another has %s waiting", text.Count(others.Events+others.Lost, "event", "events"))
	default:
		x.pass(name, "nothing waits to be written")
	}
}

// checkSender is [exam.checkAgent] for hooks that are to reach a collector.
func (x *exam) checkSender(a *agent, settings client.Settings) {
	name := a.Name + ".hook"
	if a.unreadable != nil {
		x.checkAgent(a)
		return
	} else if len(a.hooks) == 0 {
		if len(sessionsOf(a.Agent, x.project, time.Time{})) > 0 {
			x.pass(name, "%s is used here and has no hook; to record it too, run: %s", a.Title, a.InstallLine(false, settings.Flags()...))
		}
		return
	}
	for _, hook := range a.hooks {
		mend, place, server := a.InstallLine(hook.Global, settings.Flags()...), install.Shown(hook.Path), hook.Flag("--server")
		if server == "" && hook.Flag("--data-dir") == "" {
			server = os.Getenv(client.ServerVariable)
		}
		if _, err := exec.LookPath(hook.Program); err != nil && hook.Program != "" {
			x.fail(name, mend, "the hook in %s runs %s, which is not there or cannot be run", place, hook.Program)
		} else if server == "" || (client.Settings{Server: server}).Flags()[0] != settings.Flags()[0] {
			x.fail(name, mend, "the hook in %s does not write to this collector", place)
		} else if slices.ContainsFunc(a.Events(), func(event string) bool {
			return !slices.ContainsFunc(a.hooks, func(h install.Hook) bool { return h.Handles(event) })
		}) {
			x.fail(name, mend, "the hook in %s misses some events", place)
		}
		if x.failed(name) {
			return
		}
	}
	x.pass(name, "installed in %s", install.Shown(a.hooks[0].Path))
	x.checkTrust(a, time.Time{}, nil)
}
