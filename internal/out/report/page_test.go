package report_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/browsertest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// inView is the rows that a reader can see.
const inView = `[...document.querySelectorAll(".row")].filter(row => row.checkVisibility())`

func TestInChromium(t *testing.T) {
	b := browsertest.New(t)
	day := supportDay(t)
	page := day.page()

	b.Run("verdict first", func(t *testing.T, b *browsertest.Browser) {
		b.Open(page)
		b.Want(`document.getElementById("verdict").getBoundingClientRect().bottom < innerHeight`, true)
		b.Want(`getComputedStyle(document.getElementById("headline")).color`, "rgb(23, 112, 63)") // so the policy admits the style sheet
		b.Want(inView+`.filter(row => row.matches(".step.notable")).length`, 7)
		b.Want(`[...document.querySelectorAll("a")].filter(a => !document.getElementById(decodeURIComponent(a.hash.slice(1)))).length`, 0)
		b.Resize(380, 800, 1)
		b.Want(`document.documentElement.scrollWidth`, 380)
		b.Want(inView+`.filter(row => row.matches(".step")).every(row => row.querySelector("b").getBoundingClientRect().right <= (row.querySelector(".what").getClientRects()[0] ?? row.getBoundingClientRect()).right + 1)`, true)
		b.Resize(1040, 800, 1)
		b.Call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
		b.Want(`getComputedStyle(document.documentElement).backgroundColor`, "rgb(16, 19, 24)")
		b.Call("Emulation.setEmulatedMedia", object{"features": []object{}}, nil)
		b.MustBeQuiet()
	})

	b.Run("keyboard", func(_ *testing.T, b *browsertest.Browser) {
		b.Open(page)
		b.Press(strings.Split("/CARRIER know", "")...)
		b.Want(inView+`.filter(row => row.querySelector("mark")).map(row => row.querySelector("b").textContent)`, []string{"track_parcel", "track_parcel"})
		b.Want(inView+`.length > 8`, true) // with the steps around them
		b.Want(`document.getElementById("matches").textContent`, "2 of 233 rows match. Search: CARRIER know")
		b.Press("Enter")
		b.Eval(`document.forms.filters.reset()`, nil)
		b.Want(`(row => [row.checkVisibility(), row.getBoundingClientRect().top > 0, row.getBoundingClientRect().top < innerHeight, decodeURIComponent(location.hash) == "#" + row.id])(document.querySelector(".current"))`, []bool{true, true, true, true})
		b.Eval(`Object.assign(document.forms.filters.session, {value: "ticket-4111"}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
		b.Want(`[...new Set(`+inView+`.map(row => row.closest("[data-session]").dataset.session))]`, []string{"ticket-4111"})

		b.Open(page)
		b.Press("/", "Tab", "ArrowDown")
		b.Want(inView+`.length`, 9) // seven steps and two policy decisions need a look
		b.Press("ArrowDown", "ArrowDown", "ArrowDown")
		b.Want(inView+`.map(row => row.querySelector("b").textContent)`, []string{"send_email"})
		b.Eval(`document.getElementById("expand").focus()`, nil)
		b.Press("Tab", "Tab", "Enter")
		b.Want(`document.querySelector(".orphan pre").checkVisibility()`, true)

		// A link reaches its row, though a filter hides that.
		b.Eval(`document.forms.filters.reset(); document.querySelector("#policy a").focus()`, nil)
		b.Eval(`Object.assign(document.forms.filters.shard, {value: "_decisions-support-agent"}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
		b.Want(inView+`.length`, 3)
		b.Press("Enter")
		b.Want(`document.activeElement.parentNode.innerText.includes("rf-2291")`, true)
		b.MustBeQuiet()
	})

	b.Run("print", func(t *testing.T, b *browsertest.Browser) {
		b.Open(page)
		b.Eval(`var before = `+inView+`.length, printed; addEventListener("beforeprint", () => printed = `+inView+`.length)`, nil)
		if pdf := b.Capture("Page.printToPDF", nil); !bytes.HasPrefix(pdf, []byte("%PDF")) {
			t.Errorf("got %.20q", pdf)
		}
		b.Want(`[before < 233, printed, `+inView+`.length == before]`, []any{true, 233, true})
	})

	b.Run("damage", func(_ *testing.T, b *browsertest.Browser) {
		day.alter("sessions", `"amount":250`, `"amount":150`)
		b.Open(day.page())
		b.Eval(`document.querySelector("#breaks a").focus()`, nil)
		b.Press("Enter")
		b.Want(`document.activeElement.innerText.startsWith("The record breaks at sessions@") && document.activeElement.parentNode.querySelector(".title").textContent`, "ticket-4131")
		b.MustBeQuiet()
	})

	b.Run("markup", testMarkup)
	b.Run("10,000 entries", testLarge)
}

func testMarkup(t *testing.T, b *browsertest.Browser) {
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
		b.Call("Page.setBypassCSP", object{"enabled": true}, nil)
		b.Open(page)
		b.Call("Page.setBypassCSP", object{"enabled": false}, nil)
		b.Eval(`document.querySelectorAll("details").forEach(d => d.open = true)`, nil)
		var shown string
		b.Eval(`document.body.innerText`, &shown)
		b.Want(`[window.ran, document.images.length, document.scripts.length, document.styleSheets.length]`, []any{nil, 0, 1, 1})
		text += shown
	}
	for _, field := range append(fields, "<b>metadata</b>", "<i>shard</i> javascript:1", `safe\u202eelif\u001b[2J`) {
		if !strings.Contains(strings.ToLower(text), strings.ToLower(field)) {
			t.Errorf("the page does not show %q", field)
		}
	}
	b.Want(`[...document.querySelectorAll("*")].flatMap(e => [...e.attributes]).filter(a => !/^[a-zA-Z12-]+$|^(x|y)[12]$/.test(a.name) || /^on|^src/.test(a.name) || a.name == "href" && a.value[0] != "#").length`, 0)
	b.Want(`document.documentElement.scrollWidth <= innerWidth`, true)
	b.Eval(`Object.assign(document.forms.filters.source, {selectedIndex: 2}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
	b.Want(`document.querySelector(".step:not([hidden])").dataset.source`, r.source)
	b.MustBeQuiet()

	// And the policy without the escaping.
	b.Open(strings.Replace(page, "<main>", `<script>window.ran=1</script><img src=x onerror="window.ran=1"><main>`, 1))
	b.Want(`[window.ran, document.images.length]`, []any{nil, 1})
}

// A page opens quickly because the browser has few rows to lay out. The time is
// logged, and not judged.
func testLarge(t *testing.T, b *browsertest.Browser) {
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
	b.Open(page)
	b.Want(`[document.querySelectorAll(".step").length, `+inView+`.length]`, []int{5000, 200})
	t.Logf("%d bytes opened in %s", len(page), time.Since(started))
	b.Eval(`Object.assign(document.forms.filters.text, {value: "o-4321."}).dispatchEvent(new Event("input", {bubbles: true}))`, nil)
	b.Want(inView+`.filter(row => row.querySelector("mark")).map(row => row.id)`, []string{"sessions@4321"})
	b.MustBeQuiet()
}
