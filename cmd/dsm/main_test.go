package main

import (
	"os"
	"path/filepath"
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
