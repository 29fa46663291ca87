package main

import (
	"cmp"
	"errors"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/hook"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

type hookCmd struct {
	Record    hookRecordCmd    `cmd:"" default:"withargs" help:"Record the event on stdin. This is what the agent runs, as plain \"dsm hook\"." example:"dsm hook < event.json"`
	Install   hookInstallCmd   `cmd:"" help:"Add the hook to an agent's settings." example:"dsm hook install claude\ndsm hook install cursor --global --strict --dry-run"`
	Uninstall hookUninstallCmd `cmd:"" help:"Take the hook out of an agent's settings." example:"dsm hook uninstall claude"`
}

type hookRecordCmd struct {
	recorderFlags
	Agent  string `placeholder:"AGENT" help:"The agent to assume where the event does not show which sent it. If it is registered here, its key signs."`
	Source string `placeholder:"NAME" help:"Who or what acted. Default: the agent's name."`

	IfPresent bool `help:"Do nothing where there is no trail. A global install passes this."`
	CatchUp   bool `help:"Read no event, and record the calls that the sessions of --agent have made since their hooks last ran."`
}

func (c *hookRecordCmd) Help() string {
	return "Exit code 2 blocks the agent's action, and is given only on purpose. Any failure that should not block gives 1."
}

// usualHook reads the command lines that "hook install" usually writes, since building the
// parser would take a fifteenth of each call. It returns nil for any other, right or wrong.
func usualHook(args []string) (c *hookRecordCmd, dataDir string) {
	if len(args) == 0 || args[0] != "hook" {
		return nil, ""
	}
	c = new(hookRecordCmd)
	texts := map[string]*string{"--agent": &c.Agent, "--as": &c.As, "--shard": &c.Shard, "--data-dir": &dataDir}
	switches := map[string]*bool{"--strict": &c.Strict, "--policy": &c.Policy, "--if-present": &c.IfPresent}
	for i := 1; i < len(args); i++ {
		if on := switches[args[i]]; on != nil {
			*on = true
			continue
		}
		name, value, joined := strings.Cut(args[i], "=")
		if !joined && i+1 < len(args) {
			i++
			value = args[i]
		}
		if texts[name] == nil || *texts[name] != "" || value == "" || value[0] == '-' {
			return nil, ""
		}
		*texts[name] = value
	}
	c.Shard = cmp.Or(c.Shard, view.SessionShard)
	return c, dataDir
}

// hookFailure is an error after the payload was read, which the reply depends on.
type hookFailure struct {
	error
	payload *hook.Payload
	// enforcing says that a policy binds the signer.
	enforcing bool
}

func (f hookFailure) Unwrap() error { return f.error }

func (c *hookRecordCmd) Run(e *env) (err error) {
	if c.CatchUp {
		return c.catchUp(e)
	} else if cli.IsTerminal(e.Stdin) {
		return fault.Invalid("an agent runs this command, with an event on stdin").WithHint("set that up with: dsm hook install AGENT")
	}
	var agent install.Agent
	if c.Agent != "" {
		if agent, err = install.FindAgent(c.Agent); err != nil {
			return err
		}
	}
	if !c.Strict && !c.Policy {
		debug.SetTraceback("crash") // a fatal error of the runtime would otherwise exit with 2
	}
	payload := hook.Parse(hook.Read(e.Stdin, hook.Patience), agent.Name)
	var decision record.Decision
	troubled, enforcing := false, false
	err = cli.Recovering(func() error {
		if c.settings(e).Server == "" {
			if e.DataDir = payload.FindTrail(e.DataDir); e.DataDir == "" && c.IfPresent {
				return nil
			}
			c.signAs(e, agent)
		}
		recorder, err := c.recorder(e, func(err error) { troubled = true; e.PrintError(err) })
		// Asked even after an error, so that a mistyped flag lets nothing past a policy.
		if enforcing = payload.MayAct() && recorder.Enforces(); enforcing {
			debug.SetTraceback("single")
		}
		if err == nil {
			decision = payload.Record(recorder, c.Source)
		}
		return err
	})
	if err != nil {
		return hookFailure{err, payload, enforcing}
	}
	return cli.ExitCode(replyToHook(e.Env, payload, decision, troubled))
}

// signAs picks the agent's own key, in a trail that has one for it.
func (c *hookRecordCmd) signAs(e *env, agent install.Agent) {
	if c.As == "" && agent.Name != "" && e.DataDir != "" {
		c.opened, _ = store.Open(e.DataDir, e.recorderOptions("")) // the recorder tries again, and warns
		c.As = govern.OwnSigner(e.DataDir, c.opened, agent.Name, c.Shard)
	}
}

func (c *hookRecordCmd) catchUp(e *env) error {
	agent, err := install.FindAgent(c.Agent)
	if err != nil {
		return err
	}
	if c.settings(e).Server == "" {
		if e.DataDir, err = store.Discover(e.DataDir); err != nil {
			return err
		}
		c.signAs(e, agent)
	}
	code := cli.ExitOK
	recorder, err := c.recorder(e, func(err error) { code = cli.ExitFailed; e.PrintError(err) })
	if err != nil {
		return err
	}
	hook.CatchUp(recorder, agent.Name, c.Source)
	return cli.ExitCode(code)
}

func replyToHook(e *cli.Env, payload *hook.Payload, decision record.Decision, troubled bool) int {
	if !decision.Allows() {
		e.Notef("%s", decision.Message())
	}
	stdout, code := payload.Reply(decision, troubled)
	e.Printf("%s", stdout)
	return code
}

// Exit answers the agent even after a usage error or a panic.
func (*hookRecordCmd) Exit(e *cli.Env, args []string, err error) int {
	if _, replied := errors.AsType[cli.ExitCode](err); err == nil || replied || slices.Contains(args, "--catch-up") {
		return e.Report(err)
	}
	e.PrintError(err)
	failure, wasRead := errors.AsType[hookFailure](err)
	if !wasRead && cli.IsTerminal(e.Stdin) {
		return cli.ExitFailed
	} else if !wasRead {
		failure.payload = hook.Parse(hook.Read(e.Stdin, hook.Patience), "")
	}
	return replyToHook(e, failure.payload, failure.payload.AfterFailure(failure.enforcing, args), true)
}
