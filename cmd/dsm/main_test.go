package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func fileEnv(t *testing.T) *cli.Env {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	storetest.Check(t, err)
	t.Cleanup(func() { _ = out.Close() })
	return &cli.Env{Stdout: out, Stderr: out}
}

func TestLostOutputIsAnError(t *testing.T) {
	e := fileEnv(t)
	storetest.Check(t, e.Stdout.Close())
	if code := commands.Execute(e, []string{"version"}); code != cli.ExitTrouble {
		t.Errorf("exit %d, want %d", code, cli.ExitTrouble)
	}
}

func TestEveryCommandIsDocumented(t *testing.T) {
	model := commandModel(t)
	seen := map[string]bool{}
	for _, node := range model.Leaves(true) {
		path := node.FullPath()
		if seen[path] {
			t.Errorf("%s is registered twice", path)
		}
		seen[path] = true
		if node.Help == "" || !strings.Contains(node.Tag.Get("example"), "dsm ") {
			t.Errorf("%s needs a summary and an example", path)
		}
		for _, value := range node.Values() {
			if value.Help == "" && !isHidden(value) {
				t.Errorf("%s: %s has no help", path, value.Name)
			}
			if flag := value.Flag; flag != nil && !flag.Hidden && !flag.IsBool() && flag.PlaceHolder == "" {
				t.Errorf("%s: --%s has no placeholder", path, value.Name)
			}
		}
	}
}

func isHidden(value *kong.Value) bool { return value.Flag != nil && value.Flag.Hidden }

func TestOverviewFitsAScreenAndNamesRealCommands(t *testing.T) {
	if lines := strings.Count(overview, "\n"); lines > 23 {
		t.Errorf("%d lines leave no room for the prompt", lines)
	}
	listed := regexp.MustCompile(`^[A-Za-z ]{7} ([a-z-]+)  `)
	found := 0
	for line := range strings.SplitSeq(overview, "\n") {
		if len(line) > 80 {
			t.Errorf("too wide: %s", line)
		}
		if match := listed.FindStringSubmatch(line); match != nil {
			found++
			if !slices.ContainsFunc(commandModel(t).Children, func(n *kong.Node) bool { return n.Name == match[1] }) {
				t.Errorf("%s is no command", match[1])
			}
		}
	}
	if found < 10 {
		t.Errorf("only %d commands are listed", found)
	}
}
