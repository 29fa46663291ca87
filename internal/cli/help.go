package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

func printHelp(options kong.HelpOptions, parsed *kong.Context) error {
	if err := kong.DefaultHelpPrinter(options, parsed); err != nil {
		return err
	}
	example := "dsm demo"
	if node := parsed.Selected(); node != nil {
		example = node.Tag.Get("example")
	}
	if example == "" {
		return nil
	}
	_, err := fmt.Fprintf(parsed.Stdout, "\nExample:\n  %s\n", strings.ReplaceAll(example, "\n", "\n  "))
	return err
}

// HelpText is the help of a flag or an argument, with its default.
func HelpText(value *kong.Value) string {
	if value.Default == "" {
		return value.Help
	}
	return value.Help + " Default: " + value.Default + "."
}

// CommandPath returns the words that run a command, such as "dsm key add".
func CommandPath(node *kong.Node) string {
	if node.Parent == nil {
		return node.Name
	}
	return CommandPath(node.Parent) + " " + node.Name
}

// usageError words kong's error for a user. Kong's errors have no types, so
// their text is all there is to go by.
func usageError(parsed *kong.Context, err error) error {
	if fault.Hint(err) != "" {
		return err
	}
	var node *kong.Node
	if parsed != nil {
		node = parsed.Selected()
	}
	word, unexpected := strings.CutPrefix(err.Error(), "unexpected argument ")
	if unexpected && (node == nil || len(node.Children) > 0) {
		err = errors.New("unknown command " + word)
	}
	if node == nil {
		return fault.Invalid("%w", err).WithHint("list the commands with: dsm help --all")
	}
	path := CommandPath(node)
	switch {
	case len(node.Children) > 0 && strings.HasPrefix(err.Error(), "expected "):
		var names []string
		for _, child := range node.Children {
			names = append(names, child.Name)
		}
		err = fmt.Errorf("name a subcommand: %s", strings.Join(names, ", "))
	case strings.HasPrefix(err.Error(), `expected "<`):
		err = errors.New("missing " + strings.Trim(strings.TrimPrefix(err.Error(), "expected "), `"`))
	case strings.HasPrefix(err.Error(), "unknown flag --shard") && len(node.Positional) > 0 && node.Positional[0].Name == "shard":
		return fault.Invalid("%w", err).WithHint("name the shard as an argument: %s SHARD", path)
	case unexpected && !disk.IsFile(word) && len(node.Positional) == 0 && slices.ContainsFunc(node.Flags, func(f *kong.Flag) bool { return f.Name == "shard" }):
		return fault.Invalid("%w", err).WithHint("it takes only flags; name a shard with: %s --shard SHARD", path)
	case unexpected && len(node.Positional) > 0 && node.Positional[0].Name == "path" && slices.ContainsFunc(node.Flags, func(f *kong.Flag) bool { return f.Name == "repos" }):
		return fault.Invalid("%w", err).WithHint("it takes one PATH; name several repositories with: %s --repos DIR --repos DIR", path)
	}
	return fault.Invalid("%w", err).WithHint("see the usage with: dsm help%s", strings.TrimPrefix(path, "dsm"))
}

// groupCommands puts each command under the last heading before it.
func groupCommands(parser *kong.Kong) error {
	var group *kong.Group
	for _, node := range parser.Model.Children {
		if title := node.Tag.Get("heading"); title != "" {
			group = &kong.Group{Key: title, Title: title + ":"}
		}
		node.Group = group
	}
	return nil
}

// listCommands answers a line that asks for help and names no command, or is empty.
func (l commandLine) listCommands(e *Env) error {
	if len(l.args) == 0 {
		_, _ = io.WriteString(e.Stderr, l.overview)
		return ExitCode(ExitTrouble)
	}
	switch strings.Join(l.args[commandIndex(l.args):], " ") {
	case "--help", "-h":
		e.Printf("%s", l.overview)
	case "--all --help", "--help --all", "-a --help":
		e.screen = new(Paging)
		parser, err := l.parser(new(globalFlags), kong.Writers(e, e), kong.Exit(func(int) {}))
		if err != nil {
			return err
		}
		_, _ = parser.Parse([]string{"--help"}) // it goes on to miss a command
	default:
		return nil
	}
	return errHelpShown
}
