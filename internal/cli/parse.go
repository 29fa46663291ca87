package cli

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/keys"
)

const description = "dsm records what AI agents did as signed, hash-chained entries that anyone can verify offline."

type globalFlags struct {
	DataDir dataDirs `placeholder:"DIR" help:"The repository. Default: $$DSM_DATA_DIR, else the nearest .dsm at or above the working directory."`
}

// dataDirs is every value given to --data-dir. It is a struct, or the help would call the flag repeatable.
type dataDirs struct{ given []string }

func (d *dataDirs) Decode(ctx *kong.DecodeContext) error {
	var dir string
	err := decodeString(ctx, reflect.ValueOf(&dir).Elem())
	d.given = append(d.given, dir)
	return err
}

// one returns the repository that is named, if any. It may be named again, as beside a shell alias.
func (d *dataDirs) one() (dir string, err error) {
	for _, next := range d.given {
		if next == "" {
			return "", errors.New("--data-dir is empty")
		} else if dir != "" && !sameFolder(dir, next) {
			return "", fmt.Errorf("--data-dir is given twice, as %q and %q, but takes one repository", dir, next)
		}
		dir = next
	}
	return dir, nil
}

func sameFolder(a, b string) bool {
	a, errA := disk.Abs(a)
	b, errB := disk.Abs(b)
	return errA == nil && errB == nil && a == b
}

var errHelpShown = errors.New("help was shown")

// parse fills in the named command's struct.
func (l commandLine) parse(e *Env) (*kong.Context, error) {
	e.unpaged = l.noPager
	if err := l.listCommands(e); err != nil {
		return nil, err
	}
	var globals globalFlags
	helpShown := false
	parser, err := l.parser(&globals, kong.Writers(e.Stdout, e.Stderr), kong.Exit(func(int) { helpShown = true }))
	if err != nil {
		return nil, fmt.Errorf("internal error: %w", err)
	}
	parsed, err := parser.Parse(l.args)
	if helpShown { // kong goes on parsing after the help
		return nil, errHelpShown
	}
	if failure := (*kong.ParseError)(nil); errors.As(err, &failure) {
		parsed = failure.Context
	}
	if dir, dirErr := globals.DataDir.one(); dir != "" || dirErr != nil {
		e.DataDir, err = dir, cmp.Or(dirErr, err)
	}
	if err == nil {
		err = cmp.Or(refuseRepeats(parsed), refuseEmpty(parsed))
	}
	if err != nil {
		return nil, usageError(parsed, err)
	}
	dropSeparator(parsed.Selected())
	return parsed, nil
}

func (l commandLine) parser(globals *globalFlags, options ...kong.Option) (*kong.Kong, error) {
	options = append(options,
		kong.Name("dsm"), kong.Description(description), kong.Embed(reflect.New(l.grammar).Interface()),
		kong.Help(printHelp), kong.ValueFormatter(HelpText),
		kong.HelpOptions{Compact: true, NoExpandSubcommands: !l.named, WrapUpperBound: 100},
		kong.KindMapper(reflect.String, kong.MapperFunc(decodeString)),
		kong.TypeMapper(reflect.TypeFor[keys.Public](), kong.MapperFunc(decodeKey)),
		kong.PostBuild(keepCommas), kong.PostBuild(aliasSession),
	)
	for _, kind := range []reflect.Kind{reflect.Int, reflect.Int64, reflect.Uint, reflect.Uint64} {
		options = append(options, kong.KindMapper(kind, kong.MapperFunc(decodeDecimal)))
	}
	if !l.named {
		options = append(options, kong.PostBuild(groupCommands))
	}
	return kong.New(globals, options...)
}

// decodeString keeps an argument's bytes. Kong's own mapper replaces invalid
// UTF-8, which would change file names and recorded content.
func decodeString(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("string")
	if err != nil {
		return err
	}
	target.SetString(fmt.Sprint(token.Value))
	return nil
}

// decodeDecimal reads 010 as ten, where kong's own mapper reads eight.
func decodeDecimal(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("number")
	if err != nil {
		return err
	}
	text := fmt.Sprint(token.Value)
	if target.CanUint() {
		n, err := strconv.ParseUint(text, 10, target.Type().Bits())
		if err != nil {
			return fmt.Errorf("want a whole number, zero or more, got %q", text)
		}
		target.SetUint(n)
		return nil
	}
	n, err := strconv.ParseInt(text, 10, target.Type().Bits())
	if err != nil {
		return fmt.Errorf("want a whole number, got %q", text)
	}
	target.SetInt(n)
	return nil
}

// decodeKey makes keys.Public the type of every flag that takes a public key.
func decodeKey(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("key")
	if err != nil {
		return err
	}
	given := fmt.Sprint(token.Value)
	key, err := keys.ParsePublic(given)
	if err != nil && disk.IsFile(given) {
		hint := fmt.Sprintf(`to give the key in that file, write: %s "$(cat %s)"`, ctx.Value.ShortSummary(), text.Shell(given))
		if ctx.Value.IsCumulative() {
			hint = fmt.Sprintf("verify and audit take a list of keys with: --trusted-keys %s; %s", text.Shell(given), hint)
		}
		return fault.Wrap(err).WithHint("%s", hint)
	}
	target.Set(reflect.ValueOf(key))
	return err
}

// keepCommas stops repeatable flags from splitting their values at commas.
func keepCommas(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if value, ok := node.(*kong.Value); ok && !value.Tag.Has("sep") {
			value.Tag.Sep = -1
		}
		return next(nil)
	})
}

// aliasSession lets --session-id, which labels what is written, and --session,
// which filters what is read, stand for each other. No command has both.
func aliasSession(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok && flag.Name == "session" {
			flag.Aliases = []string{"session-id"}
		} else if ok && flag.Name == "session-id" {
			flag.Aliases = []string{"session"}
		}
		return next(nil)
	})
}

// refuseRepeats rejects "--session a --session b", of which kong would silently
// keep the last. [dataDirs.one] judges --data-dir.
func refuseRepeats(parsed *kong.Context) error {
	var seen []*kong.Flag
	for _, step := range parsed.Path {
		flag := step.Flag
		if flag == nil || flag.IsBool() || flag.IsCumulative() || flag.Name == "data-dir" {
			continue
		}
		if slices.Contains(seen, flag) {
			return fmt.Errorf("--%s is given twice but takes one value", flag.Name)
		}
		seen = append(seen, flag)
	}
	return nil
}

// refuseEmpty rejects "" for a flag tagged nonempty. From an unset variable, it
// would otherwise pass for no flag, and so choose everything or bind nothing.
func refuseEmpty(parsed *kong.Context) error {
	for _, step := range parsed.Path {
		if flag := step.Flag; flag != nil && flag.Tag.Has("nonempty") && flag.Target.IsZero() {
			return fmt.Errorf("--%s is empty", flag.Name)
		}
	}
	return nil
}

// dropSeparator removes the "--" that kong leaves at the start of an argument
// tagged `arg:"" passthrough:"partial"`.
func dropSeparator(node *kong.Node) {
	for _, arg := range node.Positional {
		if words, ok := arg.Target.Interface().([]string); ok && arg.Passthrough && len(words) > 0 && words[0] == "--" {
			arg.Target.Set(reflect.ValueOf(words[1:]))
		}
	}
}
