package main

import (
	"cmp"
	"os"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

// settingsFlags name an agent's settings file.
type settingsFlags struct {
	Agent  string `arg:"" help:"claude, codex, cursor or gemini."`
	Global bool   `xor:"where" help:"Change your own settings, which hold in every project, and not this project's."`
	File   string `xor:"where" placeholder:"FILE" help:"Change this file alone."`
	DryRun bool   `short:"n" help:"Print the file as it would be, and change nothing."`
}

func (f *settingsFlags) place() (at install.Place, err error) {
	at.Global, at.File = f.Global, f.File
	if at.Agent, err = install.FindAgent(f.Agent); err == nil {
		at.Project, err = install.FindProject(".")
	}
	return at, err
}

// carryOut applies a plan and says what it did.
func (f *settingsFlags) carryOut(e *env, plan *install.Plan) error {
	if f.DryRun {
		for _, change := range plan.Changes() {
			e.Notef("note: %s is unchanged, since this is a dry run", install.Shown(change.Path))
		}
		_, err := e.Write(plan.Changes()[0].After)
		return err
	}
	if err := plan.Apply(); err != nil {
		return err
	}
	for _, line := range plan.Summary() {
		e.Printf("%s\n", text.Line(line))
	}
	for _, line := range plan.Advice() {
		e.Notef("%s", text.Line(line))
	}
	return nil
}

type hookInstallCmd struct {
	settingsFlags
	recorderFlags
}

func (c *hookInstallCmd) Help() string {
	return "The hook goes in the settings at the project's root, which git is told to ignore. It names this program by its full path, " +
		"gets the recording flags given here, and finds the trail from the agent's folder. A global hook does nothing where there is none. " +
		"Without --as, an admin's install registers the agent under its own name and key, so that a policy binds it. " +
		"The rest of the file stays as it is, and an earlier dsm hook is replaced."
}

func (c *hookInstallCmd) Run(e *env) error {
	at, err := c.place()
	if err != nil {
		return err
	}
	if _, err := c.check(e); err != nil {
		return err
	}
	recording := install.Recording{Strict: c.Strict || c.Policy}
	var trail *store.Store
	to, err := c.collector(e, c.As, c.Watch)
	if err != nil {
		return err
	} else if to != nil {
		recording.Flags, recording.Sends = append(c.args(), c.settings(e).Flags()...), true
		if _, err := to.Greet(e.Context(), c.Shard); err != nil {
			e.Notef("warning: events will wait in the spool: %s", text.Line(err.Error()))
		}
		if to.HasToken() && c.settings(e).TokenFile == "" {
			e.Notef("note: the settings hold no token, so start the agent with %s set, or install with --token-file", client.TokenVariable)
		}
	} else {
		if !c.Global || e.DataDir != "" || os.Getenv("DSM_DATA_DIR") != "" {
			if trail, err = e.openAs(c.As); err != nil {
				return err
			}
			recording.Trail = trail.Dir()
			c.adopt(e, trail, at.Agent)
		}
		recording.Flags = c.args()
	}
	if recording.Program, err = install.Program(); err != nil {
		return err
	}
	plan, err := at.Install(recording)
	if err != nil {
		return err
	}
	if err := c.carryOut(e, plan); err != nil || trail == nil {
		return err
	}
	signer := cmp.Or(c.As, at.Agent.Name)
	if r, err := govern.Load(e.Context(), trail); err == nil && (c.Policy || r.Binds(signer)) {
		e.warnOfExposure(r.Exposure(trail, signer))
	}
	return nil
}

// adopt gives the agent an identity of its own, unless the user has chosen a signer.
func (c *hookInstallCmd) adopt(e *env, trail *store.Store, agent install.Agent) {
	if c.As != "" {
		return
	}
	name, err := govern.Adopt(e.Context(), trail, agent.Name, c.Shard, c.DryRun)
	if err != nil {
		e.Notef("warning: %s has no identity of its own, so no policy will bind it: %s", agent.Title, text.Line(err.Error()))
	} else if name != agent.Name { // the hook finds that one by itself
		c.As = name
	}
}

type hookUninstallCmd struct{ settingsFlags }

func (c *hookUninstallCmd) Run(e *env) error {
	at, err := c.place()
	if err != nil {
		return err
	}
	plan, err := at.Uninstall()
	if err != nil {
		return err
	}
	return c.carryOut(e, plan)
}
