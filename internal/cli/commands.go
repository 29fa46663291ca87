// Package cli runs a command line: it parses it, gives the command its streams,
// and turns the outcome into an exit code. It knows no command.
package cli

import (
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// Commands is the type of a kong struct with a field for each command. Besides
// kong's tags, a command takes these:
//
//	example   command lines for its help
//	heading   the title of the group that it opens
//	anywhere  it is found even behind a misplaced flag, and so still chooses the exit code
type Commands struct {
	reflect.Type
	// Overview is what a bare "help" prints. "help --all" lists every command.
	Overview string
}

// Exiter is a command that follows its caller's rules in place of [Env.Report].
// Exit is called on a zero value with every outcome: nil, a usage error, a failure or a panic.
type Exiter interface {
	Exit(e *Env, args []string, err error) int
}

// Execute runs one command line and returns the exit code. A command's Run method
// may ask for any of the bindings.
func (c Commands) Execute(e *Env, args []string, bindings ...any) int {
	line := c.read(args)
	exiter, _ := reflect.New(line.command).Interface().(Exiter)
	return e.Conduct(exiter, line.args, func() error {
		selected, err := line.parse(e)
		if errors.Is(err, errHelpShown) {
			return nil
		} else if err != nil {
			return err
		}
		e.screen, _ = selected.Selected().Target.Addr().Interface().(screenFlags)
		return selected.Run(bindings...)
	})
}

// Conduct runs a command, releases what it opened and returns the exit code. exiter may be nil.
func (e *Env) Conduct(exiter Exiter, args []string, run func() error) int {
	if exiter != nil {
		ignoreClosedPipe()
	}
	err := Recovering(func() error { return e.finish(run()) })
	// The pager is waited for last, so that nothing is held while the user reads.
	if failure := e.closePager(); failure != nil && (err == nil || errors.Is(err, errPagerLeft)) {
		err = failure
	}
	if exiter != nil {
		return exiter.Exit(e, args, err)
	}
	return e.Report(err)
}

// Check returns the usage error in a command line, and runs nothing.
func (c Commands) Check(e *Env, args []string) error {
	if _, err := c.read(args).parse(e); !errors.Is(err, errHelpShown) {
		return err
	}
	return nil
}

// Model describes every command.
func (c Commands) Model() (*kong.Node, error) {
	parser, err := commandLine{grammar: c.Type}.parser(new(globalFlags))
	if err != nil {
		return nil, err
	}
	return parser.Model.Node, nil
}

// Recovering turns a panic into an error.
func Recovering(work func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("internal error: %v\n%s", p, debug.Stack())
		}
	}()
	return work()
}

// commandLine is the arguments, with the least grammar that parses them. To
// build the parser of every command would double dsm's run time.
type commandLine struct {
	args    []string
	grammar reflect.Type
	command reflect.Type // the innermost that the arguments name
	named   bool

	overview string
	noPager  bool // by --no-pager before the command, which any command takes, as in git
}

func (c Commands) read(args []string) commandLine {
	line := commandLine{overview: c.Overview}
	if at := commandIndex(args); at < len(args) && args[at] == "--no-pager" {
		args, line.noPager = slices.Concat(args[:at], args[at+1:]), true
	}
	line.args = expandAliases(args)
	line.grammar, line.command = narrow(c.Type, line.args)
	if line.command == c.Type && len(args) > 0 && strings.HasPrefix(args[0], "-") && !slices.Contains(args, "--") {
		for i, arg := range args {
			if field, ok := fieldFor(c.Type, arg); ok && tagged(field, "anywhere") {
				line.grammar, line.command = narrow(c.Type, args[i:i+1])
			}
		}
	}
	if line.named = line.command != c.Type; line.named {
		if _, counts := line.command.FieldByName("MaxCount"); counts {
			line.args = expandCounts(line.args)
		}
	}
	return line
}

// narrow returns a struct of commands without those that args rule out, and the command that they name.
func narrow(commands reflect.Type, args []string) (grammar, command reflect.Type) {
	if commands.NumField() == 0 || !tagged(commands.Field(0), "cmd") {
		return commands, commands
	}
	args = args[commandIndex(args):]
	if len(args) > 0 {
		if field, ok := fieldFor(commands, args[0]); ok {
			field.Type, command = narrow(field.Type, args[1:])
			return reflect.StructOf([]reflect.StructField{field}), command
		}
	}
	field := commands.Field(0)
	if !tagged(field, "default") {
		return commands, commands
	}
	// The others are needed to list them, or to suggest one.
	if len(args) > 0 && !strings.HasPrefix(args[0], "--") || slices.Contains(args, "--help") || slices.Contains(args, "-h") {
		return commands, field.Type
	}
	return reflect.StructOf([]reflect.StructField{field}), field.Type
}

// fieldFor may take a near miss, such as "revparse", which the parser then refuses.
func fieldFor(commands reflect.Type, word string) (reflect.StructField, bool) {
	name := strings.ReplaceAll(word, "-", "")
	for field := range commands.Fields() {
		if strings.EqualFold(field.Name, name) && word[0] != '-' {
			return field, true
		}
	}
	return reflect.StructField{}, false
}

func tagged(field reflect.StructField, key string) bool {
	_, ok := field.Tag.Lookup(key)
	return ok
}

// commandIndex returns the index of the first argument after the global flags.
func commandIndex(args []string) int {
	i := 0
	for i < len(args) {
		switch {
		case args[i] == "--data-dir":
			i += 2
		case strings.HasPrefix(args[i], "--data-dir="):
			i++
		default:
			return i
		}
	}
	return len(args)
}

// expandAliases rewrites git's habits into what kong parses.
func expandAliases(args []string) []string {
	at := commandIndex(args)
	if at == len(args) {
		return args
	}
	before, after := args[:at], args[at+1:]
	switch args[at] {
	case "help":
		if slices.Equal(after, []string{"help"}) {
			after = nil
		}
		return slices.Concat(before, after, []string{"--help"})
	case "--version":
		return slices.Concat(before, []string{"version"}, after)
	}
	return args
}

// expandCounts rewrites -5 as -n5, unless it is a mistyped value of -n itself.
func expandCounts(args []string) []string {
	args = slices.Clone(args)
	for i := 1; i < len(args) && args[i] != "--"; i++ {
		if digits, ok := strings.CutPrefix(args[i], "-"); ok && digits != "" && strings.Trim(digits, "0123456789") == "" && args[i-1] != "-n" {
			args[i] = "-n" + digits
		}
	}
	return args
}
