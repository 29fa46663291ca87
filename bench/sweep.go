package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() {
	register(suite{name: "sweep", title: "Every reading command, at two sizes", run: runSweep})
}

// growth is how many times the time and the memory may be at ten times the entries.
type growth struct {
	name         string
	time, memory float64
}

var (
	// flat is for a small answer.
	flat = growth{"flat", 3, 2}
	// linear is for a command that verifies, or counts through the index.
	linear = growth{"linear", 14, 2.5}
	// ordering is linear for a command that keeps some bytes of each entry.
	ordering = growth{"linear", 14, 5}
)

// reading is a command line, in which ID stands for an old intent, and OUT and RULES for files.
type reading struct {
	line string
	growth
}

var (
	indexedReadings = []reading{
		{"show ID", flat}, {"cat-file ID", flat}, {"log -n 20", flat}, {"log --since 1h", flat}, {"log --session s-1", flat}, {"log --session last", flat},
		{"log --agent clerk", linear}, {"log --file src/7.go -n 20", flat}, {"log --outcome denied", flat}, {"log --action tool.cancel -n 20", flat},
		{"rev-list sessions -n 20", flat}, {"reflog sessions -n 20", flat}, {"read sessions --limit 20", flat}, {"status", flat}, {"count-objects", flat},
		{"session list -n 20", flat}, {"diff ID", linear}, {"diff --session last", flat}, {"recall " + rareWord, flat}, {"memory explain agent_memory --depth 6", flat},
		{"doctor", flat}, {"policy pending", flat}, {"retention apply --dry-run", flat},
		{"status sessions", linear}, {"orphans", linear}, {"stats --by day", linear}, {"session list", linear}, {"recall warehouse budget alert", ordering},
		{"verify", linear}, {"replay --session last", linear}, {"provenance ID", linear}, {"context " + rareWord, linear}, {"audit --policy RULES", linear},
		{"policy verify", linear}, {"erase --subject ann@example.com --reason r --dry-run", linear}, {"export sessions --format jsonl", linear},
		{"report -o OUT", linear}, {"bundle --session s-1 -o OUT", linear}, {"replay --json", ordering}, {"fsck", ordering},
	}
	// The last of these builds the index.
	unindexedReadings = []reading{{"log --session last", flat}, {"diff --session last", flat}, {"orphans", linear}, {"recall " + rareWord, ordering}}
	mirrorReadings    = []reading{{"show ID", flat}, {"log --session last", flat}, {"session list -n 20", ordering}, {"recall " + rareWord, linear}}
)

// swept is a repository, and what the words of a reading stand for in it.
type swept struct {
	repository
	words map[string]string
}

func runSweep(e *env, t *table) error {
	large, largeErr := e.sweptRepo(e.n)
	small, err := e.sweptRepo(e.n / 10)
	if err := errors.Join(largeErr, err); err != nil {
		return err
	}
	t.note("CPU time and peak memory of whole processes, on %s entries and on a tenth of them, after `dsm gc`. "+
		"A session is a prompt and 50 steps, each a model call, an intent, a result and a file change.", text.Number(e.n))
	homes := [2]swept{large, small}
	mirrors := homes
	err = e.sweep(t, homes, "", indexedReadings)
	for i, home := range homes {
		mirrors[i].dir = e.path("mirror")
		_, cloneErr := e.run(command{args: []string{"clone", home.dir, mirrors[i].dir}})
		err = errors.Join(err, cloneErr, os.RemoveAll(filepath.Join(home.dir, "cache", "index")))
	}
	if err == nil {
		err = errors.Join(e.sweep(t, homes, ", with no index yet", unindexedReadings), e.sweep(t, mirrors, ", in a mirror", mirrorReadings))
	}
	return errors.Join(err, discard(large.dir, small.dir, mirrors[0].dir, mirrors[1].dir))
}

func (e *env) sweptRepo(n int) (swept, error) {
	r, err := e.indexedRepo(n)
	s := swept{r, map[string]string{"OUT": e.path("out"), "RULES": e.path("rules.json")}}
	err = errors.Join(err, os.WriteFile(s.words["RULES"], []byte(`{"agents":["*"],"forbidden_actions":["tool.none"]}`), 0o600))
	for _, line := range []string{"identity register clerk", "policy set RULES", "append sessions noted --as clerk", "memory decision Refund.", "checkpoint"} {
		if err == nil {
			_, err = e.run(s.command(line))
		}
	}
	if err == nil {
		s.words["ID"], err = e.output(s.command("rev-parse sessions@2"))
	}
	return s, err
}

func (s swept) command(line string) command {
	args := strings.Fields(line)
	for i, word := range args {
		args[i] = cmp.Or(strings.TrimSpace(s.words[word]), word)
	}
	return s.dsm(args...)
}

// sweep takes the large repository first.
func (e *env) sweep(t *table, repositories [2]swept, where string, readings []reading) error {
	for _, r := range readings {
		var cpu [2]time.Duration
		var peak [2]int64
		var cells [2]value
		for i, s := range repositories {
			var samples []time.Duration
			for len(samples) == 0 || r.growth == flat && len(samples) < 5 {
				u, err := e.run(s.command(r.line))
				if err = errors.Join(err, os.RemoveAll(s.words["OUT"])); err != nil {
					return err
				}
				samples, peak[i] = append(samples, u.cpu), max(peak[i], u.peakBytes)
			}
			cpu[i] = slices.Min(samples)
			cells[i] = value{cpu[i].Seconds(), took(cpu[i]).text + ", " + megabytes(peak[i]).text}
		}
		goal := target{fmt.Sprintf("%s: ≤ %g×, memory ≤ %g×", r.name, r.time, r.memory), func(large, small float64) bool {
			return large <= r.time*small && float64(peak[0]) <= r.memory*float64(peak[1])
		}}
		t.add("`"+r.line+"`"+where, cells[0], cells[1].of("a tenth"), goal)
	}
	return nil
}
