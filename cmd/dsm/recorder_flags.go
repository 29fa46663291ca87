package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/internal/in/wrap"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/objects"
)

// recorderOptions keep an agent waiting for a stuck writer once, and not at each event.
func (e *env) recorderOptions(agent string) store.Options {
	options := e.storeOptions(agent)
	options.LockTimeout, options.Impatient = 10*time.Second, true
	options.OnLoss = record.LossEvent
	return options
}

// redactFlags change what is redacted.
type redactFlags struct {
	Redact     []string `placeholder:"REGEXP" help:"Also redact what this matches, or its groups if it has any. Repeatable."`
	RedactKey  []string `placeholder:"NAME" help:"Also redact the values under this name. Repeatable."`
	RedactFile []string `placeholder:"GLOB" help:"Also redact the content of the files with such a name. Repeatable."`
	NoRedact   bool     `help:"Record secrets as they are."`
}

func (f *redactFlags) rules() redact.Rules {
	return redact.Rules{Off: f.NoRedact, Keys: f.RedactKey, Patterns: f.Redact, Files: f.RedactFile}
}

// trailFlags say where and how a recorder writes.
type trailFlags struct {
	Shard string `default:"sessions" placeholder:"SHARD" help:"The shard to record in."`
	redactFlags
	signerFlag
}

// redactor also checks the shard, so that a mistake shows before the agent starts.
func (f *trailFlags) redactor(e *env) (redact.Redactor, error) {
	if err := store.CheckShardIn(e.DataDir, f.Shard); err != nil {
		return redact.Redactor{}, err
	}
	if objects.Reserved(f.Shard) {
		return redact.Redactor{}, fault.Invalid("shard %q is reserved for dsm", f.Shard)
	}
	redactor, err := redact.New(f.rules())
	return redactor.WithEnvironment(os.Environ()), err
}

// watchFlag is for the commands that enforce a policy which binds their signer.
type watchFlag struct {
	Watch bool `help:"Record the policy's decisions and stop nothing."`
}

func (f watchFlag) mode() govern.Mode {
	if f.Watch {
		return govern.Watch
	}
	return govern.Enforce
}

// recorderFlags are those of the commands that stand between an agent and its actions.
type recorderFlags struct {
	trailFlags
	Strict bool `help:"Stop an action that cannot be recorded. The default is to warn, go on and write it late."`
	Policy bool `help:"Run nothing unless a policy is in force for the agent whose key signs. One that is set is enforced anyway. Takes no file. Implies --strict."`
	watchFlag
	serverFlags

	// secrets are redacted as if they were variables of the environment.
	secrets []string
	// opened, if set, has read the journal already.
	opened *store.Store
}

// args returns the flags as they would be typed.
func (f *recorderFlags) args() (args []string) {
	add := func(given bool, arg string) {
		if given {
			args = append(args, arg)
		}
	}
	add(f.Shard != "sessions", "--shard="+f.Shard)
	add(f.As != "", "--as="+f.As)
	add(f.Strict, "--strict")
	add(f.Policy, "--policy")
	add(f.Watch, "--watch")
	add(f.NoRedact, "--no-redact")
	for _, pattern := range f.Redact {
		args = append(args, "--redact="+pattern)
	}
	for _, key := range f.RedactKey {
		args = append(args, "--redact-key="+key)
	}
	for _, glob := range f.RedactFile {
		args = append(args, "--redact-file="+glob)
	}
	return args
}

// check finds a mistake in the flags before the agent starts.
func (f *recorderFlags) check(e *env) (redact.Redactor, error) {
	if f.Policy && f.Watch {
		return redact.Redactor{}, fault.Invalid("--watch stops nothing, so it does not go with --policy")
	} else if err := e.refusePacked(); err != nil {
		return redact.Redactor{}, err
	}
	return f.redactor(e)
}

// recorder returns a recorder that is closed when the command returns. With an
// error it must record nothing, but can still say whether it enforces.
func (f *recorderFlags) recorder(e *env, warn func(error)) (*record.Recorder, error) {
	to, unusable := f.collector(e, f.As, f.Watch)
	redactor, err := f.check(e)
	options := record.Options{Dir: e.DataDir, OpenDir: f.openDir, Store: e.recorderOptions(f.As), Shard: f.Shard, Redactor: redactor, Strict: f.Strict, Warn: warn}
	mode := f.mode()
	if f.Policy {
		mode = govern.Require
	}
	if to != nil {
		options.Collector, options.Require = to, f.Policy
	} else {
		options = mode.Apply(options)
	}
	options.Redactor = redactor.WithEnvironment(f.secrets)
	recorder := record.NewRecorder(options)
	e.AtExit(recorder.Close)
	return recorder, cmp.Or(unusable, err)
}

// openDir uses the handle at hand once: a recorder opens again only if the repository may have been replaced.
func (f *recorderFlags) openDir(dir string, options store.Options) (*store.Store, error) {
	s := f.opened
	if f.opened = nil; s == nil {
		return source.Open(dir, options)
	}
	return s.As(options.Agent), nil
}

// wrapFlags are those of the commands that run a program.
type wrapFlags struct {
	recorderFlags
	SessionID string   `placeholder:"ID" help:"The session to record in. Default: a new one."`
	PassToken bool     `help:"Leave the collector's token in the program's environment, for hooks or recorders of its own."`
	Command   []string `arg:"" optional:"" passthrough:"partial" help:"The program and its arguments, after --."`

	// needsTrail is set where nobody would see a warning that there is no repository.
	needsTrail     bool
	needsNoProgram bool
}

// Validate is called by the parser, which has not yet dropped the "--".
func (f *wrapFlags) Validate() error {
	if f.Policy && len(f.Command) > 0 && f.Command[0] != "--" {
		return fmt.Errorf("--policy takes no file, and needs -- before the program: if %q is a policy, put it in force with `dsm policy set`", f.Command[0])
	}
	return nil
}

// wrap runs the program through run, and ends with its exit code.
func (f *wrapFlags) wrap(e *env, job wrap.Job, run func(*record.Recorder, wrap.Job) (int, error)) error {
	if len(f.Command) == 0 && !f.needsNoProgram {
		return fault.Invalid("name the program to run, after --")
	}
	recorder, err := f.recorder(e, e.PrintError)
	if err != nil {
		return err
	}
	if f.needsTrail {
		if err := recorder.Locate(); err != nil {
			return err
		}
	}
	cli.CatchClosedPipe()
	if !f.PassToken {
		client.WithholdToken()
	}
	job.Argv, job.Labels.SessionID, job.Stdin, job.Stdout, job.Stderr = f.Command, f.SessionID, e.Stdin, e.Stdout, e.Stderr
	code, err := run(recorder, job)
	if errors.Is(err, fault.ErrRefused) {
		e.Notef("%s", err)
	} else if err != nil {
		e.PrintError(err)
	}
	return cli.ExitCode(code)
}

// Exit keeps dsm's own failures apart from the program's exit codes.
func (*wrapFlags) Exit(e *cli.Env, _ []string, err error) int {
	code := e.Report(err)
	if _, isProgram := errors.AsType[cli.ExitCode](err); err != nil && !isProgram {
		return wrap.ExitOwn
	}
	return code
}
