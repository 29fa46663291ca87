// Package browsertest drives a headless Chromium, which reaches no other machine.
package browsertest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// Browser is a headless Chromium with one tab, driven over a pipe by the
// DevTools protocol.
type Browser struct {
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

// Object is a call's parameters.
type Object = map[string]any

// New starts one, which ends with the test.
func New(t *testing.T) *Browser {
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars", "--remote-debugging-pipe",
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
	b := &Browser{t: t, in: in, out: bufio.NewReader(out)}
	var tab struct{ TargetID, SessionID string }
	b.Call("Target.createTarget", Object{"url": "about:blank"}, &tab)
	b.Call("Target.attachToTarget", Object{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.Call(domain+".enable", nil, nil)
	}
	b.Resize(1040, 800, 1)
	return b
}

// Run runs a subtest in the same tab.
func (b *Browser) Run(name string, test func(*testing.T, *Browser)) {
	parent := b.t
	defer func() { b.t = parent }()
	parent.Run(name, func(t *testing.T) {
		b.t = t
		test(t, b)
	})
}

func (b *Browser) next() (m message) {
	b.t.Helper()
	text, err := b.out.ReadBytes(0)
	storetest.Check(b.t, err)
	if storetest.Check(b.t, json.Unmarshal(text[:len(text)-1], &m)); m.Method != "" {
		b.events = append(b.events, m)
	}
	return m
}

// Call sends a command, and decodes its result unless that is nil.
func (b *Browser) Call(method string, params Object, result any) {
	b.t.Helper()
	b.calls++
	request := Object{"id": b.calls, "method": method}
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

// Saw returns the parameters of each event of a kind since the page was opened.
func (b *Browser) Saw(method string) (params []string) {
	for _, event := range b.events {
		if event.Method == method {
			params = append(params, string(event.Params))
		}
	}
	return params
}

// Open loads a page from a file, as an auditor would.
func (b *Browser) Open(page string) {
	b.t.Helper()
	file := filepath.Join(b.t.TempDir(), "report.html")
	storetest.Check(b.t, os.WriteFile(file, []byte(page), 0o600))
	b.Visit((&url.URL{Scheme: "file", Path: file}).String())
}

// Visit loads an address.
func (b *Browser) Visit(address string) {
	b.t.Helper()
	b.Loading(func() { b.Call("Page.navigate", Object{"url": address}, nil) })
}

// Loading does something that loads a page, and waits for that.
func (b *Browser) Loading(act func()) {
	b.t.Helper()
	b.Eval("0", nil) // so that no event of the last page is still to come
	b.events = nil
	for act(); b.Saw("Page.loadEventFired") == nil; {
		b.next()
	}
}

// Click clicks the first element that fits a selector and has a text in it, and waits for the page to which that leads.
func (b *Browser) Click(selector, text string) {
	b.t.Helper()
	b.Loading(func() {
		b.Eval(fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.textContent.includes(%q)).dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true}))`, selector, text), nil)
	})
}

// Await waits until an expression holds in this page. The limit is only for a test that has failed.
func (b *Browser) Await(expression string) {
	b.t.Helper()
	b.Eval(`new Promise((done, fail) => { setTimeout(fail, 180000); (function look() { (`+expression+`) ? done() : setTimeout(look, 50) })() })`, nil)
}

// MustBeQuiet requires that the page asked for nothing beyond its own server, and met no error.
func (b *Browser) MustBeQuiet() {
	b.t.Helper()
	for _, method := range []string{"Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded", "Page.javascriptDialogOpening"} {
		if seen := b.Saw(method); seen != nil {
			b.t.Errorf("%s: %s", method, seen)
		}
	}
	var own *url.URL
	for _, params := range b.Saw("Network.requestWillBeSent") {
		var sent struct{ Request struct{ URL string } }
		storetest.Check(b.t, json.Unmarshal([]byte(params), &sent))
		// The browser's own icon for a date field is a data: URL.
		if asked := must(url.Parse(sent.Request.URL)); own == nil {
			own = asked
		} else if asked.Scheme != "data" && (own.Host == "" || asked.Host != own.Host) {
			b.t.Errorf("the page asked for %s", asked)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Eval runs JavaScript in the page, and decodes its value unless that is nil.
func (b *Browser) Eval(expression string, value any) {
	b.t.Helper()
	var reply struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	b.Call("Runtime.evaluate", Object{"expression": expression, "returnByValue": true, "awaitPromise": true}, &reply)
	if reply.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, reply.ExceptionDetails)
	} else if value != nil {
		storetest.Check(b.t, json.Unmarshal(reply.Result.Value, value))
	}
}

// Want requires an expression to have a value.
func (b *Browser) Want(expression string, want any) {
	b.t.Helper()
	var got any
	if b.Eval(expression, &got); string(must(json.Marshal(got))) != string(must(json.Marshal(want))) {
		b.t.Errorf("%s\n got %v\nwant %v", expression, got, want)
	}
}

// Press types keys, each a character or the name of one.
func (b *Browser) Press(keys ...string) {
	for _, key := range keys {
		event := Object{"type": "keyDown", "key": key, "text": key}
		if code, named := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, "ArrowDown": 40}[key]; named {
			if event["windowsVirtualKeyCode"], event["text"] = code, ""; key == "Enter" {
				event["text"] = "\r"
			}
		}
		b.Call("Input.dispatchKeyEvent", event, nil)
		b.Call("Input.dispatchKeyEvent", Object{"type": "keyUp", "key": key}, nil)
	}
}

// Resize sets the size of the window.
func (b *Browser) Resize(width, height int, scale float64) {
	b.Call("Emulation.setDeviceMetricsOverride", Object{"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false}, nil)
}

// Capture returns a screenshot or a PDF.
func (b *Browser) Capture(method string, params Object) []byte {
	var reply struct{ Data []byte }
	b.Call(method, params, &reply)
	return reply.Data
}
