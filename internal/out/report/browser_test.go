package report_test

import (
	"bufio"
	"encoding/json"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// browser is a headless Chromium with one tab, driven over a pipe by the
// DevTools protocol.
type browser struct {
	t       *testing.T
	in      *os.File
	out     *bufio.Reader
	session string
	calls   int
	// events are those since the page was opened.
	events []message
}

type message struct {
	ID                    int
	Method                string
	Params, Result, Error json.RawMessage
}

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars", "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	program, profile := testenv.Tool(t, "chromium"), must(os.MkdirTemp("", "chromium"))
	commands, in, err := os.Pipe()
	storetest.Check(t, err)
	out, replies, err := os.Pipe()
	storetest.Check(t, err)
	process := exec.Command(program, append(args, "--user-data-dir="+profile, "about:blank")...)
	process.ExtraFiles = []*os.File{commands, replies}
	storetest.Check(t, process.Start())
	_, _ = commands.Close(), replies.Close()
	t.Cleanup(func() {
		_, _ = in.Close(), out.Close() // which ends it
		stuck := time.AfterFunc(time.Minute, func() { _ = process.Process.Kill() })
		_ = process.Wait()
		stuck.Stop()
		_ = os.RemoveAll(profile) // its children may still be writing there, which t.TempDir would fail on
	})
	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil, nil)
	}
	b.resize(1040, 800, 1)
	return b
}

// run runs a subtest in the same tab.
func (b *browser) run(name string, test func(*testing.T, *browser)) {
	parent := b.t
	defer func() { b.t = parent }()
	parent.Run(name, func(t *testing.T) {
		b.t = t
		test(t, b)
	})
}

func (b *browser) next() (m message) {
	b.t.Helper()
	text, err := b.out.ReadBytes(0)
	storetest.Check(b.t, err)
	if storetest.Check(b.t, json.Unmarshal(text[:len(text)-1], &m)); m.Method != "" {
		b.events = append(b.events, m)
	}
	return m
}

func (b *browser) call(method string, params object, result any) {
	b.t.Helper()
	b.calls++
	request := object{"id": b.calls, "method": method}
	if params != nil {
		request["params"] = params
	}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	must(b.in.Write(append(must(json.Marshal(request)), 0)))
	m := b.next()
	for m.ID != b.calls {
		m = b.next()
	}
	if m.Error != nil {
		b.t.Fatalf("%s: %s", method, m.Error)
	} else if result != nil {
		storetest.Check(b.t, json.Unmarshal(m.Result, result))
	}
}

func (b *browser) saw(method string) (params []string) {
	for _, event := range b.events {
		if event.Method == method {
			params = append(params, string(event.Params))
		}
	}
	return params
}

// open loads a page from a file, as an auditor would.
func (b *browser) open(page string) {
	b.t.Helper()
	file := filepath.Join(b.t.TempDir(), "report.html")
	storetest.Check(b.t, os.WriteFile(file, []byte(page), 0o600))
	b.eval("0", nil) // so that no event of the last page is still to come
	b.events = nil
	b.call("Page.navigate", object{"url": (&url.URL{Scheme: "file", Path: file}).String()}, nil)
	for b.saw("Page.loadEventFired") == nil {
		b.next()
	}
}

// mustBeQuiet requires that the page asked for nothing but itself and met no error.
func (b *browser) mustBeQuiet() {
	b.t.Helper()
	for _, method := range []string{"Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening"} {
		if seen := b.saw(method); seen != nil {
			b.t.Errorf("%s: %s", method, seen)
		}
	}
	for _, params := range b.saw("Network.requestWillBeSent")[1:] {
		var sent struct{ Request struct{ URL string } }
		// The browser's own icon for a date field is a data: URL.
		if storetest.Check(b.t, json.Unmarshal([]byte(params), &sent)); must(url.Parse(sent.Request.URL)).Scheme != "data" {
			b.t.Errorf("the page asked for %s", sent.Request.URL)
		}
	}
}

func (b *browser) eval(expression string, value any) {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	} else if value != nil {
		storetest.Check(b.t, json.Unmarshal(reply.Result.Value, value))
	}
}

// want requires an expression to have a value.
func (b *browser) want(expression string, want any) {
	b.t.Helper()
	var got any
	if b.eval(expression, &got); string(must(json.Marshal(got))) != string(must(json.Marshal(want))) {
		b.t.Errorf("%s\n got %v\nwant %v", expression, got, want)
	}
}

// press types keys, each a character or the name of one.
func (b *browser) press(keys ...string) {
	for _, key := range keys {
		event := object{"type": "keyDown", "key": key, "text": key}
		if code, named := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40}[key]; named {
			if event["windowsVirtualKeyCode"], event["text"] = code, ""; key == "Enter" {
				event["text"] = "\r"
			}
		}
		b.call("Input.dispatchKeyEvent", event, nil)
		b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key}, nil)
	}
}

func (b *browser) resize(width, height int, scale float64) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false}, nil)
}

func (b *browser) capture(method string, params object) []byte {
	var reply struct{ Data []byte }
	b.call(method, params, &reply)
	return reply.Data
}
