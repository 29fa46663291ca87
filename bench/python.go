package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

func init() { register(suite{name: "python", title: "The Python package", run: runPython}) }

// syncingGuardClaw is of the last line of releases that fsync each record.
const syncingGuardClaw = "0.6.0"

func runPython(e *env, t *table) error {
	const rounds, threads = 5, 16
	count := e.n / 100
	// Both sides run on the interpreter of GuardClaw's environment.
	venv := e.path("venv")
	python := filepath.Join(venv, "bin", "python")
	if _, err := e.run(program("python3", "-m", "venv", venv)); err != nil {
		t.note("Python is not installed, so nothing was measured.")
		return nil //nolint:nilerr // an absent counterpart is a note
	}
	_, noPeer := e.run(program(python, "-m", "pip", "install", "--quiet", "guardclaw=="+syncingGuardClaw))

	trials := []trial{
		e.pythonLoop(python, "client", count, 1),
		e.pythonLoop(python, "client", count, threads),
		e.pythonLoop(python, "decorator", count/2, 1),
		// About the size of an entry and its body.
		e.bareLoop(eventList(count, make([]byte, 400))),
	}
	if noPeer == nil {
		trials = append(trials, e.pythonLoop(python, "guardclaw", count, 1), e.pythonLoop(python, "guardclaw", count, threads))
	}
	times, err := medians(rounds, trials...)
	if err != nil {
		return err
	}
	one, many, bare := rate(count, times[0]), rate(count, times[1]), rate(count, times[3]).of("bare write and fsync")
	t.add("`Client.append`, one thread", one, bare, atLeast(0.4))
	t.add("Entries of a decorated tool, one thread", rate(count/2*2, times[2]), bare, target{})
	if noPeer == nil {
		peer := "GuardClaw " + syncingGuardClaw
		t.add("`Client.append`, one thread", one, rate(count, times[4]).of(peer), atLeast(1))
		t.add(fmt.Sprintf("`Client.append`, %d threads", threads), many, rate(count, times[5]).of(peer), target{})
	} else {
		t.note("GuardClaw could not be installed, so its rows are missing.")
	}
	t.note("Every entry is redacted, signed and durable before its call returns. Start-up is left out.")
	return discard(venv)
}

// pythonLoop returns a trial of python/loop.py, which times itself.
func (e *env) pythonLoop(python, writer string, count, threads int) trial {
	return func() (time.Duration, error) {
		corpus, err := e.corpus(count)
		if err != nil {
			return 0, err
		}
		binary, err := e.binary()
		if err != nil {
			return 0, err
		}
		r := repository{dir: e.path("ledger")}
		if writer != "guardclaw" {
			if r, err = e.emptyRepo(); err != nil {
				return 0, err
			}
		}
		loop := program(python, "python/loop.py", writer, r.dir, corpus, strconv.Itoa(threads))
		loop.env = []string{"PYTHONPATH=../python/src", "PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH")}
		seconds, err := e.output(loop)
		if err != nil {
			return 0, err
		}
		elapsed, err := time.ParseDuration(strings.TrimSpace(seconds) + "s")
		if err != nil {
			return 0, err
		}
		return elapsed, discard(r.dir)
	}
}
