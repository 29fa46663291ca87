package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "collector", title: "The collector", run: runCollector}) }

const (
	collectorClients     = 64
	collectorConnections = 1000
	// linesPerRequest is the size of the batches with which the collector is filled.
	linesPerRequest = 1000
)

func runCollector(e *env, t *table) error {
	return errors.Join(oneEntryARequest(e, t), collectorMemory(e, t), hookBesideRelease(e, t))
}

// listening is a server's process, with a token for each of its agents.
type listening struct {
	*exec.Cmd
	url    string
	tokens []string
	client http.Client
}

func (e *env) listen(path string, args ...string) (*listening, error) {
	l := &listening{Cmd: exec.CommandContext(e.ctx, path, args...), tokens: []string{"none"}}
	l.Env, l.client.Transport = append(os.Environ(), "DSM_KEY_DIR="+e.keyDir), &http.Transport{MaxIdleConnsPerHost: collectorConnections}
	out, err := l.StdoutPipe()
	if err == nil {
		err = l.Start()
	}
	if err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if l.url = strings.TrimSpace(strings.TrimPrefix(line, "listening on ")); err != nil {
		return nil, fmt.Errorf("%s did not start: %w", path, l.Wait())
	}
	return l, nil
}

func (e *env) collectorOf(r repository, agents int) (*listening, error) {
	binary, err := e.binary()
	tokens := make([]string, agents)
	for i := 0; i < agents && err == nil; i++ {
		tokens[i], err = e.output(r.dsm("token", "add", fmt.Sprint("agent-", i), "--shard", eventShard))
		tokens[i] = strings.TrimSpace(tokens[i])
	}
	if err != nil {
		return nil, err
	}
	l, err := e.listen(binary, "serve", "--listen", "127.0.0.1:0", "--data-dir", r.dir)
	if err == nil {
		l.tokens = tokens
	}
	return l, err
}

func (l *listening) stop() {
	l.client.CloseIdleConnections()
	_ = l.Process.Signal(syscall.SIGTERM)
	_ = l.Wait() // what it has stored is checked afterwards
}

// fill shares requests of so many entries among clients, each of which waits for its reply,
// and waits again if it is told to. Every entry has an idempotency key.
func (l *listening) fill(e *env, clients, requests, lines int) error {
	contents := eventList(1000, nil)
	var group errgroup.Group
	for client := range clients {
		group.Go(func() error {
			for n := client; n < requests; n += clients {
				var body []byte
				for i := n * lines; i < (n+1)*lines; i++ {
					body = fmt.Appendf(body, `{"shard":%q,"idempotency_key":"%032x","content":%s}`+"\n", eventShard, i, contents[i%len(contents)])
				}
				if err := l.post(e, l.tokens[client%len(l.tokens)], body, lines); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *listening) post(e *env, token string, body []byte, lines int) error {
	for ; ; time.Sleep(time.Second) {
		request, err := http.NewRequestWithContext(e.ctx, http.MethodPost, l.url+"/v1/batch", bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := l.client.Do(request)
		if err != nil {
			return err
		}
		replies, err := io.ReadAll(response.Body)
		if err = errors.Join(err, response.Body.Close()); response.StatusCode == http.StatusTooManyRequests {
			continue
		} else if bytes.Count(replies, []byte(`{"id":`)) != lines {
			return errors.Join(err, fmt.Errorf("%s: %.200s", response.Status, replies))
		}
		return err
	}
}

func (e *env) expectEntries(r repository, count int) error {
	verdict, err := e.output(r.dsm("verify", "--shard", eventShard, "--json"))
	if err == nil && !strings.Contains(verdict, fmt.Sprintf(`"total_entries":%d,`, count)) {
		err = fmt.Errorf("the trail does not hold %d entries: %s", count, verdict)
	}
	return errors.Join(err, discard(r.dir))
}

func oneEntryARequest(e *env, t *table) error {
	count := max(e.n/10/collectorClients, 1) * collectorClients
	bare, err := e.build(".", "./bare")
	if err != nil {
		return err
	}
	timeOf := func(l *listening, err error) (time.Duration, error) {
		if err != nil {
			return 0, err
		}
		defer l.stop()
		return timed(func() error { return l.fill(e, collectorClients, count, 1) })
	}
	withAgents := func(agents int) trial {
		return func() (time.Duration, error) {
			r, err := e.emptyRepo()
			if err != nil {
				return 0, err
			}
			elapsed, err := timeOf(e.collectorOf(r, agents))
			return elapsed, errors.Join(err, e.expectEntries(r, count))
		}
	}
	times, err := medians(writeRounds, withAgents(1), withAgents(collectorClients),
		func() (time.Duration, error) { return timeOf(e.listen(bare)) }, e.tesseraWriters(eventList(count, nil), collectorClients))
	if err != nil {
		return err
	}
	const work = "64 clients, one entry a request"
	t.add(work, rate(count, times[0]), rate(count, times[2]).of("an HTTP handler that stores nothing"), atLeast(0.5))
	t.add(work, rate(count, times[0]), rate(count, times[3]).of("Tessera with 64 writers and no HTTP"), target{})
	t.add("The same, each as an agent of its own", rate(count, times[1]), rate(count, times[2]).of("that handler"), target{})
	t.note("Each server is a process of its own, and shares the machine with its clients. Every entry has an idempotency key.")
	return nil
}

// collectorMemory writes ten times -n entries, and then starts again with the window as full as that leaves it.
func collectorMemory(e *env, t *table) error {
	requests := max(10*e.n/linesPerRequest/collectorConnections, 1) * collectorConnections
	lines := 10 * e.n / requests
	r, err := e.emptyRepo()
	if err != nil {
		return err
	}
	l, err := e.collectorOf(r, 4)
	if err != nil {
		return err
	}
	elapsed, err := timed(func() error { return l.fill(e, collectorConnections, requests, lines) })
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", l.Process.Pid))
	if l.stop(); err != nil {
		return err
	}
	work := fmt.Sprintf("%s connections and %s entries, in requests of %s", text.Number(collectorConnections), text.Number(requests*lines), text.Number(lines))
	var kilobytes int64
	if _, peak, _ := strings.Cut(string(status), "VmHWM:"); peak == "" {
		t.note("Peak memory is measured only on Linux.")
	} else if _, err := fmt.Sscan(peak, &kilobytes); err == nil {
		t.add("Peak memory: "+work, megabytes(kilobytes<<10), value{}, under(megabytes(300e6)))
	}
	t.add("Entries stored in that run", rate(requests*lines, elapsed), value{}, target{})
	restart, err := timed(func() error {
		again, err := e.collectorOf(r, 0)
		if err == nil {
			again.tokens, l = l.tokens, again
			err = l.post(e, l.tokens[0], fmt.Appendf(nil, `{"shard":%q,"idempotency_key":"new","content":1}`, eventShard), 1)
		}
		return err
	})
	l.stop()
	t.add("From the next start to its first reply", took(restart), value{}, target{})
	return errors.Join(err, e.expectEntries(r, requests*lines+1))
}

func hookBesideRelease(e *env, t *table) error {
	release, err := e.buildRelease(t)
	if release == "" {
		return err
	}
	input, calls := e.path("payload"), 0
	var trials []trial
	for _, binary := range []string{"", release} {
		r, err := e.emptyRepo()
		if err != nil {
			return err
		}
		hook := r.dsm("hook", "--strict", "--agent", "claude").reading(input)
		hook.program = binary
		trials = append(trials, func() (time.Duration, error) {
			calls++
			payload := fmt.Appendf(nil, `{"session_id":"s","cwd":%q,"hook_event_name":"PreToolUse","tool_name":"act","tool_use_id":"call-%d","tool_input":%s}`,
				r.dir, calls, eventList(1, nil)[0])
			if err := os.WriteFile(input, payload, 0o600); err != nil {
				return 0, err
			}
			return e.process(hook)()
		})
	}
	times, err := medians(processRounds, trials...)
	if err == nil {
		t.add("`dsm hook` as a process, for a tool that changes no file", took(times[0]), took(times[1]).of("the release"), atMost(1.15))
	}
	return err
}
