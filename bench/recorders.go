package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "recorders", title: "Recorders", run: runRecorders}) }

func runRecorders(e *env, t *table) error {
	return errors.Join(proxyRow(e, t), hookRows(e, t), transcriptRows(e, t))
}

// exchanger starts a server, and returns a trial of one tool call to it.
func exchanger(cmd *exec.Cmd) (_ trial, stop func() error, _ error) {
	in, inErr := cmd.StdinPipe()
	out, err := cmd.StdoutPipe()
	if err = errors.Join(inErr, err); err == nil {
		err = cmd.Start()
	}
	replies, event, id := bufio.NewReader(out), eventList(1, nil)[0], 0
	return func() (time.Duration, error) {
		id++
		start := time.Now()
		_, err := fmt.Fprintf(in, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"act","arguments":%s}}`+"\n", id, event)
		if err == nil {
			_, err = replies.ReadSlice('\n')
		}
		return time.Since(start), err
	}, func() error { return errors.Join(in.Close(), cmd.Wait()) }, err
}

// instantServer answers each call at once, with its arguments as the result.
var instantServer = []string{"sed", "-u", `s/"method":"tools.call","params":/"result":/`}

func proxyRow(e *env, t *table) error {
	r, repoErr := e.emptyRepo()
	dsm, err := e.binary()
	if err := errors.Join(repoErr, err); err != nil {
		return err
	}
	proxy := exec.CommandContext(e.ctx, dsm, append([]string{"mcp", "proxy", "--strict", "--data-dir", r.dir, "--"}, instantServer...)...)
	proxy.Env, proxy.Stderr = append(os.Environ(), "DSM_KEY_DIR="+e.keyDir), os.Stderr
	proxied, stopProxy, proxyErr := exchanger(proxy)
	direct, stopServer, serverErr := exchanger(exec.CommandContext(e.ctx, instantServer[0], instantServer[1:]...))
	file, err := os.Create(e.path("bare"))
	if err := errors.Join(proxyErr, serverErr, err); err != nil {
		return err
	}
	event := eventList(1, nil)[0]
	bare := func() (time.Duration, error) {
		start := time.Now()
		_, err := file.Write(event)
		err = errors.Join(err, file.Sync())
		return time.Since(start), err
	}
	calls := max(e.n/500, 500)
	times, err := medians(calls, proxied, direct, bare)
	if err := errors.Join(err, stopProxy(), stopServer(), file.Close(), e.expectResults(r, calls)); err != nil {
		return err
	}
	t.add("Added to a tool call by `dsm mcp proxy`", took(times[0]-times[1]), took(times[2]).of("bare write and fsync"), atMost(5))
	t.note("The proxy's row is the median of %s calls to a server that answers at once, less the median without the proxy.", text.Number(calls))
	return discard(r.dir, file.Name())
}

// expectResults makes sure that what was timed was also recorded, and paired.
func (e *env) expectResults(r repository, count int) error {
	_, orphans := e.run(r.dsm("orphans"))
	return errors.Join(e.expectLogged(r, count, "--outcome=ok"), orphans)
}

func (e *env) expectLogged(r repository, count int, filter string) error {
	lines, err := e.output(r.dsm("log", filter, "--oneline"))
	if got := strings.Count(lines, "\n"); err == nil && got != count {
		return fmt.Errorf("log %s lists %d entries, want %d", filter, got, count)
	}
	return err
}
