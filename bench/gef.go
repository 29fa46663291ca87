package main

import (
	"fmt"
	"os/exec"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "gef", title: "GEF ledgers", run: runGEF}) }

// runGEF verifies a fifth of -n records, in each dialect beside a release that reads it.
func runGEF(e *env, t *table) error {
	count := e.n / 5
	r, err := e.filledRepo(count - 1) // the export adds a genesis record
	if err != nil {
		return err
	}
	if _, err := e.run(program("bash", "../scripts/tools/guardclaw.sh")); err != nil {
		t.note("GuardClaw could not be installed, so the rows have no peer.")
	}
	for _, c := range []struct{ dialect, release string }{{"spec", "0.7.1"}, {"0.8", "0.8.2"}} {
		ledger := e.path("ledger.gef")
		if _, err := e.run(r.dsm("export", eventShard, "--format", "gef", "--dialect", c.dialect, "-o", ledger)); err != nil {
			return err
		}
		if err := verifyGEF(e, t, ledger, count, c.dialect, c.release); err != nil {
			return err
		}
		if err := discard(ledger); err != nil {
			return err
		}
	}
	t.note("Whole processes, on ledgers that `dsm export` wrote. GuardClaw is timed once.")
	return discard(r.dir)
}

func verifyGEF(e *env, t *table, ledger string, count int, dialect, release string) error {
	var peak int64
	times, err := medians(3, e.peaking(program("", "verify", ledger, "--quiet"), &peak))
	if err != nil {
		return err
	}
	var peerRate, peerMemory value
	var goal target
	name := "GuardClaw " + release
	if peer, err := exec.LookPath(tool("guardclaw-"+release, "guardclaw")); err == nil {
		theirs, err := e.run(program(peer, "verify", ledger, "--quiet"))
		if err != nil {
			return err
		}
		peerRate, peerMemory, goal = rate(count, theirs.wall).of(name), megabytes(theirs.peakBytes).of(name), atLeast(10)
	}
	work := fmt.Sprintf("`dsm verify`, %s records, dialect %s", text.Number(count), dialect)
	t.add(work, rate(count, times[0]), peerRate, goal)
	t.add("Peak memory of "+work, megabytes(peak), peerMemory, under(megabytes(100e6)))
	return nil
}
