package main

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "index", title: "Reading with the index", run: runIndex}) }

// rareWord is in one prompt of a generated run.
const rareWord = "quokka"

func runIndex(e *env, t *table) error {
	large, largeErr := e.indexedRepo(e.n)
	small, err := e.indexedRepo(e.n / 10)
	if err := errors.Join(largeErr, err); err != nil {
		return err
	}
	verify, err := medians(readRounds, e.process(large.dsm("verify", "--quiet")))
	if err != nil {
		return err
	}
	for _, q := range []struct {
		agentQuery
		growth target
	}{
		{agentQuery{"`session list -n 20`", []string{"session", "list", "-n", "20"}, 0, atMost(0.1)}, atMost(3)},
		{agentQuery{"`recall`, one rare word", []string{"recall", rareWord}, 0, atMost(0.1)}, atMost(3)},
		{agentQuery{"`recall`, three common words", []string{"recall", "warehouse", "budget", "alert"}, 0, atMost(0.2)}, target{}},
		{agentQuery{"`session list -n 20 --outcome`", []string{"session", "list", "-n", "20", "--outcome", shape.ToolError}, 0, atMost(0.2)}, target{}},
		{agentQuery{"`stats --by day`", []string{"stats", "--by", "day"}, 0, atMost(0.2)}, target{}},
	} {
		var peak int64
		times, err := medians(3*readRounds, e.peaking(large.dsm(q.args...), &peak), e.process(small.dsm(q.args...)))
		if err != nil {
			return err
		}
		t.add(q.work, took(times[0]), took(verify[0]).of("verify"), q.goal)
		t.add(q.work+", as the trail grows", took(times[0]), took(times[1]).of(commas(e.n/10)+" entries"), q.growth)
		t.add("Peak memory of "+q.work, megabytes(peak), value{}, under(megabytes(300e6)))
	}
	if err := os.RemoveAll(filepath.Join(large.dir, "cache", "index")); err != nil {
		return err
	}
	first, err := e.run(large.dsm("recall", rareWord))
	if err != nil {
		return err
	}
	t.add("The `recall` that builds the index", took(first.wall), took(verify[0]).of("verify"), target{})
	t.add("Peak memory of that", megabytes(first.peakBytes), value{}, under(megabytes(300e6)))
	t.note("Whole processes, on %s entries after `dsm gc`. A session is a prompt and 50 steps, each a model call, an intent, a result and a file change.", commas(e.n))
	return discard(large.dir, small.dir)
}

// withoutIndex puts a file where the index would go, so that readers scan.
func withoutIndex(r repository) error {
	return errors.Join(os.MkdirAll(filepath.Join(r.dir, "cache"), 0o700), os.WriteFile(filepath.Join(r.dir, "cache", "index"), nil, 0o600))
}

// indexedRepo returns a repository of about n entries of whole runs, with its index built.
func (e *env) indexedRepo(n int) (repository, error) {
	r, err := e.generatedRepo(func(s *store.Store) error { return fillRuns(s, n) })
	if err == nil {
		_, err = e.run(r.dsm("gc", "--quiet"))
	}
	return r, err
}

func fillRuns(s *store.Store, n int) error {
	const steps, sessionsAtOnce = 50, 5
	next, stop := iter.Pull(events(n + 3*steps*sessionsAtOnce))
	defer stop()
	said := func() string {
		call, _ := next()
		return jsonx.Text(jsonx.Member(call, "args"), "query")
	}
	at := time.Now().Add(-time.Duration(n) * time.Second)
	event := func(session int, kind string, content []byte, links ...objects.ID) store.Event {
		at = at.Add(time.Second)
		return store.Event{Type: kind, SessionID: fmt.Sprint("s-", session), Source: "agent", Time: at, Links: links, Body: objects.Body{Content: content}}
	}
	for first, sessions := 0, max(n/(1+4*steps), 1); first < sessions; first += sessionsAtOnce {
		var asked, done []store.Event
		for session := first; session < first+sessionsAtOnce; session++ {
			prompt := said()
			if session == sessions/2 {
				prompt += " " + rareWord
			}
			asked = append(asked, event(session, shape.TypePrompt, jsonx.Object{}.WithText("prompt", prompt)))
			for step := range int64(steps) {
				usage := shape.Usage{InputTokens: new(20_000 + 900*step), OutputTokens: new(200 + step), CacheReadTokens: new(19_000 + 900*step)}
				asked = append(asked, event(session, shape.TypeModelCall, shape.ModelCall{Model: "model", Text: said(), Usage: usage}.Content()))
				call, _ := next()
				asked = append(asked, event(session, shape.TypeIntent, append([]byte{}, call...)))
			}
		}
		ids, err := s.Append("sessions", asked...)
		if err != nil {
			return err
		}
		for i, id := range ids {
			if session := first + i/(1+2*steps); asked[i].Type == shape.TypeIntent {
				result := shape.Result{Outcome: shape.OK, Value: fmt.Appendf(nil, `{"rows":%d,"cursor":"%s"}`, i, id.Short())}
				if id[0] == 0 {
					result.Outcome = shape.ToolError
				}
				change := shape.FileChange{Path: fmt.Sprintf("src/%d.go", (session+i)%2000), Diff: "@@ -0,0 +1 @@\n+" + said() + "\n"}
				done = append(done, event(session, shape.TypeResult, result.Content(), id), event(session, shape.TypeFileChange, change.Content(), id))
			}
		}
		if _, err := s.Append("sessions", done...); err != nil {
			return err
		}
	}
	return nil
}
