package web_test

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/agenttest"
	"github.com/dsmlog/dsm/internal/testkit/browsertest"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

var update = flag.Bool("update", false, "take docs/session.png again")

func shows(b *browsertest.Browser, selector, text string) {
	b.Want(`document.querySelector("`+selector+`").innerText.includes("`+text+`")`, true)
}

// fits visits pages on a phone.
func fits(b *browsertest.Browser, s *site, pages []string) {
	b.Resize(390, 800, 1)
	for _, page := range pages {
		b.Visit(s.URL() + page)
		b.Want(`[location.pathname.split("/")[2], document.documentElement.scrollWidth].join(" ").replace(/.* 390$/, "fits")`, "fits")
		b.Want(`[window.ran, document.images.length, document.scripts.length, [...document.links].some(a => a.origin != location.origin)]`, []any{nil, 0, 1, false})
		b.MustBeQuiet()
	}
	b.Resize(1280, 800, 1)
}

func TestInChromium(t *testing.T) {
	b := browsertest.New(t)
	b.Run("why yesterday's session failed", func(t *testing.T, b *browsertest.Browser) {
		s, _ := sampleSite(t)
		fits(b, s, s.crawl(intact, 1))
		b.Visit(s.URL())
		b.Click("#latest a", "a cent short")
		shows(b, ".facts", "$0.10")
		if *update {
			b.Resize(1280, 1060, 1)
			storetest.Check(t, os.WriteFile(filepath.Join(testenv.Root(t), "docs", "session.png"), b.Capture("Page.captureScreenshot", nil), 0o644))
		}
		b.Press("n")
		shows(b, ".current", "NameError")
		b.Press("n")
		shows(b, ".current", "the table orders is locked")
		var link string
		b.Eval(`document.querySelector(".current .copy").href`, &link)
		b.Eval(`history.back()`, nil)
		b.Await(`document.querySelector(".current").innerText.includes("NameError")`)
		b.Click(".tabs a", "Changes")
		shows(b, ".diff .added", "VAT_PERCENT = 20")
		b.Click("h3 a", "cart.py")
		b.Click(".blame .item", "discount code")
		shows(b, ".prompt.current", "discount code")
		b.Visit(link)
		b.Await(`document.activeElement.parentNode.matches(".failed.current")`)
		b.Press(strings.Split("/nameerror", "")...)
		b.Loading(func() { b.Press("Enter") })
		b.Click("#hits a", "NameError")
		shows(b, ".current mark", "NameError")
		b.Click("nav a", "Decisions")
		b.Click("#reasoning a", "Refund")
		b.Want(`document.querySelectorAll(".graph .node").length`, 7)
		b.Call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
		b.Want(`getComputedStyle(document.documentElement).backgroundColor`, "rgb(16, 19, 24)")
		b.Call("Emulation.setEmulatedMedia", object{"features": []object{}}, nil)
		b.Visit("about:blank")
	})
	b.Run("live, then altered", testLive)
	b.Run("erased while open", testErased)
	b.Run("markup", testMarkup)
	b.Run("a fleet", testFleet)
	for _, agent := range agenttest.All {
		b.Run(agent.Name, func(t *testing.T, b *browsertest.Browser) {
			p := agenttest.NewProject(t)
			p.Sh("dsm init; dsm hook install " + agent.Name)
			p.Run(agent, agenttest.Turn{Prompt: "Mend the <b>sum</b>", Replies: agenttest.Calls(
				agent.Edit(p.Path("calc.py"), "    return a - b", "    return a + b"), agent.Shell("echo boom; exit 3"))})
			s := serveDir(t, p.Path(".dsm"))
			s.crawl(intact, 2)
			b.Visit(s.URL() + "sessions")
			b.Click(".item", "Mend the <b>sum</b>")
			shows(b, ".diff .added", "return a + b")
			shows(b, ".failed .trouble", "boom")
			b.Click(".step h4 a", "calc.py")
			shows(b, ".authored", "Mend the <b>sum</b>")
			b.MustBeQuiet()
			b.Visit("about:blank")
		})
	}
}

func testLive(t *testing.T, b *browsertest.Browser) {
	s := newSite(t)
	b.Visit(s.URL())
	shows(b, "h1", "Nothing is recorded yet")
	intent := s.add(shape.TypeIntent, shape.Intent{Action: "slow"}.Content())
	for range 30 {
		s.add(shape.TypePrompt, "more")
	}
	s.add(shape.TypePrompt, "the last")
	b.Visit("about:blank")
	b.Visit(s.URL() + "session?id=s-1")
	b.Eval(`var row = document.getElementById("sessions@15"); row.open = false; row.scrollIntoView(); var was = row.getBoundingClientRect().top`, nil)
	s.add(shape.TypeResult, shape.Result{Outcome: shape.ToolError, Value: []byte(`"one\ntwo\nthree"`)}.Content(), intent)
	s.add(shape.TypePrompt, "newly")
	b.Await(`document.querySelector("#steps").innerText.includes("newly")`)
	b.Want(`[row.isConnected, row.open, Math.abs(row.getBoundingClientRect().top - was) < 2, document.querySelector(".step.failed").id]`, []any{true, false, true, "sessions@0"})
	b.Loading(func() { s.alter("the last", "THE LAST") }) // the page reloads by itself
	b.Visit("about:blank")
	b.Visit(s.URL())
	b.Click("#strip a", "Show where")
	shows(b, ".break", "The record breaks at sessions@31")
	b.Visit("about:blank")
}

func testErased(t *testing.T, b *browsertest.Browser) {
	s := newSite(t)
	for _, page := range []string{"sessions", "session?id=s-1"} {
		prompt := s.add(shape.TypePrompt, "regretted")
		b.Visit(s.URL() + page)
		shows(b, "main", "regretted")
		b.Loading(func() { enginetest.EraseRev(t, s.writer, prompt.String()) })
		b.Want(`document.documentElement.outerHTML.includes("regretted")`, false)
		b.Visit("about:blank")
	}
}

func testMarkup(t *testing.T, b *browsertest.Browser) {
	const markup = `markup"'--></title></script></pre></svg><img/src=x/onerror=window.ran=1><script>window.ran=1</script>&lt;{{.}}`
	s := newSite(t)
	s.session = markup
	s.add(shape.TypePrompt, markup)
	s.add(shape.TypeModelCall, shape.ModelCall{Model: markup, Usage: shape.Usage{InputTokens: new(int64(1))},
		Text: markup + "\n\n![x](http://127.0.0.1:9/x.png) [y](javascript:window.ran=1) <http://127.0.0.1:9/>\n\n<div onclick=1>\n\n|" + markup + "|\n|-|\n\n[hidden]: words\n"}.Content())
	intent := s.add(shape.TypeIntent, shape.Intent{Action: markup, Args: must(store.Marshal(object{markup: markup}, nil)).Content}.Content())
	s.add(shape.TypeResult, shape.Result{Outcome: shape.ToolError, Value: must(store.Marshal(markup+"\u202e", nil)).Content}.Content(), intent)
	s.add(shape.TypeFileChange, shape.FileChange{Path: markup, After: shape.FileVersion{Exists: true}, Diff: "@@ -0,0 +1 @@\n+" + markup + "\n"}.Content(), intent)
	fact := s.add(shape.TypeFact, shape.Memory{Statement: markup})
	s.add(shape.TypeDecision, shape.Memory{Statement: markup, DependsOn: []string{fact.String()}}, fact)
	s.add(shape.TypeGap, shape.Gap{Lost: 1, Reasons: []string{markup}})
	blob := must(s.writer.PutBlob(markup+".html", strings.NewReader(markup)))
	body := must(store.Marshal(markup, object{markup: markup}))
	body.Blobs = []objects.Blob{blob}
	attached := must(s.writer.Append("sessions", store.Event{Type: markup, SessionID: markup, Body: body}))[0]

	// The escaping must hold without the pages' policy.
	b.Call("Page.setBypassCSP", object{"enabled": true}, nil)
	fits(b, s, append(s.crawl(intact, 1), "entry?id="+attached.String(), "step?id=sessions@1"))
	b.Call("Page.setBypassCSP", object{"enabled": false}, nil)
	b.Visit("about:blank")
	s.says("step?id=sessions@1", markup, "[image: x] (http://127.0.0.1:9/x.png)", "<div onclick=1>", "[hidden]: words", `\u202e`)
	answer, content := s.get("attachment?entry=" + attached.String() + "&id=" + blob.ID.String())
	if h := answer.Header; content != markup || h.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(h.Get("Content-Disposition"), "attachment") {
		t.Errorf("the attachment comes with %v", h)
	}
}
