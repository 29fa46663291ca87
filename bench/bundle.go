package main

import (
	"errors"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "bundle", title: "Reports and bundles", run: runBundle}) }

// runBundle compares each command with a plain verification of the same entries.
func runBundle(e *env, t *table) error {
	r, err := e.filledRepo(e.n)
	if err != nil {
		return err
	}
	page, file := e.path("report.html"), e.path("bundle.tar")
	for _, c := range []struct {
		name string
		command
	}{
		{"report", r.dsm("report", "--key", r.key, "-o", page)},
		{"bundle", r.dsm("bundle", "-o", file)},
		{"verify BUNDLE", r.dsm("verify", file, "--key", r.key, "--quiet")},
	} {
		var peak int64
		times, err := medians(3, e.peaking(c.command, &peak), e.process(r.dsm("verify", "--key", r.key, "--quiet")))
		if err != nil {
			return err
		}
		work := "`dsm " + c.name + "`, " + text.Number(e.n) + " entries"
		t.add(work, took(times[0]), took(times[1]).of("dsm verify"), target{})
		t.add("Peak memory of "+work, megabytes(peak), value{}, target{})
	}
	t.note("Whole processes. A bundle verifies the source, the copy for its report, and the finished file.")
	return errors.Join(discard(page), discard(file), discard(r.dir))
}
