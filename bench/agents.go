package main

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "agents", title: "Sessions, memory and recall", run: runAgents}) }

// agentCommit is how many entries of a generated trail share a commit.
const agentCommit = 500

// agentQuery is a command that is measured against verify on the same shard.
type agentQuery struct {
	work     string
	args     []string
	exitCode int
	goal     target
}

func runAgents(e *env, t *table) error {
	var session string
	r, err := e.generatedRepo(func(s *store.Store) (err error) {
		session, err = fillSessions(s, e.n)
		return err
	})
	if err != nil {
		return err
	}
	err = measureQueries(e, t, r, []agentQuery{
		{"`orphans`", []string{"orphans"}, 1, atMost(1.5)},
		{"`recall`, three words that most intents hold", []string{"recall", "warehouse", "budget", "alert"}, 0, atMost(3)},
		{"`recall`, one rare word", []string{"recall", "0badc0de"}, 0, atMost(3)},
		{"`log --session`, the latest", []string{"log", "sessions", "--json", "--session", session}, 0, atMost(0.1)},
		{"`log --since 1h`", []string{"log", "sessions", "--json", "--since", "1h"}, 0, atMost(0.1)},
		{"`log --since 1h --action`", []string{"log", "sessions", "--json", "--since", "1h", "--action", "tool.cancel"}, 0, atMost(0.1)},
		{"`session list`", []string{"session", "list"}, 0, target{}},
		{"`context`", []string{"context", "warehouse", "budget", "alert"}, 0, target{}},
		{"`replay`", []string{"replay", "sessions"}, 0, target{}},
	})
	if err != nil {
		return err
	}
	if r, err = e.generatedRepo(func(s *store.Store) error { return fillMemory(s, e.n) }); err != nil {
		return err
	}
	t.note("Whole processes, beside `dsm verify` on the same %s entries, with no index. The sessions have 100 actions each and an entry a second. "+
		"Each memory record depends on two of the commit before, and each decision also on one from anywhere earlier.", text.Number(e.n))
	return measureQueries(e, t, r, []agentQuery{
		{"`memory explain`", []string{"memory", "explain", "agent_memory", "--json"}, 0, atMost(1.5)},
		{"`memory explain --depth 6`", []string{"memory", "explain", "agent_memory", "--json", "--depth", "6"}, 0, atMost(1.5)},
		{"`recall` in memory, three words that most records hold", []string{"recall", "warehouse", "budget", "alert"}, 0, atMost(3)},
	})
}

// measureQueries adds two rows for each query, and then discards the repository.
func measureQueries(e *env, t *table, r repository, queries []agentQuery) error {
	if err := withoutIndex(r); err != nil {
		return err
	}
	trials := []trial{e.process(r.dsm("verify", "--quiet"))}
	peaks := make([]int64, len(queries))
	for i, q := range queries {
		c := r.dsm(q.args...)
		c.exitCode = q.exitCode
		trials = append(trials, e.peaking(c, &peaks[i]))
	}
	times, err := medians(3, trials...)
	if err != nil {
		return err
	}
	for i, q := range queries {
		t.add(q.work, took(times[i+1]), took(times[0]).of("verify"), q.goal)
		t.add("Peak memory of "+q.work, megabytes(peaks[i]), value{}, under(megabytes(150e6)))
	}
	return discard(r.dir)
}

// fillSessions records about n entries, and returns the latest session. The first
// intent of every commit is left an orphan.
func fillSessions(s *store.Store, n int) (session string, _ error) {
	next, stop := iter.Pull(events(n))
	defer stop()
	at := time.Now().Add(-time.Duration(n) * time.Second)
	for done := 0; done < n/2; done += agentCommit {
		batch := make([]store.Event, agentCommit)
		for i := range batch {
			call, _ := next()
			session, at = fmt.Sprint("s-", (done+i)/100), at.Add(time.Second)
			batch[i] = store.Event{Type: shape.TypeIntent, SessionID: session, Source: "agent", Time: at, Body: objects.Body{Content: append([]byte{}, call...)}}
		}
		intents, err := s.Append("sessions", batch...)
		if err != nil {
			return "", err
		}
		for i := range batch {
			at = at.Add(time.Second)
			result := shape.Result{Outcome: shape.OK, Value: fmt.Appendf(nil, `{"rows":%d,"cursor":"%s"}`, i, intents[i].Short())}
			batch[i].Type, batch[i].Time, batch[i].Links, batch[i].Content = shape.TypeResult, at, intents[i:i+1], result.Content()
		}
		if _, err := s.Append("sessions", batch[1:]...); err != nil {
			return "", err
		}
	}
	return session, nil
}

// fillMemory records about n memory records, of which the last is a decision.
func fillMemory(s *store.Store, n int) error {
	next, stop := iter.Pull(events(n + agentCommit))
	defer stop()
	kinds := [...]string{shape.TypeFact, shape.TypeHypothesis, shape.TypeInference, shape.TypeDecision}
	random := rand.New(rand.NewPCG(2, 2))
	var earlier []objects.ID
	for len(earlier) < n {
		batch := make([]store.Event, agentCommit)
		for i := range batch {
			call, _ := next()
			event, content := &batch[i], shape.Memory{Confidence: new(0.5)}
			content.Statement = jsonx.Text(jsonx.Member(call, "args"), "query")
			if event.Type = kinds[i%len(kinds)]; len(earlier) > 0 {
				last := earlier[len(earlier)-agentCommit:]
				event.Links = []objects.ID{last[i], last[(i+1+random.IntN(agentCommit-1))%agentCommit]}
				if event.Type == shape.TypeDecision {
					event.Links = append(event.Links, earlier[random.IntN(len(earlier))])
				}
			}
			for _, link := range event.Links {
				content.DependsOn = append(content.DependsOn, link.String())
			}
			var err error
			if event.Body, err = store.Marshal(content, nil); err != nil {
				return err
			}
		}
		ids, err := s.Append("agent_memory", batch...)
		if err != nil {
			return err
		}
		earlier = append(earlier, ids...)
	}
	return nil
}
