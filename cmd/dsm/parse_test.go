package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/dsmlog/dsm/internal/base/fault"
)

type probeCmd struct {
	Name  string
	Tag   []string
	Count int      `short:"n"`
	Words []string `arg:"" optional:"" passthrough:"partial"`
}

func (c *probeCmd) Run(*env) error { panic("probe ran") }

func fileEnv(t *testing.T) *env {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = out.Close() })
	return &env{stdout: out, stderr: out}
}

func TestArgumentsArriveAsTyped(t *testing.T) {
	for line, want := range map[string]probeCmd{
		"--name caf\xe9":          {Name: "caf\xe9"},
		"--tag a,b --tag \xff":    {Tag: []string{"a,b", "\xff"}},
		"-n 010":                  {Count: 10},
		"--count=-1":              {Count: -1},
		"-- ls --help -- x":       {Words: []string{"ls", "--help", "--", "x"}},
		"-n1 ls --data-dir other": {Count: 1, Words: []string{"ls", "--data-dir", "other"}},
	} {
		e := fileEnv(t)
		parsed, err := parse(e, &command{name: "probe", grammar: new(probeCmd)}, strings.Split("probe --data-dir d "+line, " "))
		if err != nil {
			t.Errorf("%q: %v", line, err)
			continue
		}
		if got := parsed.Selected().Target.Interface(); !reflect.DeepEqual(got, want) || e.dataDir != "d" {
			t.Errorf("%q: got %+v in %q, want %+v in d", line, got, e.dataDir, want)
		}
	}
}

func TestCommandCanOwnItsExitCode(t *testing.T) {
	var outcome error
	register(groupAbout, command{name: "probe", grammar: new(probeCmd), exit: func(_ *env, _ []string, err error) int {
		outcome = err
		return 7
	}})
	t.Cleanup(func() { commands = commands[:len(commands)-1] })
	for line, want := range map[string]string{
		"probe":                   "internal error: probe ran",
		"probe --nonsense":        "unknown flag --nonsense",
		"probe --name a --name b": "--name is given twice",
		"probe --help":            "<nil>",
	} {
		if code := execute(fileEnv(t), strings.Fields(line)); code != 7 || !strings.HasPrefix(fmt.Sprint(outcome), want) {
			t.Errorf("%s: exit %d after %v, want 7 after %s", line, code, outcome, want)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for err, want := range map[error]int{
		nil:                    0,
		errFailed:              1,
		fault.NotFound("a"):    1,
		fault.Refused("b"):     1,
		fault.Damaged("c"):     1,
		fault.Unsupported("d"): 1,
		fault.Invalid("e"):     2,
		errors.New("f"):        2,
		exitCode(42):           42,
	} {
		if got := fileEnv(t).report(err); got != want {
			t.Errorf("%v: exit %d, want %d", err, got, want)
		}
	}
}

func TestLostOutputIsAnError(t *testing.T) {
	e := fileEnv(t)
	if err := e.stdout.Close(); err != nil {
		t.Fatal(err)
	}
	if code := execute(e, []string{"version"}); code != exitTrouble {
		t.Errorf("exit %d, want %d", code, exitTrouble)
	}
}

func TestEveryCommandIsDocumented(t *testing.T) {
	parser, err := newParser(new(globalFlags), nil)
	if err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for _, node := range parser.Model.Leaves(true) {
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
