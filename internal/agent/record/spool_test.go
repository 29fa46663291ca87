package record_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

// quiet are the options of a recorder that is expected to warn.
func quiet() record.Options { return record.Options{Warn: func(error) {}} }

func spoolDir(t *testing.T, trail *recordtest.Trail) string {
	dir, err := local.SpoolDir(trail.Dir())
	storetest.Check(t, err)
	return dir
}

func spooled(t *testing.T, trail *recordtest.Trail) []string {
	files, err := filepath.Glob(filepath.Join(spoolDir(t, trail), "*", "*.events"))
	storetest.Check(t, err)
	return files
}

func flush(t *testing.T, trail *recordtest.Trail) {
	t.Helper()
	storetest.Check(t, record.Flush(t.Context(), trail.Dir(), record.FlushOptions{}))
	if b, err := record.Waiting(trail.Dir()); err != nil || b != (spool.Backlog{}) {
		t.Fatalf("left %+v, %v", b, err)
	}
}

func gapIn(t *testing.T, r *objects.Record) (gap shape.Gap) {
	storetest.Check(t, json.Unmarshal(r.Content, &gap))
	return gap
}

// holdLock keeps the shard's lock until release is called.
func holdLock(trail *recordtest.Trail) (release func()) {
	held, stop, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		_, _ = trail.Transact(recordtest.Shard, func(store.Position) ([]store.Event, error) { close(held); <-stop; return nil, nil })
		close(done)
	}()
	<-held
	return func() { close(stop); <-done }
}

func TestEventsWaitAndArriveInOrder(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(quiet())
	before, _ := recorder.Begin(record.Action{Labels: session, Name: "before"})
	mend := trail.Break()
	before.End(ok)
	during, decision := recorder.Begin(record.Action{Labels: session, Name: "during", Args: []byte(`{"password":"CANARY-1"}`)})
	if !decision.Allows() {
		t.Fatal(decision)
	}
	storetest.Check(t, during.Note("progress", []byte(`"CANARY-1"`)))
	for range 2 {
		trail.Recorder(quiet()).Begin(keyed("hooked"))
		storetest.Check(t, recorder.Once("prompt", session, "", nil))
	}
	storetest.Check(t, recorder.Answer(keyed("hooked"), ok))
	strict := quiet()
	strict.Strict = true
	if call, _ := trail.Recorder(strict).Begin(keyed("stopped")); call != nil {
		t.Error("strict mode let an unrecorded action through")
	}
	if b, _ := record.Waiting(trail.Dir()); b.Events != 10 || b.Lost != 0 || b.Oldest.IsZero() || b.Reason == "" {
		t.Errorf("got %+v", b)
	}
	storetest.Check(t, filepath.Walk(spoolDir(t, trail), func(path string, info fs.FileInfo, err error) error {
		if text, _ := os.ReadFile(path); bytes.Contains(text, []byte("CANARY")) || len(text) > 0 && info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s is %v and holds %s", path, info.Mode(), text)
		}
		return err
	}))
	mended := time.Now()
	mend()
	during.End(ok)
	records := trail.Expect("intent before", "ok<0", "intent during", "progress<2", "intent hooked", "prompt", "ok<4", "intent stopped", "denied<7", "ok<2")
	for i, r := range records {
		if waited := 0 < i && i < 9; isLate(r) != waited || waited && (!r.Time.Before(mended) || r.Time.Before(records[i-1].Time)) {
			t.Errorf("entry %d is of %v, with %s", i, r.Time, r.Metadata)
		}
	}
	flush(t, trail)
}

func TestLongOutputWaitsToo(t *testing.T) {
	trail := recordtest.New(t)
	mend := trail.Break()
	call, _ := trail.Recorder(quiet()).Begin(record.Action{Name: "make"})
	output := bytes.Repeat([]byte("a line of output\n"), 200_000)
	stream, result := call.NewStream("stdout"), record.Result{Outcome: shape.OK, Value: []byte("{}")}
	_, _ = stream.Write(output)
	stream.End(&result)
	call.End(result)
	stream.Close()
	mend()
	flush(t, trail)
	blob, _, err := trail.Reader().OpenBlob(trail.Expect("intent make", "ok<0")[1].Blobs[0].ID)
	storetest.Check(t, err)
	defer blob.Close()
	if got, _ := io.ReadAll(blob); !bytes.Equal(got, output) {
		t.Errorf("%d bytes came back", len(got))
	}
}

// A crash between the commit and the removal leaves any of the files behind.
func TestADeliveryThatIsCutShortIsNotRepeated(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	trail := recordtest.New(t)
	recorder := trail.Recorder(quiet())
	_ = recorder.Event("start", session, nil)
	mend := trail.Break()
	same := record.Action{Labels: session, Name: "same", Key: "same", KeyRepeats: true}
	for range 2 {
		_ = recorder.Event("note", session, []byte(`"CANARY"`))
		recorder.Begin(same)
		_ = recorder.Answer(same, ok)
		_ = recorder.CloseOpen(session, outcome(shape.Cancelled, ""))
		recorder.Begin(record.Action{Labels: session, Name: "open"})
	}
	_ = recorder.Answer(keyed("CANARY"), ok)
	mend()
	kept := map[string][]byte{}
	files := spooled(t, trail)
	for _, file := range files {
		kept[file], _ = os.ReadFile(file)
	}
	flush(t, trail)
	_, err := seal.Erase(t.Context(), (*repo.Repo)(trail.Store), seal.EraseOptions{Shard: recordtest.Shard, Grep: "CANARY", Reason: "test"})
	storetest.Check(t, err)
	for round := range 8 {
		for _, file := range files {
			if round == 0 || random.IntN(2) == 0 {
				storetest.Check(t, os.WriteFile(file, kept[file], 0o600))
			}
		}
		flush(t, trail)
	}
	trail.Expect("start", "note", "intent same", "ok<2", "intent open", "note", "intent same", "ok<6", "cancelled<4", "intent open", "intent ", "ok<10")
}

func TestRecordersThatRaceDeliverEachEventOnce(t *testing.T) {
	const writers, each = 4, 80
	trail := recordtest.New(t)
	_ = trail.Recorder(quiet()).Event("start", session, nil)
	write := func(from, to int) {
		var all sync.WaitGroup
		for w := range writers {
			recorder := trail.Recorder(quiet())
			all.Go(func() {
				for i := from; i < to; i++ {
					_ = recorder.Event("note", record.Labels{SessionID: fmt.Sprint(w)}, fmt.Append(nil, i))
				}
			})
		}
		all.Wait()
	}
	mend := trail.Break()
	write(0, each/2)
	mend()
	write(each/2, each)
	flush(t, trail)
	next := map[string]int{}
	for _, r := range trail.Records()[1:] {
		if string(r.Content) != fmt.Sprint(next[r.SessionID]) {
			t.Fatalf("writer %s has %s in place %d", r.SessionID, r.Content, next[r.SessionID])
		}
		next[r.SessionID]++
	}
	if len(next) != writers || next["0"] != each {
		t.Errorf("got %v", next)
	}
}

func TestAStuckLockIsWaitedForOnceByAllProcesses(t *testing.T) {
	for strict, waits := range map[bool][]string{false: {"300ms", "10ms", "10ms"}, true: {"300ms", "100ms", "100ms"}} {
		trail := recordtest.New(t)
		var warnings []string
		options := record.Options{
			Store: store.Options{LockTimeout: 300 * time.Millisecond}, Strict: strict,
			Warn: func(err error) { warnings = append(warnings, err.Error()) },
		}
		for range 2 {
			release := holdLock(trail)
			for _, wait := range waits {
				trail.Recorder(options).Begin(record.Action{Name: "ls"})
				if last := warnings[len(warnings)-1]; !strings.Contains(last, "held it for "+wait) {
					t.Errorf("strict %v: %q, want a wait of %s", strict, last, wait)
				}
			}
			release()
			flush(t, trail)
		}
		if n := len(trail.Records()); n != map[bool]int{false: 6, true: 12}[strict] {
			t.Errorf("strict %v: %d entries", strict, n)
		}
	}
}

func TestAStrictRecorderOutwaitsABusyWriter(t *testing.T) {
	trail := recordtest.New(t)
	release := holdLock(trail)
	_ = trail.Recorder(quiet()).Event("spooled", session, nil)
	time.AfterFunc(1200*time.Millisecond, release)
	var all sync.WaitGroup
	other := trail.Recorder(record.Options{Strict: true})
	all.Go(func() { storetest.Check(t, other.Event("required", session, nil)) })
	if _, d := trail.Recorder(record.Options{Strict: true}).Begin(keyed("ls")); !d.Allows() {
		t.Error(d.Reason)
	}
	all.Wait()
	if records := trail.Records(); len(records) != 3 || records[0].Type != "spooled" {
		t.Errorf("%d entries", len(records))
	}
}

func TestWhatDoesNotFitIsAGapThatNamesItsSessions(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(quiet())
	_ = recorder.Event("start", session, nil)
	mend := trail.Break()
	_ = recorder.Event("fits", session, nil)
	filler := filepath.Join(filepath.Dir(spooled(t, trail)[0]), fmt.Sprintf("%019d-1-%d-X.events", 1, spool.MaxBytes))
	storetest.Check(t, os.WriteFile(filler, nil, 0o600))
	call, _ := recorder.Begin(record.Action{Labels: session, Name: "lost"})
	for i := range 40 {
		if recorder.Event("note", record.Labels{SessionID: fmt.Sprint("s", i%2)}, nil) == nil {
			t.Fatal("a loss gave no error")
		}
	}
	if b, _ := record.Waiting(trail.Dir()); b.Lost != 41 {
		t.Errorf("got %+v", b)
	}
	storetest.Check(t, os.Remove(filler))
	mend()
	call.End(ok)
	records := trail.Expect("start", "fits", "gap", "intent lost", "ok<3")
	gap := gapIn(t, records[2])
	if slices.Sort(gap.Sessions); gap.Lost != 41 || !slices.Equal(gap.Sessions, []string{"s", "s0", "s1"}) || !isLate(records[3]) {
		t.Errorf("got %+v", gap)
	}
}

func TestWithNoPlaceForASpoolTheProcessCountsItsLosses(t *testing.T) {
	trail := recordtest.New(t)
	storetest.Check(t, errors.Join(os.Unsetenv("HOME"), os.Unsetenv("XDG_CONFIG_HOME"), os.Unsetenv("AppData")))
	recorder := trail.Recorder(quiet())
	first, _ := recorder.Begin(record.Action{Name: "first"})
	mend := trail.Break()
	first.End(ok)
	second, _ := recorder.Begin(record.Action{Name: "second"})
	mend()
	second.End(ok)
	if gap := gapIn(t, trail.Expect("intent first", "gap", "intent second", "ok<2")[1]); gap.Lost != 2 {
		t.Errorf("got %+v", gap)
	}
}

func TestWhatCanNeverBeWrittenHoldsNothingUp(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(quiet())
	_ = recorder.Event("start", session, nil)
	mend := trail.Break()
	damaged, _ := recorder.Begin(record.Action{Labels: session, Name: "damaged"})
	damaged.End(ok)
	tooMany := slices.Repeat([]plan.Ref{{ID: objects.Sum(nil)}}, 1<<16)
	recorder.WriteAll([]record.Prepared{record.PrepareEvent(quiet().Redactor, quiet().Redactor, "invalid", session, nil, tooMany, false)})
	_ = recorder.Event("sound", session, nil)
	storetest.Check(t, os.Truncate(spooled(t, trail)[0], 100))
	mend()
	flush(t, trail)
	if gap := gapIn(t, trail.Expect("start", "ok", "sound", "gap")[3]); gap.Lost != 2 || len(gap.Reasons) != 2 {
		t.Errorf("got %+v", gap)
	}
}

func TestABadKeyFileCostsNoEvent(t *testing.T) {
	trail := recordtest.New(t)
	files, _ := filepath.Glob(filepath.Join(os.Getenv("DSM_KEY_DIR"), "*.pem"))
	key, err := os.ReadFile(files[0])
	storetest.Check(t, errors.Join(err, os.WriteFile(files[0], []byte("?"), 0o600)))
	for range 2 {
		_ = trail.Recorder(quiet()).Event("note", session, nil)
	}
	storetest.Check(t, os.WriteFile(files[0], key, 0o600))
	flush(t, trail)
	trail.Expect("note", "note")
}

func TestTheFirstReleasesNotesBecomeAGap(t *testing.T) {
	trail := recordtest.New(t)
	config, err := local.Dir()
	storetest.Check(t, err)
	name := objects.Sum([]byte(trail.Dir() + "\x00sessions"))
	notes := filepath.Join(config, "gaps", fmt.Sprintf("%x", name[:16]))
	storetest.Check(t, os.MkdirAll(notes, 0o700))
	storetest.Check(t, os.WriteFile(filepath.Join(notes, "20260301T100000.000000Z-A"), []byte("intent: no space"), 0o600))
	storetest.Check(t, os.WriteFile(filepath.Join(notes, "20260301T100001.000000Z-B"), nil, 0o600))
	if b, _ := record.Waiting(trail.Dir()); b.Lost != 2 {
		t.Errorf("got %+v", b)
	}
	for range 2 {
		_ = trail.Recorder(record.Options{}).Event("note", session, nil)
	}
	want := `{"lost":2,"first":"2026-03-01T10:00:00Z","last":"2026-03-01T10:00:01Z","reasons":["intent: no space","unknown"]}`
	if got := trail.Expect("gap", "note", "note")[0].Content; string(got) != want {
		t.Errorf("got %s", got)
	}
}

func TestARecorderGoesOnInTheSuccessor(t *testing.T) {
	trail := recordtest.New(t)
	recorder := trail.Recorder(record.Options{})
	held, _ := recorder.Begin(record.Action{Labels: session, Name: "held"})
	for _, name := range []string{"hooked", "cut", "closed"} {
		recorder.Begin(keyed(name))
	}
	_ = recorder.Answer(keyed("closed"), ok)
	_, err := seal.Drain((*repo.Repo)(trail.Store), recordtest.Shard, "")
	storetest.Check(t, err)
	held.End(ok)
	recorder.Begin(keyed("new"))
	_ = recorder.Answer(keyed("hooked"), ok)
	_ = recorder.CloseOpen(session, outcome(shape.Cancelled, ""))
	trail.Expect("intent held", "intent hooked", "intent cut", "intent closed", "ok<3", "ok<0", "ok<1", "cancelled<2")

	told := []record.Answered{{Action: keyed("closed"), Result: ok, Since: time.Now()}}
	for _, options := range []seal.Options{{}, {ArchiveDir: t.TempDir(), Prune: true}} {
		_, err = seal.Seal(t.Context(), (*repo.Repo)(trail.Store), recordtest.Shard, options)
		storetest.Check(t, errors.Join(err, recorder.Settle(told)))
	}
	var got []string
	for r, err := range trail.Log("sessions-2", chain.Query{}) {
		storetest.Check(t, err)
		got = append(got, r.Type)
	}
	if !slices.Equal(got, []string{"intent", "result"}) {
		t.Errorf("the successor has %q", got)
	}
}
