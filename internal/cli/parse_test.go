package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
)

type probeCmd struct {
	Name  string
	Tag   []string
	Count int      `short:"n"`
	Words []string `arg:"" optional:"" passthrough:"partial"`
}

func (c *probeCmd) Run() error { panic("probe ran") }

var outcome error

func (*probeCmd) Exit(_ *Env, _ []string, err error) int {
	outcome = err
	return 7
}

var probes = Commands{Type: reflect.TypeFor[struct {
	Probe probeCmd `cmd:""`
	Group struct {
		First  probeCmd `cmd:"" default:"withargs"`
		Second probeCmd `cmd:""`
	} `cmd:""`
}]()}

func fileEnv(t *testing.T) *Env {
	t.Helper()
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = out.Close() })
	return &Env{Stdout: out, Stderr: out}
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
		parsed, err := probes.read(strings.Split("probe --data-dir d "+line, " ")).parse(e)
		if err != nil {
			t.Errorf("%q: %v", line, err)
			continue
		}
		if got := parsed.Selected().Target.Interface(); !reflect.DeepEqual(got, want) || e.DataDir != "d" {
			t.Errorf("%q: got %+v in %q, want %+v in d", line, got, e.DataDir, want)
		}
	}
}

func TestCommandCanOwnItsExitCode(t *testing.T) {
	for line, want := range map[string]string{
		"probe":                   "internal error: probe ran",
		"probe --nonsense":        "unknown flag --nonsense",
		"probe --name a --name b": "--name is given twice",
		"probe --help":            "<nil>",
	} {
		if code := probes.Execute(fileEnv(t), strings.Fields(line)); code != 7 || !strings.HasPrefix(fmt.Sprint(outcome), want) {
			t.Errorf("%s: exit %d after %v, want 7 after %s", line, code, outcome, want)
		}
	}
}

func TestExitCodes(t *testing.T) {
	for err, want := range map[error]int{
		nil:                    0,
		ErrFailed:              1,
		fault.NotFound("a"):    1,
		fault.Refused("b"):     1,
		fault.Damaged("c"):     1,
		fault.Unsupported("d"): 1,
		fault.Invalid("e"):     2,
		errors.New("f"):        2,
		ExitCode(42):           42,
	} {
		if got := fileEnv(t).Report(err); got != want {
			t.Errorf("%v: exit %d, want %d", err, got, want)
		}
	}
}

func TestOnlyWhatIsNamedIsBuilt(t *testing.T) {
	for line, want := range map[string]string{
		"probe":                     "probe",
		"group --data-dir d second": "second",
		"group --name second":       "first",
		"group":                     "first",
		"group secnd":               "first second",
		"help group":                "first second",
		"prob":                      "probe first second",
	} {
		parser, err := probes.read(strings.Fields(line)).parser(new(globalFlags))
		if err != nil {
			t.Fatal(err)
		}
		var built []string
		for _, node := range parser.Model.Leaves(false) {
			built = append(built, node.Name)
		}
		if got := strings.Join(built, " "); got != want {
			t.Errorf("%s: built %s, want %s", line, got, want)
		}
	}
}
