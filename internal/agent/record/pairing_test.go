package record_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

var session = record.Labels{SessionID: "s"}

// keyed returns a call whose key is its name.
func keyed(name string) record.Action { return record.Action{Labels: session, Name: name, Key: name} }

func outcome(word, value string) record.Result {
	return record.Result{Outcome: word, Value: jsonx.Verbatim(value)}
}

func isLate(r *objects.Record) bool { return string(jsonx.Member(r.Metadata, "late")) == "true" }

func TestHooksThatRaceRecordOneAction(t *testing.T) {
	trail := recordtest.New(t)
	for _, step := range []func(*record.Recorder){
		func(r *record.Recorder) { _ = r.Once("prompt", session, "", []byte(`"hi"`)) },
		func(r *record.Recorder) { r.Begin(keyed("ls")) },
		func(r *record.Recorder) { _ = r.Answer(keyed("ls"), ok) },
		func(r *record.Recorder) {
			if _, d := r.Begin(keyed("rm")); d.Outcome != shape.Denied || d.Reason != "no removing" {
				t.Errorf("got %+v", d)
			}
		},
		func(r *record.Recorder) { _ = r.Answer(keyed("rm"), outcome(shape.Denied, "by a hook")) },
		func(r *record.Recorder) { r.Begin(keyed("pay")) },
		func(r *record.Recorder) { _ = r.Answer(keyed("unseen"), ok) },
	} {
		var all sync.WaitGroup
		for range 4 {
			recorder := trail.Recorder(record.Options{Gate: recordtest.ByName})
			all.Go(func() { step(recorder) })
		}
		all.Wait()
	}
	records := trail.Expect("prompt", "intent ls", "ok<1", "intent rm", "denied<3", "intent pay", "paused<5", "intent unseen", "ok<7")
	if isLate(records[1]) || !isLate(records[7]) {
		t.Error("only the intent that was made up is late")
	}
	if _, d := trail.Recorder(record.Options{}).Begin(keyed("rm")); d.Allows() {
		t.Error("a denied call did not stay denied")
	}
}

func TestAHeldCallRunsOnceApproved(t *testing.T) {
	trail := recordtest.New(t)
	held, approved := trail.Recorder(record.Options{Gate: recordtest.ByName}), trail.Recorder(record.Options{})
	for _, agentReportsIt := range []bool{false, true} {
		pay := record.Action{Labels: session, Name: "pay", Key: fmt.Sprint(agentReportsIt)}
		if held.Begin(pay); agentReportsIt {
			_ = held.Answer(pay, outcome(shape.Denied, "by a hook"))
		}
		call, _ := approved.Begin(pay)
		call.End(ok)
	}
	trail.Expect("intent pay", "paused<0", "ok<0", "intent pay", "paused<3", "denied<3", "intent pay", "ok<6")
}

func TestOnlyTheSameCallIsADuplicate(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	other, reused := keyed("a"), keyed("a")
	other.SessionID, reused.Name = "other", "b"
	for _, a := range []record.Action{keyed("a"), keyed("a"), other, reused} {
		recorder.Begin(a)
		_ = recorder.Answer(a, ok)
	}
	trail.Expect("intent a", "ok<0", "intent a", "ok<2", "intent b", "ok<4")
}

func TestPausesAndOpenCalls(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	recorder.Begin(keyed("job"))
	recorder.Begin(keyed("cut"))
	recorder.Begin(record.Action{Labels: record.Labels{SessionID: "other"}, Name: "other"})
	for _, why := range []string{"1", "1", "2"} {
		_ = recorder.Answer(keyed("job"), outcome(shape.Paused, why))
	}
	for range 2 {
		_ = recorder.CloseOpen(session, outcome(shape.Cancelled, ""))
	}
	_ = recorder.Answer(keyed("job"), ok)
	_ = recorder.Answer(keyed("job"), outcome(shape.Paused, "3"))
	trail.Expect("intent job", "intent cut", "intent other", "paused<0", "paused<0", "cancelled<1", "ok<0")
}

func TestOnce(t *testing.T) {
	trail := recordtest.New(t)
	now := time.Now()
	recorder := trail.Recorder(record.Options{Store: store.Options{Now: func() time.Time { return now }}})
	for _, e := range [][3]string{{"a", "k", "1"}, {"b", "k", "1"}, {"a", "k", "2"}, {"c", "", "1"}, {"c", "", " 1"}, {"c", "", "2"}, {"c", "", "1"}} {
		_ = recorder.Once(e[0], session, e[1], []byte(e[2]))
	}
	now = now.Add(time.Minute)
	_ = recorder.Once("c", session, "", []byte("1"))
	trail.Expect("a", "b", "c", "c", "c", "c")
}

func TestSettleAddsOnlyWhatIsDue(t *testing.T) {
	trail := recordtest.New(t)
	off, err := redact.New(redact.Rules{Off: true})
	storetest.Check(t, err)
	recorder := trail.Recorder(record.Options{Redactor: off})
	for _, name := range []string{"closed", "open", "job"} {
		recorder.Begin(keyed(name))
	}
	_ = recorder.Answer(keyed("closed"), ok)
	_ = recorder.Answer(keyed("job"), outcome(shape.Paused, "as the hook says"))
	answers := []record.Answered{
		{Action: keyed("closed"), Result: outcome(shape.ToolError, strings.Repeat("x", objects.MaxBody/3))},
		{Action: keyed("open"), Result: outcome(shape.Cancelled, strings.Repeat("x", 1<<20)), OnlyIfBegun: true},
		{Action: keyed("job"), Result: outcome(shape.Paused, "as the transcript says")},
		{Action: keyed("never"), Result: ok, OnlyIfBegun: true},
		{Action: keyed("asked")},
		{Action: keyed("unseen"), Result: ok},
		{Action: keyed("unseen"), Result: ok},
	}
	for range 2 {
		storetest.Check(t, recorder.Settle(answers))
	}
	trail.Expect("intent closed", "intent open", "intent job", "ok<0", "paused<2", "cancelled<1", "intent asked", "intent unseen", "ok<7")
	if blobs, _ := os.ReadDir(filepath.Join(trail.Dir(), "objects")); len(blobs) > 0 {
		t.Error("an attachment was stored for a call that was closed")
	}
}

func TestSettleTellsEqualCallsApartByOrder(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	same := keyed("same")
	same.KeyRepeats = true
	recorder.Begin(same)
	_ = recorder.Answer(same, ok)
	recorder.Begin(same)
	answers := []record.Answered{{Action: same, Result: ok}, {Action: same, Result: outcome(shape.Cancelled, "")}, {Action: same, Result: outcome(shape.Denied, "")}}
	for range 2 {
		storetest.Check(t, recorder.Settle(answers))
	}
	trail.Expect("intent same", "ok<0", "intent same", "cancelled<2", "intent same", "denied<4")
}

func TestSettleBringsNothingErasedBack(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	told := []record.Answered{{Action: keyed("a"), Result: outcome(shape.OK, "CANARY")}, {Action: keyed("CANARY"), Result: ok}}
	storetest.Check(t, recorder.Settle(told))
	_, err := seal.Erase(t.Context(), (*repo.Repo)(trail.Store), seal.EraseOptions{Shard: recordtest.Shard, Grep: "CANARY", Reason: "test"})
	storetest.Check(t, err)
	told = append(told, record.Answered{Action: keyed("since"), Since: time.Now().Add(time.Hour)})
	storetest.Check(t, recorder.Settle(told))
	for _, r := range trail.Expect("intent a", "unknown<0", "intent ", "ok<2", "intent since") {
		if bytes.Contains(r.AppendJSON(nil), []byte("CANARY")) {
			t.Errorf("entry %d has it again", r.Seq)
		}
	}
}

func TestASearchStopsUnlessItIsToldSinceWhen(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	fill := func(session string) {
		events := make([]store.Event, 5000)
		for i := range events {
			events[i].SessionID = session
		}
		_, err := trail.Append(recordtest.Shard, events...)
		storetest.Check(t, err)
	}
	for _, name := range []string{"a", "b", "c"} {
		recorder.Begin(keyed(name))
	}
	fill("other")
	_ = recorder.Answer(keyed("a"), ok)
	fill("s")
	_ = recorder.Settle([]record.Answered{{Action: keyed("b"), Result: ok, Since: time.Now()}})
	_ = recorder.Answer(keyed("c"), ok)
	records := trail.Records()
	for seq, intent := range map[int]int{5003: 0, 10004: 1, 10006: 10005} {
		if links := records[seq].Links; len(links) != 1 || links[0] != records[intent].ID {
			t.Errorf("entry %d does not answer entry %d", seq, intent)
		}
	}
}

func TestAValueKnownInOnePlaceGoesFromTheWholeCall(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	a := keyed("login")
	a.Args, a.Metadata = []byte(`{"password":"CANARY-1","note":"CANARY-2"}`), []byte(`{"token":"CANARY-2","echo":"CANARY-1"}`)
	result := record.Result{Outcome: shape.OK, Value: []byte(`["CANARY-1","CANARY-2","CANARY-3"]`), Metadata: []byte(`{"secret":"CANARY-3"}`)}
	call, _ := recorder.Begin(a)
	_ = call.Note("progress", []byte(`"CANARY-1"`))
	call.End(result)
	a.Key = "unseen"
	_ = recorder.Answer(a, result)
	for _, r := range trail.Expect("intent login", "progress<0", "ok<0", "intent login", "ok<3") {
		if text := r.AppendJSON(nil); bytes.Contains(text, []byte("CANARY")) {
			t.Errorf("stored %s", text)
		}
	}
}
