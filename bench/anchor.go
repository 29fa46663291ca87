package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "anchor", title: "Checkpoints and receipts", run: runAnchor}) }

func runAnchor(e *env, t *table) error {
	const rounds, fresh = 5, 1000
	plain, err := e.large()
	if err != nil {
		return err
	}
	r, err := e.copyRepo(plain)
	if err != nil {
		return err
	}
	first, err := e.run(r.dsm("checkpoint"))
	if err != nil {
		return err
	}
	verifying, err := medians(rounds, e.process(plain.dsm("verify", "--quiet")), e.process(r.dsm("verify", "--quiet")))
	if err != nil {
		return err
	}
	corpus, err := e.corpus(fresh)
	if err != nil {
		return err
	}
	issue := r.dsm("receipt", "issue", fmt.Sprintf("%s@%d", eventShard, e.n/3))
	times, err := medians(rounds, func() (time.Duration, error) {
		_, appendErr := e.run(r.dsm("append", eventShard, "--stdin", "--quiet").reading(corpus))
		u, err := e.run(r.dsm("checkpoint"))
		return u.wall, errors.Join(appendErr, err)
	}, e.process(issue))
	if err != nil {
		return err
	}
	receipt, err := e.output(issue)
	if err != nil {
		return err
	}
	full := took(verifying[0]).of("full verify")
	t.add(fmt.Sprintf("`dsm verify`, %s entries under a journaled head", text.Number(e.n)), took(verifying[1]), took(verifying[0]).of("with no head"), atMost(1.25))
	t.add("The first `dsm checkpoint`", took(first.wall), full, target{})
	t.add(fmt.Sprintf("`dsm checkpoint` after %s new entries", text.Number(fresh)), took(times[0]), full, atMost(0.1))
	t.add("`dsm receipt issue`", took(times[1]), full, atMost(0.1))
	t.add("Size of that receipt", value{float64(len(receipt)), text.Number(len(receipt)) + " B"}, value{}, under(value{8 << 10, "8 KiB"}))
	t.note("Whole processes. The receipt has no body, cosignature or timestamp.")
	return discard(r.dir)
}
