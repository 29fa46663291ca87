// Command bench measures dsm beside its peers and prints Markdown tables. Run
// it from this directory, on an idle Unix machine:
//
//	go run . [-n ENTRIES] [-only SUITE,...] [-profile DIR]
//
// Each suite is one file that calls register from its init function. It gets
// data and programs from an [env], times both sides with [medians], and adds
// rows to a [table]. A missed target is printed; only an error fails the run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type suite struct {
	name     string // as given to -only
	title    string // heading of its table
	optional bool   // runs only when named
	run      func(*env, *table) error
}

var suites = map[string]suite{}

func register(s suite) { suites[s.name] = s }

// minEntries keeps every fraction of -n that a suite takes above zero.
const minEntries = 1000

func main() {
	log.SetFlags(0)
	entries := flag.Int("n", 1_000_000, "entries in the large repository; other sizes follow from it")
	only := flag.String("only", "", "suites to run, comma-separated: "+strings.Join(suiteNames(), ", "))
	parent := flag.String("dir", ".", "directory on the disk to measure; scratch data goes beneath it")
	profiles := flag.String("profile", "", "directory for CPU profiles of dsm's in-process rows")
	flag.Parse()

	chosen, err := choose(*only)
	if err != nil {
		log.Fatal("bench: ", err)
	}
	if *entries < minEntries || flag.NArg() > 0 {
		log.Fatalf("bench: -n must be at least %d, and only flags are taken; see -h", minEntries)
	}
	if err := runSuites(chosen, *entries, *parent, *profiles); err != nil {
		log.Fatal("bench: ", err)
	}
}

// suiteNames lists the store first, then the rest by name.
func suiteNames() []string {
	names := slices.Sorted(maps.Keys(suites))
	if i := slices.Index(names, "store"); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, "store")
	}
	return names
}

func choose(only string) ([]suite, error) {
	var chosen []suite
	if only == "" {
		for _, name := range suiteNames() {
			if !suites[name].optional {
				chosen = append(chosen, suites[name])
			}
		}
		return chosen, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		s, ok := suites[strings.TrimSpace(name)]
		if !ok {
			return nil, fmt.Errorf("no suite %q; there are: %s", name, strings.Join(suiteNames(), ", "))
		}
		chosen = append(chosen, s)
	}
	return chosen, nil
}

// runSuites goes on after a suite fails, so that one fault does not cost a
// whole run.
func runSuites(chosen []suite, entries int, parent, profiles string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	e, err := newEnv(ctx, entries, parent, profiles)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(e.root)) }()

	fmt.Println(describeMachine(e))
	for _, s := range chosen {
		if ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		log.Printf("running %s", s.name)
		start, t := time.Now(), &table{title: s.title}
		if failure := s.run(e, t); failure != nil {
			t.note("This suite stopped early with an error.")
			err = errors.Join(err, fmt.Errorf("suite %s: %w", s.name, failure))
		}
		fmt.Print("\n", t)
		log.Printf("%s took %s", s.name, time.Since(start).Round(time.Second))
	}
	return err
}
