package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "fleet", title: "A fleet", run: runFleet}) }

// runFleet has a mirror for each thousand of -n, beside one repository with as many entries.
func runFleet(e *env, t *table) error {
	const perRepository, memoryBound = 1000, 200_000_000
	count := e.n / perRepository
	dir, fleetErr := e.pushedFleet(count, perRepository)
	one, err := e.large()
	if err := errors.Join(fleetErr, err); err != nil {
		return err
	}
	var verifyPeak, logPeak, allPeak int64
	onFleet := func(peak *int64, args ...string) trial {
		return e.peaking(command{args: append(args, "--repos", dir)}, peak)
	}
	times, err := medians(readRounds,
		onFleet(&verifyPeak, "verify"), e.process(one.dsm("verify")), onFleet(&logPeak, "log", "-n", "20"),
		onFleet(&allPeak, "log", "--json"), e.process(one.dsm("log", "--json")))
	if err != nil {
		return err
	}
	across := fmt.Sprintf(", %s mirrors of %s entries", text.Number(count), text.Number(perRepository))
	t.add("`dsm verify --repos`"+across, took(times[0]), took(times[1]).of("one repository"), atMost(2))
	t.add("Peak memory of that", megabytes(verifyPeak), value{}, under(megabytes(memoryBound)))
	t.add("`dsm log --repos -n 20`"+across, took(times[2]), took(times[0]).of("`verify --repos`"), atMost(0.5))
	t.add("Peak memory of that", megabytes(logPeak), value{}, under(megabytes(memoryBound)))
	t.add("`dsm log --repos --json`"+across, took(times[3]), took(times[4]).of("one repository"), target{})
	t.add("Peak memory of that", megabytes(allPeak), value{}, under(megabytes(memoryBound)))
	return discard(dir)
}

// pushedFleet returns a folder to which so many repositories, each with a key of its own, have been pushed.
func (e *env) pushedFleet(count, entries int) (string, error) {
	dir, homes := e.path("fleet"), e.path("homes")
	var batch []store.Event
	made := 0
	for event := range events(count * entries) {
		if batch = append(batch, store.Event{Body: objects.Body{Content: append([]byte(nil), event...)}}); len(batch) < entries {
			continue
		}
		name := fmt.Sprintf("machine-%04d", made)
		home, err := store.Init(filepath.Join(homes, name), store.InitOptions{Options: store.Options{KeyDir: filepath.Join(homes, "keys")}})
		if err != nil {
			return "", err
		}
		if _, err = home.Append(eventShard, batch...); err == nil {
			_, err = remote.Push(e.ctx, home, filepath.Join(dir, name), remote.Options{})
		}
		if err = errors.Join(err, home.Close()); err != nil {
			return "", err
		}
		batch, made = nil, made+1
	}
	return dir, discard(homes)
}
