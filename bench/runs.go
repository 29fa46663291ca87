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

// rareWord is in one prompt of a generated run.
const rareWord = "quokka"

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
