package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

const (
	processRounds = 101
	memoryLimit   = 100e6
)

// appendOne returns a trial of `dsm append` as a whole process.
func (e *env) appendOne(r repository, shard string) trial {
	return e.process(r.dsm("append", shard, string(eventList(1, nil)[0])))
}

func (s *storeRun) appendProcess() error {
	large, err := s.large()
	if err != nil {
		return err
	}
	large, copyErr := s.copyRepo(large)
	empty, emptyErr := s.emptyRepo()
	git, err := s.gitCommit()
	if err := errors.Join(copyErr, emptyErr, err); err != nil {
		return err
	}
	times, err := medians(processRounds, s.appendOne(large, eventShard), git, s.appendOne(empty, eventShard))
	if err != nil {
		return err
	}
	work := "`dsm append`, whole process, at " + text.Number(s.n) + " entries"
	s.add(work, took(times[0]), took(times[1]).of("git commit"), atMost(1))
	s.add(work, took(times[0]), took(times[2]).of("new repository"), atMost(1.3))
	s.note("git is `git commit --allow-empty` in a new repository with default settings, which neither sign nor sync.")
	return discard(large.dir)
}

// showAcross returns a trial of `dsm show ID` that takes its IDs in turn from
// all along the shard, since a lookup's cost may depend on the entry's age.
func (e *env) showAcross(r repository, entries int) (trial, error) {
	const samples = 20
	var ids []string
	for i := range samples {
		id, err := e.output(r.dsm("rev-parse", fmt.Sprintf("%s@%d", eventShard, i*entries/samples)))
		if err != nil {
			return nil, err
		}
		ids = append(ids, strings.TrimSpace(id))
	}
	turn := 0
	return func() (time.Duration, error) {
		turn++
		return e.process(r.dsm("show", ids[turn%samples]))()
	}, nil
}

func (s *storeRun) readProcesses() error {
	large, err := s.large()
	if err != nil {
		return err
	}
	return s.readRows(s.table, large, s.n, text.Number(s.n)+" entries", atMost(2))
}

func (e *env) readRows(t *table, r repository, entries int, size string, goal target) error {
	show, showErr := e.showAcross(r, entries)
	git, err := e.gitCommit()
	if err := errors.Join(showErr, err); err != nil {
		return err
	}
	times, err := medians(processRounds, git, show, e.process(r.dsm("log", "-n", "20")))
	if err == nil {
		at := " at " + size
		t.add("`dsm show ID`"+at, took(times[1]), took(times[0]).of("git commit"), goal)
		t.add("`dsm log -n 20`"+at, took(times[2]), took(times[0]).of("git commit"), goal)
	}
	return err
}

func (s *storeRun) disk() error {
	large, largeErr := s.large()
	corpus, err := s.corpus(s.n)
	if err := errors.Join(largeErr, err); err != nil {
		return err
	}
	stored, storedErr := diskBytes(large.dir)
	input, err := diskBytes(corpus)
	if err := errors.Join(storedErr, err); err != nil {
		return err
	}
	s.add("Disk, indexes included", megabytes(stored), megabytes(input).of("input"), atMost(0.9))
	return nil
}

func (s *storeRun) memory() error {
	large, err := s.large()
	if err != nil {
		return err
	}
	return s.memoryRows(s.table, large, s.n)
}

// memoryRows gives the peak of appending, verifying and listing a whole repository.
func (e *env) memoryRows(t *table, r repository, entries int) error {
	verify, verifyErr := e.run(r.dsm("verify", "--key", r.key))
	list, err := e.run(r.dsm("log", "--json"))
	if err := errors.Join(verifyErr, err); err != nil {
		return err
	}
	names := []string{"append --stdin", "verify", "log --json"}
	var rates []string
	for i, u := range []usage{r.fill, verify, list} {
		t.add("Peak memory of `dsm "+names[i]+"`, "+text.Number(entries)+" entries", megabytes(u.peakBytes), value{}, under(megabytes(memoryLimit)))
		rates = append(rates, rate(entries, u.wall).of("`"+names[i]+"`").text)
	}
	t.note("The memory rows' processes, run once each, took entries at %s.", strings.Join(rates, ", "))
	return nil
}
