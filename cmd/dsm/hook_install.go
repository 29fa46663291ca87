package main

import (
	"path/filepath"

	"github.com/dsmlog/dsm/internal/hook/install"
	"github.com/dsmlog/dsm/internal/safetext"
)

// settingsFlags name an agent's settings file.
type settingsFlags struct {
	Agent  string `arg:"" help:"claude, codex, cursor or gemini."`
	Global bool   `xor:"where" help:"Change your own settings, not those of the project in the working directory."`
	File   string `xor:"where" placeholder:"FILE" help:"Change this file, such as .claude/settings.local.json."`
	DryRun bool   `short:"n" help:"Print the file as it would be, and change nothing."`
}

func (f *settingsFlags) locate() (agent install.Agent, path string, err error) {
	if agent, err = install.FindAgent(f.Agent); err != nil || f.File != "" {
		return agent, f.File, err
	}
	path, err = agent.Settings(f.Global)
	return agent, path, err
}

// carryOut applies a change, and says done or needless of the file.
func (f *settingsFlags) carryOut(e *env, change *install.Change, done, needless string) error {
	if f.DryRun {
		e.notef("note: %s is unchanged, since this is a dry run", change.Path)
		_, err := e.Write(change.After)
		return err
	}
	if !change.Needed() {
		done = needless
	} else if err := change.Apply(); err != nil {
		return err
	}
	e.printf("%s %s\n", done, safetext.Line(change.Path))
	return nil
}

type hookInstallCmd struct {
	settingsFlags
	recorderFlags
}

func (c *hookInstallCmd) Help() string {
	return "The hook names this program and the repository by their full paths, and gets the recording flags given here. " +
		"The rest of the file stays as it is, and an earlier dsm hook is replaced."
}

func (c *hookInstallCmd) Run(e *env) error {
	agent, path, err := c.locate()
	if err != nil {
		return err
	}
	if _, err := c.recorder(e, e.printError); err != nil {
		return err
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	program, err := install.Program()
	if err != nil {
		return err
	}
	change, err := agent.Install(path, program, append(c.args(), "--data-dir="+filepath.ToSlash(s.Dir())), c.Strict || c.Policy)
	if err != nil {
		return err
	}
	if agent.Note != "" && change.Needed() && !c.DryRun {
		defer e.notef("note: %s", agent.Note)
	}
	return c.carryOut(e, change, "Installed the hook in", "The hook is already in")
}

type hookUninstallCmd struct{ settingsFlags }

func (c *hookUninstallCmd) Run(e *env) error {
	agent, path, err := c.locate()
	if err != nil {
		return err
	}
	change, err := agent.Uninstall(path)
	if err != nil {
		return err
	}
	return c.carryOut(e, change, "Removed the hook from", "There is no hook in")
}
