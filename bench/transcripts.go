package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	importSize = 500e6
	// sessionSize is that of each imported transcript but the first, which is a fifth of all.
	sessionSize = 2 << 20
	turnCalls   = 10
	turnRounds  = 21
)

// The lines of a call, with the members and about the sizes of Claude Code's own.
const (
	envelope = `{"parentUuid":"%[3]s","isSidechain":false,"uuid":"%[3]s","timestamp":%[2]q,"userType":"external","entrypoint":"cli",` +
		`"cwd":%[4]q,"sessionId":%[1]q,"version":"2.1.358","gitBranch":"main",`
	replyMembers = `"type":"assistant","message":{"id":"msg_%s","model":"a-model","role":"assistant","type":"message","stop_reason":"tool_use","content":[%s],` +
		`"usage":{"input_tokens":4,"cache_creation_input_tokens":900,"cache_read_input_tokens":52000,"output_tokens":120,` +
		`"output_tokens_details":{"thinking_tokens":0},"server_tool_use":{"web_search_requests":0,"web_fetch_requests":0},"service_tier":"standard",` +
		`"cache_creation":{"ephemeral_1h_input_tokens":0,"ephemeral_5m_input_tokens":900}}}}`
	resultMembers = `"type":"user","message":{"role":"user","content":[{"tool_use_id":"toolu_%s","type":"tool_result","content":"%[2]s"}]},` +
		`"toolUseResult":{"stdout":"%[2]s","stderr":"","interrupted":false}}`
)

// claudeSession writes turns of a made-up session. Each reply runs a command with up to 6 kB of output.
type claudeSession struct {
	id, dir string
	random  *rand.Rand
	now     func() time.Time
	// size and calls count what has been written.
	size, calls int
}

func (s *claudeSession) words(count int) string {
	var text strings.Builder
	for i := range count {
		if text.WriteString(vocabulary[s.random.IntN(len(vocabulary))]); i%10 == 9 {
			text.WriteString(`\n`)
		} else {
			text.WriteByte(' ')
		}
	}
	return text.String()
}

func (s *claudeSession) turn(out io.Writer) {
	unique := func() string { return fmt.Sprintf("%016x%016x", s.random.Uint64(), s.random.Uint64()) }
	line := func(members string, args ...any) {
		n, _ := fmt.Fprintln(out, fmt.Sprintf(envelope, s.id, s.now().Format(time.RFC3339Nano), unique(), s.dir)+fmt.Sprintf(members, args...)) // Flush tells
		s.size += n
	}
	line(`"type":"user","message":{"role":"user","content":"%s"}}`, s.words(30))
	for range turnCalls {
		id := unique()
		line(`"type":"api-request","params":"%s"}`, s.words(120))
		line(replyMembers, id, `{"type":"text","text":"`+s.words(30)+`"}`)
		line(replyMembers, id, `{"type":"tool_use","id":"toolu_`+id+`","name":"Bash","input":{"command":"`+s.words(9)+`"}}`)
		line(resultMembers, id, s.words(s.random.IntN(900)))
		s.calls++
	}
}

// grow appends turns to a transcript until it has some size.
func (s *claudeSession) grow(path string, size int) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(file)
	for s.size < size {
		s.turn(out)
	}
	return errors.Join(out.Flush(), file.Close())
}

func transcriptRows(e *env, t *table) error { return errors.Join(turnEndRow(e, t), importRows(e, t)) }

// longAgo returns a clock that starts last year, and gains two seconds at each reading.
func longAgo() func() time.Time {
	now := time.Now().AddDate(-1, 0, 0).Truncate(time.Millisecond)
	return func() time.Time { now = now.Add(2 * time.Second); return now }
}

// turnEndRow times the hook that records a turn's replies, in a long session and in new ones.
func turnEndRow(e *env, t *table) error {
	r, err := e.emptyRepo()
	if err != nil {
		return err
	}
	dir, random, calls := e.path("sessions"), rand.New(rand.NewPCG(2, 2)), 0
	send := func(s *claudeSession, event string) (time.Duration, error) {
		input := filepath.Join(dir, "payload")
		payload := fmt.Appendf(nil, `{"session_id":%q,"transcript_path":%q,"cwd":%q,"hook_event_name":%q}`, s.id, filepath.Join(dir, s.id+".jsonl"), dir, event)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(input, payload, 0o600)); err != nil {
			return 0, err
		}
		return e.process(r.dsm("hook", "--strict", "--agent", "claude").reading(input))()
	}
	stop := func(s *claudeSession, size int) (time.Duration, error) {
		_, err := send(s, "UserPromptSubmit")
		before := s.calls
		if err := errors.Join(err, s.grow(filepath.Join(dir, s.id+".jsonl"), size)); err != nil {
			return 0, err
		}
		calls += s.calls - before
		// The calls' own hooks would have read this far.
		if _, err := send(s, "PostToolBatch"); err != nil {
			return 0, err
		}
		return send(s, "Stop")
	}
	long := &claudeSession{id: "long", dir: dir, random: random, now: longAgo()}
	if _, err := stop(long, min(transcriptSize, 200*e.n)); err != nil {
		return err
	}
	long.now = time.Now
	times, err := medians(turnRounds,
		func() (time.Duration, error) { return stop(long, long.size+1) },
		func() (time.Duration, error) {
			return stop(&claudeSession{id: fmt.Sprint("new-", calls), dir: dir, random: random, now: long.now}, 1)
		})
	if err := errors.Join(err, e.expectLogged(r, calls, "--type=model_call")); err != nil {
		return err
	}
	work := fmt.Sprintf("`dsm hook`: the end of a turn of %d calls, with %s of transcript already read", turnCalls, megabytes(int64(long.size)).text)
	t.add(work, took(times[0]), took(times[1]).of("a new transcript"), atMost(1.5))
	return discard(r.dir, dir)
}

// importRows compares an import with storing the same files' lines as they are.
func importRows(e *env, t *table) error {
	dir, all, total := e.path("transcripts"), e.path("all.jsonl"), min(importSize, 500*e.n)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	random, now, size, calls := rand.New(rand.NewPCG(3, 3)), longAgo(), 0, 0
	for want := total / 5; size < total; want = sessionSize {
		s := &claudeSession{id: fmt.Sprint("session-", calls), dir: dir, random: random, now: now}
		if err := s.grow(filepath.Join(dir, s.id+".jsonl"), want); err != nil {
			return err
		}
		size, calls = size+s.size, calls+s.calls
	}
	if _, err := e.run(program("sh", "-c", `cat "$0"/*.jsonl > "$1"; sync`, dir, all)); err != nil {
		return err
	}
	var peak int64
	into := func(run func(repository) (usage, error)) trial {
		return func() (time.Duration, error) {
			r, err := e.emptyRepo()
			if err != nil {
				return 0, err
			}
			u, err := run(r)
			return u.wall, errors.Join(err, discard(r.dir))
		}
	}
	times, err := medians(3, into(func(r repository) (usage, error) {
		u, err := e.run(r.dsm("import", dir))
		peak = max(peak, u.peakBytes)
		return u, errors.Join(err, e.expectResults(r, calls), e.expectLogged(r, calls, "--type=model_call"))
	}), into(func(r repository) (usage, error) {
		return e.run(r.dsm("append", eventShard, "--stdin", "--quiet").reading(all))
	}))
	if err != nil {
		return err
	}
	work := fmt.Sprintf("`dsm import` of %s of transcripts", megabytes(int64(size)).text)
	t.add(work, byteRate(int64(size), times[0]), byteRate(int64(size), times[1]).of("`dsm append --stdin` of their lines"), atLeast(0.5))
	t.add(work+": peak memory", megabytes(peak), value{}, under(megabytes(150e6)))
	return discard(dir, all)
}
