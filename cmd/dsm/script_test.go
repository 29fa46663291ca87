package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Other test files add to these three from an init function.
var (
	// scriptPrograms run as processes of their own, through "exec" or "exits".
	scriptPrograms = map[string]func(){"dsm": main}
	// scriptSetups run before each script.
	scriptSetups = []func(*testscript.Env) error{isolate}
	// scriptCommands run inside the test.
	scriptCommands = map[string]func(ts *testscript.TestScript, neg bool, args []string){
		"exits":   positive(2, scriptExits),
		"capture": positive(1, scriptCapture),
		"flip":    positive(2, scriptFlip),
		"cut":     positive(2, scriptCut),
		"put":     positive(2, scriptPut),
		"replace": positive(3, scriptReplace),
		"cpdir":   positive(2, scriptCopyDir),
	}
)

func TestMain(m *testing.M) { testscript.Main(testenv.Isolated(m), scriptPrograms) }

// TestScripts runs testdata/scripts. A script that needs the conformance
// fixtures starts with: [!conformance] skip 'DSM_CONFORMANCE_DIR is not set'.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("..", "..", "testdata", "scripts"),
		Cmds:                scriptCommands,
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Setup: func(env *testscript.Env) error {
			for _, setup := range scriptSetups {
				if err := setup(env); err != nil {
					return err
				}
			}
			return nil
		},
		Condition: func(name string) (bool, error) {
			if name != "conformance" {
				return false, errors.New("unknown condition")
			}
			return os.Getenv("DSM_CONFORMANCE_DIR") != "", nil
		},
	})
}

// isolate keeps a script away from the user's keys, configuration, zone and AWS account.
func isolate(env *testscript.Env) error {
	home := filepath.Join(env.WorkDir, ".home")
	env.Setenv("HOME", home)
	env.Setenv("DSM_KEY_DIR", filepath.Join(home, "keys"))
	env.Setenv("TZ", "UTC")
	env.Setenv("DSM_CONFORMANCE_DIR", os.Getenv("DSM_CONFORMANCE_DIR"))
	env.Setenv("GORACE", "atexit_sleep_ms=0") // or each process idles for a second
	for _, variable := range testenv.NoAWS() {
		name, value, _ := strings.Cut(variable, "=")
		env.Setenv(name, value)
	}
	return os.MkdirAll(home, 0o700)
}

// positive adapts a command that cannot be negated and takes at least n arguments.
func positive(n int, run func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, neg bool, args []string) {
		if neg || len(args) < n {
			ts.Fatalf("want %d or more arguments and no !", n)
		}
		run(ts, args)
	}
}

// exits CODE PROGRAM ARG... runs a program and requires that exit code.
func scriptExits(ts *testscript.TestScript, args []string) {
	got := 0
	var exit *exec.ExitError
	if err := ts.Exec(args[1], args[2:]...); errors.As(err, &exit) {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if want := number(ts, args[0]); got != want {
		ts.Fatalf("exit code %d, want %d", got, want)
	}
	if strings.Contains(ts.ReadFile("stderr"), "[running]:") {
		ts.Fatalf("the program panicked")
	}
}

// capture VAR [REGEXP] sets a variable to the last stdout, trimmed, or to the
// pattern's first group in it.
func scriptCapture(ts *testscript.TestScript, args []string) {
	value := strings.TrimSpace(ts.ReadFile("stdout"))
	if len(args) > 1 {
		pattern, err := regexp.Compile("(?m)" + args[1])
		ts.Check(err)
		match := pattern.FindStringSubmatch(value)
		if match == nil {
			ts.Fatalf("stdout does not match %s", args[1])
		}
		value = match[min(1, len(match)-1)]
	}
	ts.Setenv(args[0], value)
}

// flip FILE OFFSET changes one bit. OFFSET may count from the end (-1) or be a
// share of the size (50%). Here and in cut, FILE may be a pattern with one match.
func scriptFlip(ts *testscript.TestScript, args []string) {
	rewrite(ts, args[0], func(data []byte) []byte {
		data[offset(ts, args[1], len(data))] ^= 1
		return data
	})
}

// cut FILE OFFSET drops everything from OFFSET on.
func scriptCut(ts *testscript.TestScript, args []string) {
	rewrite(ts, args[0], func(data []byte) []byte { return data[:offset(ts, args[1], len(data))] })
}

// replace FILE OLD NEW replaces the first OLD, which must be there.
func scriptReplace(ts *testscript.TestScript, args []string) {
	rewrite(ts, args[0], func(data []byte) []byte {
		if !strings.Contains(string(data), args[1]) {
			ts.Fatalf("%s does not hold %q", args[0], args[1])
		}
		return []byte(strings.Replace(string(data), args[1], args[2], 1))
	})
}

// put FILE TEXT [COUNT] appends TEXT, which may hold Go's backslash escapes,
// COUNT times. It creates the file if need be.
func scriptPut(ts *testscript.TestScript, args []string) {
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[1], `"`, `\"`) + `"`)
	ts.Check(err)
	if len(args) > 2 {
		text = strings.Repeat(text, number(ts, args[2]))
	}
	f, err := os.OpenFile(ts.MkAbs(args[0]), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	ts.Check(err)
	_, err = f.WriteString(text)
	ts.Check(errors.Join(err, f.Close()))
}

// cpdir FROM TO copies a directory to a new one.
func scriptCopyDir(ts *testscript.TestScript, args []string) {
	ts.Check(os.CopyFS(ts.MkAbs(args[1]), os.DirFS(ts.MkAbs(args[0]))))
}

func rewrite(ts *testscript.TestScript, pattern string, change func([]byte) []byte) {
	paths, err := filepath.Glob(ts.MkAbs(pattern))
	ts.Check(err)
	if len(paths) != 1 {
		ts.Fatalf("%s matches %d files, want 1", pattern, len(paths))
	}
	data := []byte(ts.ReadFile(paths[0]))
	ts.Check(os.Chmod(paths[0], 0o600))
	ts.Check(os.WriteFile(paths[0], change(data), 0o600))
}

func offset(ts *testscript.TestScript, text string, size int) int {
	digits, isShare := strings.CutSuffix(text, "%")
	n := number(ts, digits)
	if isShare {
		n = size * n / 100
	} else if n < 0 {
		n += size
	}
	if n < 0 || n >= size {
		ts.Fatalf("offset %s is outside %d bytes", text, size)
	}
	return n
}

func number(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}
