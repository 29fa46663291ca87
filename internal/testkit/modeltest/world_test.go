package modeltest

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

var (
	commands  = flag.Int64("commands", 1500, "about how many commands to run")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first repository")
	keep      = flag.String("keep", "", "a folder to which the files of a failed seed are copied")
)

const (
	stepsPerSeed = 50
	workers      = 2
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestRandomCommandsLoseNothing(t *testing.T) {
	testenv.Binary(t) // or a failed build would fail seed after seed, for ever
	var seeds atomic.Uint64
	var total counts
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for ran := true; ran && total.commands.Load() < *commands; {
				seed := *firstSeed + seeds.Add(1) - 1
				ran = false // unless -run picks it
				t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
					ran = true
					w := newWorld(t, seed, &total)
					for range stepsPerSeed {
						w.step()
						w.checkHome()
						total.steps.Add(1)
					}
				})
			}
		})
	}
	all.Wait()
	t.Logf("%d commands in %d steps on %d repositories; %d were killed", total.commands.Load(), total.steps.Load(), seeds.Load(), total.kills.Load())
}

type counts struct{ commands, steps, kills atomic.Int64 }

// world is a repository with its copies, and the model of them.
type world struct {
	t        *testing.T
	random   *rand.Rand
	dir, key string
	total    *counts
	history  []string
	// usual is about how long a command takes, which is when to kill it.
	usual time.Duration

	shards []*shard
	// written has every text that was ever given, acknowledged or not.
	written []*entry
	copies  map[string]*mirror
	backups []string
	// agents are those of the writers' keys that were added and not revoked.
	agents []string
	names  int
}

type shard struct {
	name           string
	entries        []*entry
	sealed, pruned bool
	// cutSince says that a repair truncated it after its seal, which rules out its archive.
	cutSince bool
}

type entry struct {
	id, shard string
	// text is in the body, and in any attachment.
	text   string
	erased bool
	// cutFirst says that it was erased only after a truncation had cut it.
	cutFirst bool
	// prunedFirst says that it was erased while its shard was pruned, with no ID at hand.
	prunedFirst bool
	// unsure says that a backup may have undone its erasure, where no command can repeat that.
	unsure bool
}

func newWorld(t *testing.T, seed uint64, total *counts) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), total: total, copies: map[string]*mirror{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("after:\n%s", strings.Join(w.history, "\n"))
			if *keep != "" {
				w.ok(os.CopyFS(filepath.Join(*keep, fmt.Sprint("seed", seed)), os.DirFS(w.dir)))
			}
		}
	})
	w.must("init")
	w.key = strings.TrimSpace(w.must("key", "show"))
	w.write(w.newShard())
	return w
}

func (w *world) path(name ...string) string { return filepath.Join(w.dir, filepath.Join(name...)) }

func (w *world) name(prefix string) string {
	w.names++
	return fmt.Sprint(prefix, w.names)
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

func (w *world) ok(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

type outcome struct {
	stdout, stderr string
	// code is -1 after a kill.
	code int
}

func (o outcome) String() string {
	return fmt.Sprintf("exit %d\n%.3000s%.3000s", o.code, o.stdout, o.stderr)
}

// start runs dsm, and kills it at a random moment if it is doomed.
func (w *world) start(doomed bool, stdin string, args ...string) outcome {
	w.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(testenv.Binary(w.t), args...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = w.dir, strings.NewReader(stdin), &stdout, &stderr
	cmd.Env = append(testenv.NoAWS(), "HOME="+w.path("user"), "AppData="+w.path("user"), "PATH="+os.Getenv("PATH"))
	began, share := time.Now(), 0.3+1.2*w.random.Float64()
	w.ok(cmd.Start())
	if doomed {
		defer time.AfterFunc(time.Duration(share*float64(w.usual)), func() { _ = cmd.Process.Kill() }).Stop()
	}
	_ = cmd.Wait() // the code tells
	o := outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	if w.total.commands.Add(1); o.code < 0 {
		w.total.kills.Add(1)
	} else {
		w.usual = (3*w.usual + time.Since(began)) / 4
	}
	if !slices.Contains(args, "--json") {
		w.history = append(w.history, fmt.Sprintf("dsm %s # exit %d", strings.Join(args, " "), o.code))
		if o.code > 0 {
			w.history[len(w.history)-1] += fmt.Sprintf(" %.400q", o.stderr)
		}
	}
	if strings.Contains(o.stderr, "goroutine ") || o.code < 0 && !doomed {
		w.t.Fatalf("dsm %q crashed: %s", args, o)
	}
	return o
}

func (w *world) try(args ...string) outcome {
	w.t.Helper()
	return w.start(false, "", args...)
}

func (w *world) must(args ...string) string {
	w.t.Helper()
	o := w.try(args...)
	if o.code != 0 {
		w.t.Fatalf("dsm %q: %s", args, o)
	}
	return o.stdout
}

// finish runs a command that may be killed first, and is then run again as the manual says.
func (w *world) finish(args ...string) {
	w.t.Helper()
	if w.oneIn(3) {
		if o := w.start(true, "", args...); o.code == 0 {
			return
		}
		w.must("verify", "--key", w.key, "--json")
	}
	if o := w.tryErasingAgain(w.mustBeUnsure, args...); o.code != 0 {
		w.t.Fatalf("dsm %q: %s", args, o)
	}
}

func decode[T any](w *world, text string) (values []T) {
	w.t.Helper()
	for line := range strings.Lines(text) {
		var value T
		w.ok(json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}
