package report_test

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

var update = flag.Bool("update", false, "take docs/report.png again")

// inView is the rows that a reader can see.
const inView = `[...document.querySelectorAll(".row")].filter(row => row.checkVisibility())`

func TestInChromium(t *testing.T) {
	b := newBrowser(t)
	day := supportDay(t)
	page := day.page()

	b.run("verdict first", func(t *testing.T, b *browser) {
		b.open(page)
		b.want(`document.getElementById("verdict").getBoundingClientRect().bottom < innerHeight`, true)
		b.want(`getComputedStyle(document.getElementById("headline")).color`, "rgb(27, 110, 69)") // so the policy admits the style sheet
		b.want(inView+`.filter(row => row.matches(".step.notable")).length`, 7)
		b.want(`[...document.querySelectorAll("a")].filter(a => !document.getElementById(decodeURIComponent(a.hash.slice(1)))).length`, 0)
		if *update {
			b.resize(1040, 1075, 0.75)
			storetest.Check(t, os.WriteFile(filepath.Join(testenv.Root(t), "docs", "report.png"), b.capture("Page.captureScreenshot", nil), 0o644))
		}
		b.resize(380, 800, 1)
		b.want(`document.documentElement.scrollWidth`, 380)
		b.resize(1040, 800, 1)
		b.mustBeQuiet()
	})

	b.run("keyboard", func(_ *testing.T, b *browser) {
		b.open(page)
		b.press(strings.Split("/CARRIER know", "")...)
		b.want(inView+`.map(row => row.querySelector("b").textContent)`, []string{"track_parcel", "track_parcel"})
		b.want(`document.getElementById("matches").textContent`, "Showing 2 of 233 rows. Search: CARRIER know")
		b.press("Escape", "Tab", "ArrowDown")
		b.want(inView+`.length`, 9) // seven steps and two policy decisions need a look
		b.press("ArrowDown", "ArrowDown", "ArrowDown")
		b.want(inView+`.map(row => row.querySelector("b").textContent)`, []string{"send_email"})
		b.eval(`document.getElementById("expand").focus()`, nil)
		b.press("Tab", "Tab", "Enter")
		b.want(`document.querySelector(".orphan pre").checkVisibility()`, true)

		// A link reaches its row, though a filter hides that.
		b.eval(`document.forms.filters.reset(); document.querySelector("#policy a").focus()`, nil)
		b.eval(`Object.assign(document.forms.filters.shard, {value: "_decisions-support-agent"}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
		b.want(inView+`.length`, 3)
		b.press("Enter")
		b.want(`document.activeElement.parentNode.innerText.includes("rf-2291")`, true)
		b.mustBeQuiet()
	})

	b.run("print", func(t *testing.T, b *browser) {
		b.open(page)
		b.eval(`var before = `+inView+`.length, printed; addEventListener("beforeprint", () => printed = `+inView+`.length)`, nil)
		if pdf := b.capture("Page.printToPDF", nil); !bytes.HasPrefix(pdf, []byte("%PDF")) {
			t.Errorf("got %.20q", pdf)
		}
		b.want(`[before < 233, printed, `+inView+`.length == before]`, []any{true, 233, true})
	})

	b.run("damage", func(_ *testing.T, b *browser) {
		day.alter("sessions", `"amount":250`, `"amount":150`)
		b.open(day.page())
		b.eval(`document.querySelector("#breaks a").focus()`, nil)
		b.press("Enter")
		b.want(`document.activeElement.innerText.startsWith("The record breaks at sessions@") && document.activeElement.parentNode.querySelector(".title").textContent`, "ticket-4131")
		b.mustBeQuiet()
	})

	b.run("markup", testMarkup)
	b.run("10,000 entries", testLarge)
}

func testMarkup(t *testing.T, b *browser) {
	var fields []string
	// It has no space, which some names may not hold.
	markup := func(field string) string {
		text := field + `"'--></title></script></style></pre></svg><img/src=x/onerror=window.ran=1><script>window.ran=1</script>&lt;{{.}}`
		fields = append(fields, text)
		return text
	}
	r, ctx := newTrail(t, markup("origin"), markup("admin")), t.Context()
	r.enrol("bot", `{"agents":["bot"],"allowed_actions":[]}`)
	r.session, r.source = markup("session"), markup("source")
	cited := r.ask(markup("action"), markup("args"), nil)
	r.intend("named", object{markup("name"): 1})
	r.act("reordered", "safe\u202eelif\x1b[2J\x00", shape.ToolError, markup("result"))
	e := r.event(markup("type"), markup("content"))
	e.Metadata, e.Blobs = must(store.Marshal(nil, object{"k": "<b>metadata</b>"})).Metadata, []objects.Blob{must(r.agent.PutBlob(markup("blob"), strings.NewReader("x")))}
	r.add("sessions", e)
	fact := r.think(shape.TypeFact, markup("fact"), 1, cited)
	r.think(shape.TypeDecision, markup("decision"), 1, objects.ID{}, fact)
	r.add("agent_memory", r.event(shape.TypeDecision, shape.Memory{SourceRefs: []shape.SourceRef{{Shard: "<i>shard</i>", Entry: "javascript:1"}}}))
	r.gap(1, markup("gap"))
	r.erase(r.intend("erased", nil), markup("erasure"))
	r.intend("cut", nil)
	must(upkeep.UpdateRef(ctx, r.admin, "sessions", "sessions~1", upkeep.Truncation{Allow: true, Reason: markup("truncation")}))
	r.witness(markup("witness"))
	// A finding names the agent whose key was revoked.
	thief, name := keys.Generate(), markup("agent")
	_, _, err := r.admin.AddKey(store.KeyGrant{Key: thief.Public(), Agent: name, Shards: []string{"stolen"}})
	storetest.Check(t, err)
	r.agent = must(store.OpenFS(r.fs, store.Options{Key: thief}))
	r.add("stolen", r.event("note", 1))
	r.add("stolen", r.event("note", 2))
	must(r.admin.RevokeKey(ctx, name, markup("revocation"), "stolen@0"))

	// Only the whole page gives a truncation's reason, and only a session's names it in the heading.
	var text, page string
	for _, r.options.Session = range []string{"", r.session} {
		page = r.page()
		// The escaping must hold without the page's policy.
		b.call("Page.setBypassCSP", object{"enabled": true}, nil)
		b.open(page)
		b.call("Page.setBypassCSP", object{"enabled": false}, nil)
		b.eval(`document.querySelectorAll("details").forEach(d => d.open = true)`, nil)
		var shown string
		b.eval(`document.body.innerText`, &shown)
		b.want(`[window.ran, document.images.length, document.scripts.length, document.styleSheets.length]`, []any{nil, 0, 1, 1})
		text += shown
	}
	for _, field := range append(fields, "<b>metadata</b>", "<i>shard</i> javascript:1", `safe\u202eelif\u001b[2J`) {
		if !strings.Contains(strings.ToLower(text), strings.ToLower(field)) {
			t.Errorf("the page does not show %q", field)
		}
	}
	b.want(`[...document.querySelectorAll("*")].flatMap(e => [...e.attributes]).filter(a => !/^[a-zA-Z12-]+$|^(x|y)[12]$/.test(a.name) || /^on|^src/.test(a.name) || a.name == "href" && a.value[0] != "#").length`, 0)
	b.want(`document.documentElement.scrollWidth <= innerWidth`, true)
	b.eval(`Object.assign(document.forms.filters.source, {selectedIndex: 2}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
	b.want(`document.querySelector(".step:not([hidden])").dataset.source`, r.source)
	b.mustBeQuiet()

	// And the policy without the escaping.
	b.open(strings.Replace(page, "<main>", `<script>window.ran=1</script><img src=x onerror="window.ran=1"><main>`, 1))
	b.want(`[window.ran, document.images.length]`, []any{nil, 1})
}

// A page opens quickly because the browser has few rows to lay out. The time is
// logged, and not judged.
func testLarge(t *testing.T, b *browser) {
	r := newTrail(t, "example.com/large", "operations")
	var intents, results []store.Event
	for i := range 5000 {
		r.session = fmt.Sprint("s-", i/20)
		intents = append(intents, r.event(shape.TypeIntent, shape.Intent{Action: "find_order", Args: fmt.Appendf(nil, `{"order":"o-%d."}`, i)}.Content()))
	}
	for i, id := range must(r.agent.Append("sessions", intents...)) {
		outcome := map[bool]string{true: shape.ToolError, false: shape.OK}[i%50 == 0]
		results = append(results, r.event(shape.TypeResult, shape.Result{Outcome: outcome, Value: []byte(`{"total":84.5}`)}.Content(), id))
	}
	must(r.agent.Append("sessions", results...))
	page := r.page()
	started := time.Now()
	b.open(page)
	b.want(`[document.querySelectorAll(".step").length, `+inView+`.length]`, []int{5000, 200})
	t.Logf("%d bytes opened in %s", len(page), time.Since(started))
	b.eval(`Object.assign(document.forms.filters.text, {value: "o-4321."}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
	b.want(inView+`.map(row => row.id)`, []string{"sessions@4321"})
	b.mustBeQuiet()
}
