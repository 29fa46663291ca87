package report_test

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// says requires the page's text to hold each phrase or, after a "!", not to.
func says(t *testing.T, page string, phrases ...string) {
	t.Helper()
	body := page[strings.Index(page, "<body>"):strings.Index(page, "<script>")]
	text := strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(body, " "))), " ")
	for _, phrase := range phrases {
		if phrase, absent := strings.CutPrefix(phrase, "!"); strings.Contains(text, phrase) == absent {
			t.Errorf("the page holds %q: %t\n%.3000s", phrase, absent, text)
		}
	}
}

func TestSaysWhomItTrusts(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.act("ping", nil, shape.OK, nil)
	says(t, r.page(), "The record is intact 2 of 2 entries verified", "Signed by operations; key pinned", r.options.Keys[0].String(),
		"Not witnessed", "Not timestamped", "Nothing on record", "or that any law or standard is met", "!not verified .")

	policy := r.witness("witness.example")
	r.intend("later", nil)
	says(t, r.page(), "Witnessed by witness.example: 2 of 3 entries", "The later ones rest on the signer alone", "could be the signer's own")
	r.options.Outside.Policy = policy
	says(t, r.page(), "Witnessed by witness.example", "!could be the signer's own")

	r.options.Outside.Roots = x509.NewCertPool()
	says(t, r.page(), "lacks the outside evidence that was asked for", "Not by an expected authority", "key pinned", "Nothing on record", "!signer is not trusted")

	r.options.Options = verify.Options{}
	says(t, r.page(), "but its signer was not checked", "key not pinned")
	r.options.Keys = []keys.Public{keys.Generate().Public()}
	says(t, r.page(), "signer is not trusted", "Not the expected signer", "0 of 3 entries verified", "!Signed by")

	r.fs, r.options.Keys = crashfs.New(), nil
	r.agent = must(store.InitFS(r.fs, store.InitOptions{NoSign: true}))
	r.intend("ping", nil)
	says(t, r.page(), "but it is not signed", "!intact")
}

// timestamped is a trail whose verdict carries a timestamp of its first entry.
type timestamped struct{ *store.Store }

func (s timestamped) Verify(ctx context.Context, options verify.Options) (*verdict.Report, error) {
	v := must(s.Store.Verify(ctx, options))
	v.Shards[0].Timestamped = &verdict.Extent{Entries: 1, Time: time.Unix(1772438400, 0), By: []string{"<b>Authority</b>"}, Trust: verdict.TrustPinned}
	return v, nil
}

func TestSaysHowFarItIsTimestamped(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.act("ping", nil, shape.OK, nil)
	var page strings.Builder
	must(report.Write(t.Context(), &page, timestamped{r.admin}, r.options))
	says(t, page.String(), "Timestamped by <b>Authority</b>: 1 of 2 entries Those entries existed by 2026-03-02 08:00:00 UTC", "Not witnessed", "OK 2 2 0 1")
	if !strings.Contains(page.String(), `<div class="neutral"><dt>Is there proof of when?`) {
		t.Error("evidence for part of the trail is marked as if it covered all")
	}
}

func TestSaysWhatIsMissing(t *testing.T) {
	r, ctx := newTrail(t, "example.com/a", "operations"), t.Context()
	r.session = "s-1"
	intent := r.intend("read", "SECRET")
	r.erase(r.confirm(intent, shape.ToolError, "SECRET"), "first reason")
	r.erase(intent, "second reason")
	r.gap(3, "disk full")
	r.intend("cut", "SECRET")
	must(upkeep.UpdateRef(ctx, r.admin, "sessions", "sessions~1", upkeep.Truncation{Allow: true, Reason: "third reason"}))
	r.add("old", r.event("note", 1))
	storetest.Check(t, errors.Join(enginetest.Seal(r.admin, "old"), archive.Record(r.admin, "old", "elsewhere"), archive.Prune(r.admin, "old")))
	// A session's page still tells of a gap, which belongs to no session.
	for session, cutReason := range map[string]string{"": "third reason", "s-1": "Not given"} {
		r.options.Session = session
		says(t, r.page(), "1 truncation, the content of 2 entries erased, 1 gap in recording and 1 entry pruned", "3 of 4 entries verified",
			"The content of entry 1 first reason", "The content of entry 0 second reason", "Cut from 4 to 3 entries "+cutReason,
			"A recorder missed 3 events", "disk full", "content erased", "result erased", "No result 0", "Outcome erased 1", "Unknown 0",
			"(erased action)", "operations sessions The content of entry 1", "The content of the intent is erased. operations erased it at 2026-03-02 08:00:04: second reason", "!SECRET")
	}
}

func TestShowsWhereItBreaks(t *testing.T) {
	build := func() *trail {
		r := newTrail(t, "example.com/a", "operations")
		for _, name := range []string{"first", "second", "third"} {
			r.add("sessions", r.event("note", name))
		}
		return r
	}
	r := build()
	r.alter("sessions", "second", "FORGED")
	says(t, r.page(), "altered or damaged", "Still verified: entries 0, 2", "The record breaks at sessions@1", "first", "third", "!FORGED")

	r = build()
	pack := r.fs.Files()["packs/sessions/open.pack"]
	r.add("sessions", r.event("note", "fourth"))
	storetest.Overwrite(t, r.fs, "packs/sessions/open.pack", pack)
	says(t, r.page(), "Entries lost from the end", "The record breaks at sessions@3")

	r = build()
	r.alter("_journal", "example.com/a", "example.com/b")
	says(t, r.page(), "The journal, which says who may sign, does not verify", "second not verified", "!example.com/b", "!Signed by")

	r = build()
	r.enrol("thief", `{"agents":["*"]}`)
	r.add("sessions", r.event("note", "honest"))
	r.add("sessions", r.event("note", "stolen"))
	must(r.admin.RevokeKey(t.Context(), "thief", "leaked", "sessions@3"))
	says(t, r.page(), "a key that had no right to", "stolen not verified", "!honest not verified", ": leaked")
}

func TestPairsIntentsWithResults(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	slow, approved := r.intend("slow", 1), r.intend("approved", 2)
	r.confirm(approved, shape.Paused, nil)
	r.confirm(r.intend("waiting", 3), shape.Paused, nil)
	r.intend("orphan", 4)
	r.act("broken", 5, shape.ProtocolError, "no such tool")
	r.confirm(approved, shape.OK, nil)
	r.options.Until = r.now
	r.now = r.now.Add(time.Hour)
	r.confirm(slow, shape.ToolError, "LATE")
	// A result after the period does not make an orphan, and is not shown.
	says(t, r.page(), "Actions 5 Failed 1 Denied 0 No result 1 Unknown 0 Cancelled 0 Paused 1", "result not in this report", "orphan 4 no result", "!LATE")
	r.options.Until = time.Time{}
	says(t, r.page(), "Entries 10 Sessions 0 Actions 5 Failed 2 Denied 0 No result 1 Unknown 0 Cancelled 0 Paused 1", "slow 1 LATE 60 min tool error")
}

func TestFlagsWhatDidNotEndWell(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.act("fine", 1, shape.OK, nil)
	resumed := r.intend("resumed", 2)
	r.confirm(resumed, shape.Paused, nil)
	r.confirm(resumed, shape.OK, nil)
	if page := r.page(); strings.Contains(page, ` notable"`) || strings.Contains(page, "may have run") {
		t.Error("a quiet trail needs a look")
	}
	r.act("stopped", 3, shape.Cancelled, nil)
	r.act("lost", 4, shape.Unknown, nil)
	r.act("waiting", 5, shape.Paused, nil)
	r.act("refused", 6, shape.Denied, nil)
	r.add("sessions", r.event(shape.TypeError, object{"message": "API overloaded", "status": 529}))
	page := r.page()
	says(t, page, "Actions 6 Failed 1 Denied 1 No result 0 Unknown 1 Cancelled 1 Paused 1", "error API overloaded failed", "stopped 3 may have run", "lost 4 may have run")
	if flagged, unsure := strings.Count(page, ` notable"`), strings.Count(page, "may have run"); flagged != 5 || unsure != 2 {
		t.Errorf("%d rows need a look, and %d may have run", flagged, unsure)
	}
}

func TestShowsValuesAsRecorded(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.add("sessions", r.event("note", json.RawMessage(`{"n":[12345678901234567890,1.10],"n":"caf\u00e9"}`)))
	says(t, r.page(), `{ "n": [ 12345678901234567890, 1.10 ], "n": "café" }`)
}

func TestShowsTheCauseOfALongFailure(t *testing.T) {
	r := newTrail(t, "", "operations")
	r.options.Path = "/projects/shop/.dsm"
	r.act("run", object{"argv": []string{"make"}, "cwd": "."}, shape.ToolError, object{"exit_code": 3, "stdout": strings.Repeat("compiling\n", 5000), "stderr": "no\nspace left"})
	r.add("sessions", r.event("note", json.RawMessage(`{"text":"\u4e0a\u6d77","rest":"`+strings.Repeat("x", 3000)+`"}`)))
	r.add("sessions", r.event("note", object{"to": "שלום 12"}))
	page := r.page()
	says(t, page, "run make exit code 3: no · space left", "text: 上海", `"text": "上海"`, "shop Shows all entries", "!dsm.invalid")
	if !strings.Contains(page, "to: <bdi>שלום 12</bdi>") || !strings.Contains(page, "<bdi>&#34;שלום 12&#34;</bdi>") {
		t.Error("a value does not have a direction of its own")
	}
}

func TestKeepsToSeqWhenTheClockGoesBack(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.add("sessions", r.event("note", "EARLIER"))
	r.now = time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)
	r.add("sessions", r.event("note", "LATER"))
	r.now = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)
	r.add("sessions", r.event("note", "LAST"))
	if page := r.page(); !regexp.MustCompile(`(?s)EARLIER.*LATER.*LAST`).MatchString(page) || strings.Count(page, "<rect class") != 3 {
		t.Errorf("the rows are out of order, or the chart does not have 3 bars")
	}
}

func TestSummarizesPastItsLimits(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.session = "old"
	r.act("ancient", nil, shape.ToolError, nil)
	for i := range 20 {
		r.session = fmt.Sprint("s-", i/2)
		r.act(fmt.Sprint("action-", i), strings.Repeat("é", 1500), shape.OK, nil)
	}
	r.options.MaxEntries = 8
	says(t, r.page(), "!Shows all", "Entries 42 Sessions 11 Actions 21 Failed 1", "This page lists 8 entries", "It leaves out 34 entries, and with them 8 whole timelines",
		"2 listed of 4 entries", "sessions@0", "sessions@41", "!sessions@35", "é … and 1,000 bytes more", "and 9 rarer actions")

	r.alter("sessions", "action-3", "action-x")
	says(t, r.page(), "The record breaks at sessions@8")
}

func TestDrawsReasoningAndPolicy(t *testing.T) {
	r := newTrail(t, "example.com/a", "operations")
	r.enrol("bot", `{"agents":["bot"],"forbidden_actions":["wipe"],"approval_required":["pay"]}`)
	var none objects.ID
	r.session = "other"
	private := r.think(shape.TypeFact, "PRIVATE", 0, none)
	r.session = "s-1"
	gone := r.think(shape.TypeHypothesis, "SECRET", 0, none)
	r.erase(gone, "asked to")
	seen := r.think(shape.TypeFact, "It is paid.", 0.75, r.ask("look", nil, "paid"))
	r.think(shape.TypeDecision, "Refund it.", 0, none, seen, gone, private)
	r.add("agent_memory", r.event(shape.TypeDecision, shape.Memory{Statement: "Guess.", DependsOn: []string{"nowhere"}}))
	r.ask("wipe", nil, nil)
	r.ask("pay", nil, nil)
	// Any writer can put such an entry in its own shard.
	r.add("sessions", r.event(govern.DecisionType, object{"verdict": "allow", "action": "wipe"}))
	r.options.Session = "s-1"
	says(t, r.page(), "Refund it. Rests on: It is paid.; The content is erased.; v1:", "fact confidence 0.75", "result cited look — paid", "Not in this report",
		"1 reference to no known record", "1 allowed, 1 denied and 1 held", `wipe denied the policy does not allow the action "wipe"`, "!PRIVATE", "!SECRET")
}
