package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "files", title: "File changes and blame", run: runFiles}) }

const (
	treeFiles = 20_000
	// The blamed file is written by so many sessions, each with so many edits of ten lines.
	blameSessions, blameEdits = 20, 10
	blamedFile                = "blamed.go"
	// Of the other files that changed, so many are gone. Blame asks whether one was renamed to it.
	goneFiles = 2
)

func runFiles(e *env, t *table) error { return errors.Join(shellHookRows(e, t), blameRows(e, t)) }

// shellHookRows times the hooks around a command beside those around a tool that changes no file.
func shellHookRows(e *env, t *table) error {
	r, err := e.emptyRepo()
	if err != nil {
		return err
	}
	tree, input, count := e.path("tree"), e.path("payload"), min(treeFiles, e.n)
	git := func(args ...string) command {
		return program("git", append([]string{"-C", tree, "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"}, args...)...)
	}
	name := func(i int) string { return filepath.Join(tree, fmt.Sprint("d", i/20), fmt.Sprint(i, ".txt")) }
	for i, past := 0, time.Now().Add(-time.Hour); i < count && err == nil; i++ {
		err = errors.Join(os.MkdirAll(filepath.Dir(name(i)), 0o700), os.WriteFile(name(i), fmt.Appendln(nil, "file", i), 0o600), os.Chtimes(name(i), past, past))
	}
	for _, args := range [][]string{{"init", "-q"}, {"add", "-A"}, {"commit", "-qm", "all"}} {
		if err == nil {
			_, err = e.run(git(args...))
		}
	}
	if err != nil {
		return err
	}
	samples, calls, edits := map[string][]time.Duration{}, 0, 0
	call := func(label, tool string, changes bool) trial {
		return func() (_ time.Duration, err error) {
			calls++
			for _, event := range []string{"PreToolUse", "PostToolUse"} {
				payload := fmt.Appendf(nil, `{"session_id":"s","cwd":%q,"hook_event_name":%q,"tool_name":%q,"tool_use_id":"call-%d",`+
					`"tool_input":{"command":"make"},"tool_response":{}}`, tree, event, tool, calls)
				err = errors.Join(err, os.WriteFile(input, payload, 0o600))
				elapsed, failure := e.process(r.dsm("hook", "--strict").reading(input))()
				samples[label+event], err = append(samples[label+event], elapsed), errors.Join(err, failure)
				if changes && event == "PreToolUse" {
					err, edits = errors.Join(err, appendTo(name(edits%count), []byte("more\n"))), edits+1
				}
			}
			return 0, err
		}
	}
	times, err := medians(21, e.process(git("status")), call("other", "Read", false), call("same", "Bash", false), call("changed", "Bash", true))
	if err != nil {
		return err
	}
	if changed, err := e.output(r.dsm("diff", "--session", "s", "--name-only")); err != nil || strings.Count(changed, "\n") != edits {
		return errors.Join(err, fmt.Errorf("%d files changed, and the patch has: %s", edits, changed))
	}
	for _, row := range []struct{ work, label, event string }{
		{"before a command", "changed", "PreToolUse"},
		{"after a command that changed nothing", "same", "PostToolUse"},
		{"after a command that changed a file", "changed", "PostToolUse"},
	} {
		added := median(samples[row.label+row.event]) - median(samples["other"+row.event])
		t.add("What the hook adds "+row.work, took(added), took(times[0]).of("`git status`"), atMost(1.5))
	}
	t.note("The work tree has %s files, 20 to a folder, of which up to %d are modified. The time of the same hook for a `Read` is taken off.", text.Number(count), edits)
	return discard(r.dir, tree, input)
}

func blameRows(e *env, t *table) error {
	dir := e.path("project")
	blame := func(r repository) command {
		c := r.dsm("blame", blamedFile, "--json")
		c.dir = dir
		return c
	}
	if _, err := e.run(program("git", "init", "-q", dir)); err != nil {
		return err
	}
	large, largeErr := e.blamedRepo(e.n, dir)
	small, err := e.blamedRepo(e.n/10, dir)
	if err := errors.Join(largeErr, err); err != nil {
		return err
	}
	if lines, err := e.output(blame(large)); err != nil || strings.Count(lines, `"prompt":"Go on."`) != blameSessions*blameEdits*10 {
		return errors.Join(err, errors.New("blame has not found the prompt of every line"))
	}
	times, err := medians(readRounds, e.process(blame(large)), e.process(large.dsm("verify", "--quiet")), e.process(blame(small)))
	if err != nil {
		return err
	}
	t.add("`blame` of 2,000 lines", took(times[0]), took(times[1]).of("verify"), atMost(0.1))
	t.add("`blame` of 2,000 lines, as the trail grows", took(times[0]), took(times[2]).of(text.Number(e.n/10)+" entries"), atMost(3))
	t.note("The file has %d changes from %d sessions, spread over %s entries, after `dsm gc`. Of 2,000 other files that changed, %d are gone.", blameSessions*blameEdits, blameSessions, text.Number(e.n), goneFiles)
	return discard(large.dir, small.dir, dir)
}

// blamedRepo returns a repository of about n entries, among which are the changes of a file that it leaves in dir.
func (e *env) blamedRepo(n int, dir string) (repository, error) {
	var lines []string
	r, err := e.generatedRepo(func(s *store.Store) (err error) {
		for session := 0; session < blameSessions && err == nil; session++ {
			event := func(kind string, content []byte, links ...objects.ID) store.Event {
				return store.Event{Type: kind, SessionID: fmt.Sprint("author-", session), Links: links, Body: objects.Body{Content: content}}
			}
			err = fillRuns(s, n/blameSessions)
			_, failure := s.Append("sessions", event(shape.TypePrompt, jsonx.Object{}.WithText("prompt", "Go on.")))
			for edit := 0; edit < blameEdits && errors.Join(err, failure) == nil; edit++ {
				before, at := lines, len(lines)/10*7%(len(lines)/10+1)*10
				lines = append([]string{}, before[:at]...)
				for i := range 9 {
					lines = append(lines, fmt.Sprintf("\tstep(%d, %d, %d)\n", session, edit, i))
				}
				lines = append(append(lines, "}\n"), before[at:]...)
				change := shape.FileChange{Path: blamedFile, Before: shape.FileVersion{Exists: true}, After: shape.FileVersion{Exists: true}}
				change.Diff = patch.Unified(blamedFile, blamedFile, patch.Hunks(before, lines, patch.Edits(before, lines)))
				intent := event(shape.TypeIntent, shape.Intent{Action: "Edit"}.Content())
				intent.Metadata = []byte(`{"hook":{"model":"model"}}`)
				var ids []objects.ID
				if ids, failure = s.Append("sessions", intent); failure == nil {
					_, failure = s.Append("sessions", event(shape.TypeResult, shape.Result{Outcome: shape.OK}.Content(), ids...), event(shape.TypeFileChange, change.Content(), ids...))
				}
			}
			err = errors.Join(err, failure)
		}
		return err
	})
	if err == nil {
		_, err = e.run(r.dsm("gc", "--quiet"))
	}
	err = errors.Join(err, os.MkdirAll(filepath.Join(dir, "src"), 0o700))
	for i := goneFiles; i < 2000; i++ {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, "src", fmt.Sprint(i, ".go")), nil, 0o600))
	}
	return r, errors.Join(err, os.WriteFile(filepath.Join(dir, blamedFile), []byte(strings.Join(lines, "")), 0o600))
}
