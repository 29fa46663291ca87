package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

func init() { register(suite{name: "web", title: "The viewer", run: runWeb}) }

func runWeb(e *env, t *table) error {
	long := min(20_000, e.n/4)
	r, err := e.generatedRepo(func(s *store.Store) error {
		return errors.Join(fillRuns(s, e.n-2*long), fillSession(s, "long", long), fillSession(s, "short", 200))
	})
	if err == nil {
		_, err = e.run(r.dsm("gc", "--quiet"))
	}
	if err != nil {
		return err
	}
	verify, err := medians(readRounds, e.process(r.dsm("verify", "--quiet")))
	if err != nil {
		return err
	}
	var times []time.Duration
	peak, err := e.viewing(r, func(page func(name, holding string) trial) (err error) {
		if _, err = page("", "is intact")(); err == nil { // which waits for the first verification
			times, err = medians(3*readRounds, page("sessions", "session?id="), page("session?id=s-0", "row step"), page("search?q="+rareWord, "step?id="),
				page("session?id=long", "row step"), page("session?id=short", "row step"))
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, work := range []string{"The session list", "A session", "A search"} {
		t.add(work, took(times[i]), took(verify[0]).of("verify"), atMost(0.2))
	}
	t.add("A session of "+text.Number(long)+" steps", took(times[3]), took(times[4]).of("200 steps"), atMost(2))
	t.add("Peak memory of `dsm web`", megabytes(peak), value{}, under(megabytes(300e6)))
	t.note("Whole pages over HTTP, on %s entries after `dsm gc` and the first verification. Each reads all of the evidence, to see that the verdict still holds.", text.Number(e.n))
	return discard(r.dir)
}

// viewing runs the viewer while use times its pages, and returns its peak memory.
func (e *env) viewing(r repository, use func(page func(name, holding string) trial) error) (peakBytes int64, _ error) {
	binary, err := e.binary()
	if err != nil {
		return 0, err
	}
	c := r.dsm("web", "--no-open")
	viewer := exec.CommandContext(e.ctx, binary, c.args...)
	viewer.Dir, viewer.Env = c.dir, append(append(os.Environ(), "DSM_KEY_DIR="+e.keyDir), c.env...)
	out, err := viewer.StdoutPipe()
	if err == nil {
		err = viewer.Start()
	}
	if err != nil {
		return 0, err
	}
	line, err := bufio.NewReader(out).ReadString('\n')
	if err == nil {
		err = use(func(name, holding string) trial {
			return func() (time.Duration, error) {
				return timePage(strings.TrimSpace(strings.TrimPrefix(line, "listening on "))+name, holding)
			}
		})
	}
	// Its resource usage would start from the peak of this process.
	status, unread := os.ReadFile(fmt.Sprintf("/proc/%d/status", viewer.Process.Pid))
	if _, peak, _ := strings.Cut(string(status), "VmHWM:"); unread == nil {
		_, unread = fmt.Sscan(peak, &peakBytes)
	}
	return peakBytes << 10, errors.Join(err, unread, viewer.Process.Signal(syscall.SIGTERM), viewer.Wait())
}

func timePage(address, holding string) (time.Duration, error) {
	started := time.Now()
	answer, err := http.Get(address)
	if err != nil {
		return 0, err
	}
	defer answer.Body.Close()
	page, err := io.ReadAll(answer.Body)
	if err == nil && !strings.Contains(string(page), holding) {
		err = fmt.Errorf("a page lacks %q: %s", holding, answer.Status)
	}
	return time.Since(started), err
}

func fillSession(s *store.Store, session string, steps int) error {
	for ; steps > 0; steps -= 100 {
		events := make([]store.Event, min(steps, 100))
		for i := range events {
			call := shape.Intent{Action: "find_order", Args: fmt.Appendf(nil, `{"order":%d}`, steps-i)}
			events[i] = store.Event{Type: shape.TypeIntent, SessionID: session, Body: objects.Body{Content: call.Content()}}
		}
		ids, err := s.Append("sessions", events...)
		if err != nil {
			return err
		}
		for i, id := range ids {
			events[i].Type, events[i].Links, events[i].Content = shape.TypeResult, []objects.ID{id}, shape.Result{Outcome: shape.OK}.Content()
		}
		if _, err := s.Append("sessions", events...); err != nil {
			return err
		}
	}
	return nil
}
