package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// trial does some work once and returns how long the measured part took.
type trial func() (time.Duration, error)

// medians runs every trial once a round and returns the median time of each.
// Trials take turns, and turns at going first, so that a noisy moment or a
// predecessor's leftovers hit all of them.
func medians(rounds int, trials ...trial) ([]time.Duration, error) {
	samples := make([][]time.Duration, len(trials))
	for round := range rounds {
		for turn := range trials {
			i := (round + turn) % len(trials)
			elapsed, err := trials[i]()
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], elapsed)
		}
	}
	result := make([]time.Duration, len(trials))
	for i := range samples {
		result[i] = median(samples[i])
	}
	return result, nil
}

// median returns the middle sample, or the upper of the two middle ones.
func median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// timed measures work in this process, from a collected heap.
func timed(work func() error) (time.Duration, error) {
	runtime.GC()
	start := time.Now()
	err := work()
	return time.Since(start), err
}

// profiled is timed for dsm's side. With -profile it writes NAME.pprof, which
// holds the last round.
func (e *env) profiled(name string, work func() error) (_ time.Duration, err error) {
	if e.profiles == "" {
		return timed(work)
	}
	if err := os.MkdirAll(e.profiles, 0o750); err != nil {
		return 0, err
	}
	file, err := os.Create(filepath.Join(e.profiles, name+".pprof"))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return 0, fmt.Errorf("profiling %s: %w", name, err)
	}
	defer pprof.StopCPUProfile()
	return timed(work)
}

// writeAll shares the records among writers, each of which waits for one write
// before it starts the next.
func writeAll(records [][]byte, writers int, write func([]byte) error) error {
	var group errgroup.Group
	for first := range writers {
		group.Go(func() error {
			for i := first; i < len(records); i += writers {
				if err := write(records[i]); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
