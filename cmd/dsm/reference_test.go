package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

var update = flag.Bool("update", false, "write docs/commands.md again")

const referenceIntro = `# Commands

This page holds what ` + "`dsm help COMMAND`" + ` prints, for every command. ` + "`make docs`" + ` generates it from the source.

Every command takes ` + "`--data-dir DIR`" + ` and ` + "`--help`" + `. [Scripting](scripting.md) explains how the repository is found, the exit codes, and the forms of a ` + "`REV`" + ` and a ` + "`TIME`" + `.
`

func TestReferenceIsCurrent(t *testing.T) {
	path := filepath.Join(testenv.Root(t), "docs", "commands.md")
	want := reference(commandModel(t))
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("docs/commands.md differs from the commands (%v): run `make docs`", err)
	}
}

func commandModel(t *testing.T) *kong.Node {
	t.Helper()
	model, err := commands.Model()
	if err != nil {
		t.Fatal(err)
	}
	return model
}

// reference renders a table of contents for each group, then every command.
func reference(root *kong.Node) string {
	var page, details strings.Builder
	page.WriteString(referenceIntro)
	title := ""
	for _, node := range root.Children {
		if node.Group.Title != title {
			title = node.Group.Title
			fmt.Fprintf(&page, "\n| %s | |\n|---|---|\n", strings.TrimSuffix(title, ":"))
		}
		fmt.Fprintf(&page, "| [`%s`](#dsm-%[1]s) | %s |\n", node.Name, cell(node.Help))
		describe(&details, node)
	}
	return page.String() + details.String()
}

func describe(w *strings.Builder, node *kong.Node) {
	fmt.Fprintf(w, "\n%s %s\n\n%s\n", strings.Repeat("#", 2+strings.Count(node.Path(), " ")), cli.CommandPath(node), markdown(strings.TrimSpace(node.Help+" "+node.Detail)))
	if len(node.Children) == 0 {
		fmt.Fprintf(w, "\n```text\n%s\n```\n", synopsis(node))
	}
	var rows []string
	for _, arg := range node.Positional {
		rows = append(rows, fmt.Sprintf("| `%s` | %s |\n", argumentName(arg), valueHelp(arg)))
	}
	for _, f := range node.Flags {
		if !f.Hidden {
			rows = append(rows, fmt.Sprintf("| `%s` | %s |\n", strings.ReplaceAll(flagName(f), "|", `\|`), valueHelp(f.Value)))
		}
	}
	if len(rows) > 0 {
		w.WriteString("\n| Argument or flag | Meaning |\n|---|---|\n" + strings.Join(rows, ""))
	}
	if example := node.Tag.Get("example"); example != "" && len(node.Children) == 0 {
		fmt.Fprintf(w, "\n```sh no-run\n%s\n```\n", example)
	}
	for _, child := range node.Children {
		if !child.Hidden {
			describe(w, child)
		}
	}
}

func synopsis(node *kong.Node) string {
	words := []string{cli.CommandPath(node)}
	for _, f := range node.Flags {
		if f.Required {
			words = append(words, "--"+f.Name+" "+f.PlaceHolder)
		}
	}
	if slices.ContainsFunc(node.Flags, func(f *kong.Flag) bool { return !f.Required && !f.Hidden }) {
		words = append(words, "[flags]")
	}
	for _, arg := range node.Positional {
		if arg.Required {
			words = append(words, argumentName(arg))
		} else {
			words = append(words, "["+argumentName(arg)+"]")
		}
	}
	return strings.Join(words, " ")
}

func argumentName(arg *kong.Value) string {
	if arg.IsCumulative() {
		return strings.ToUpper(arg.Name) + "..."
	}
	return strings.ToUpper(arg.Name)
}

func flagName(f *kong.Flag) string {
	name := "--" + f.Name
	if f.Short != 0 {
		name = fmt.Sprintf("-%c, %s", f.Short, name)
	}
	if !f.IsBool() {
		name += " " + f.PlaceHolder
	}
	return name
}

func valueHelp(value *kong.Value) string { return cell(cli.HelpText(value)) }

func cell(help string) string {
	return strings.NewReplacer("|", `\|`, "\n", " ").Replace(markdown(help))
}

// markdown keeps help text from being read as markup, and links the pages it names.
func markdown(help string) string {
	help = strings.NewReplacer("*", `\*`, "<", `\<`, "~", `\~`).Replace(help)
	return regexp.MustCompile(`docs/([a-z-]+\.md)`).ReplaceAllString(help, "[$1]($1)")
}
