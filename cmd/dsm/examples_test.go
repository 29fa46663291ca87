//go:build unix

package main

import (
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestHelpExamplesParse(t *testing.T) {
	storetest.Check(t, kong.Visit(commandModel(t), func(visited kong.Visitable, next kong.Next) error {
		if node, ok := visited.(*kong.Node); ok && node.Parent != nil {
			if checkCalls(t, "the example of "+cli.CommandPath(node), node.Tag.Get("example")) == 0 {
				t.Errorf("the example of %s does not call dsm", cli.CommandPath(node))
			}
		}
		return next(nil)
	}))
}

func TestDocsThatCannotRunParse(t *testing.T) {
	for _, p := range manual(t) {
		if p.name() != "commands" { // its examples are the help's
			checkCalls(t, p.name()+".md", strings.Join(p.script(fenceNoRun), "\n"))
		}
	}
}

// A command in a sentence may leave out its arguments, but what it has must exist.
func TestDocsNameOnlyRealCommands(t *testing.T) {
	e, span := fileEnv(t), regexp.MustCompile("`dsm ([a-z][^`]*)`")
	for _, p := range manual(t) {
		for i, line := range p.lines {
			for _, match := range span.FindAllStringSubmatch(line.text, -1) {
				if strings.HasSuffix(match[1], " v1") || strings.HasPrefix(match[1], "help") || p.name() == "format" {
					continue // "dsm audit v1" and the like are stored text
				}
				words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(match[1]))
				if err := commands.Check(e, words); err != nil && strings.HasPrefix(err.Error(), "unknown ") && !strings.Contains(match[1], "|") {
					t.Errorf("%s.md:%d: %s: %v", p.name(), i+1, match[0], err)
				}
			}
		}
	}
}

// checkCalls parses each call of dsm in a shell script, and returns how many there are.
func checkCalls(t *testing.T, name, script string) (calls int) {
	t.Helper()
	file, err := syntax.NewParser().Parse(strings.NewReader(script), name)
	storetest.Check(t, err)
	e := fileEnv(t)
	value := strings.Repeat("ab", 32) // it passes for a key too
	config := &expand.Config{
		Env: expand.FuncEnviron(func(name string) string {
			if name == "IFS" {
				return ""
			}
			return value
		}),
		CmdSubst: func(w io.Writer, _ *syntax.CmdSubst) error {
			_, err := io.WriteString(w, value)
			return err
		},
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "dsm" {
			calls++
			args, err := expand.Fields(config, call.Args[1:]...)
			if err = errors.Join(err, commands.Check(e, args)); err != nil {
				t.Errorf("%s, line %d: dsm %q: %v", name, call.Pos().Line(), args, err)
			}
		}
		return true
	})
	return calls
}
