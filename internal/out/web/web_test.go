package web_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/out/web"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/trust"
)

func TestLetsInOnlyWhoHasTheSecret(t *testing.T) {
	s := newSite(t)
	own := must(url.Parse(s.URL()))
	for _, c := range []struct {
		method, host, path string
		want               int
	}{
		{"GET", own.Host, own.Path, 200}, {"GET", "localhost:9", own.Path, 200}, {"GET", "rebound.example:" + own.Port(), own.Path, 403},
		{"GET", own.Host, "/", 403}, {"GET", own.Host, "/style.css", 403}, {"GET", own.Host, own.Path[:10] + "/pulse", 403}, {"POST", own.Host, own.Path, 405},
	} {
		request := must(http.NewRequest(c.method, "http://"+own.Host+c.path, nil))
		request.Host = c.host
		answer, err := http.DefaultClient.Do(request)
		storetest.Check(t, err)
		if _ = answer.Body.Close(); answer.StatusCode != c.want || answer.Header.Get("Referrer-Policy") != "no-referrer" || len(answer.Cookies()) > 0 {
			t.Errorf("%+v: %s %v", c, answer.Status, answer.Header)
		}
	}
	if _, err := web.Listen(":0", web.Options{}); err == nil {
		t.Error("it listens beyond loopback")
	}
}

func TestShowsTheSample(t *testing.T) {
	s, sample := sampleSite(t)
	s.crawl(intact, 6)
	s.says("sessions?tool=issue_credit", "Sessions 1 ", "charged twice")
	s.says("sessions?file=cart&outcome=failed&agent=claude", "Sessions 1 ", "a cent short")
	s.says("decisions", "Held calls", "250.00 EUR", "Refund order 1042 in full.", "delete_account denied")
	s.says("integrity", "operations sessions The content of entry", "a customer pasted a card number", "no space left on device", "holds")
	s.says("search?q=4111", "No match")
	s.says("file?path=shop/cart.py", "VAT_PERCENT = 20", "Let a cart take a discount code")
	_, receipt := s.get("receipt?id=sessions@3")
	if result := must(trust.VerifyReceipt(t.Context(), []byte(receipt), trust.VerifyOptions{})); result.Shard != "sessions" || !result.OK {
		t.Errorf("the receipt: %+v", result)
	}

	writer := must(sample.Open())
	defer writer.Close()
	var tar bytes.Buffer
	made, name := must(bundle.Write(t.Context(), &tar, writer, report.Options{Options: verify.Options{Shards: []string{"sessions"}}})), filepath.Join(t.TempDir(), "b.tar")
	storetest.Check(t, os.WriteFile(name, tar.Bytes(), 0o400))
	b := serve(t, web.Options{Path: name, Verify: verify.Options{Keys: []keys.Public{made.Key}}})
	b.crawl(intact, 3)
	// A link of one viewer's opens in another.
	b.says("search?q="+url.QueryEscape(s.URL()+"step?id="+must(writer.Resolve("sessions@1")).ID.String()), "Start a cart module", "12 passed")
	overwrite(t, name, bytes.Replace(tar.Bytes(), []byte("Audit report"), []byte("Audit rePort"), 1))
	b.crawl(altered, 1)

	stranger := serve(t, web.Options{Path: sample.Dir, Open: sample.Open, Verify: verify.Options{Keys: []keys.Public{keys.Generate().Public()}}})
	stranger.says("step?id=sessions@1", "signer is not trusted", "not verified")
	stranger.says("entry?id=sessions@1", "not verified", "!Download a receipt")
	stranger.says("file?path=shop/cart.py", "no line is given an author")
}

func TestAChangedByteShowsAtOnce(t *testing.T) {
	s := newSite(t)
	s.says("", "Nothing is recorded yet", "dsm hook install")
	s.crawl("Nothing is recorded yet", 1)
	for _, words := range []string{"first", "second", "third"} {
		s.add(shape.TypePrompt, words)
	}
	s.says("session?id=s-1", intact, "second")
	s.alter("second", "FORGED")
	s.says("session?id=s-1", altered, "The record breaks at sessions@1", "packs/sessions/open.pack", "third", "!FORGED")
	s.says("sessions", "not verified")
	s.crawl(altered, 3)
	s.alter("FORGED", "second")
	s.says("session?id=s-1", intact, "!not verified")

	journal := filepath.Join(s.dir, "packs", "_journal", "open.pack")
	overwrite(t, journal, bytes.Replace(must(os.ReadFile(journal)), []byte("dsm.invalid"), []byte("dsm.invaliD"), 1))
	s.crawl("The record", 1)
	s.says("", "!"+intact)
}

// Whatever is done to the files while they grow, the viewer says what a verification of all does.
func TestAppendsAreCheckedAsAVerificationWould(t *testing.T) {
	s := newSite(t)
	s.add(shape.TypePrompt, "first")
	s.says("session?id=s-1", "1 of 1 entry")
	whole := s.Verification()
	s.add(shape.TypePrompt, "second")
	if s.says("session?id=s-1", "2 of 2 entries", "second"); s.Verification() != whole {
		t.Error("an append cost a verification of all")
	}
	for _, file := range []string{"packs/sessions/open.pack", "pins/sessions", "refs/sessions"} {
		name := filepath.Join(s.dir, file)
		for i := range 40 {
			before := len(must(os.ReadFile(name)))
			s.add("note", i)
			s.add("note", i)
			sound := must(os.ReadFile(name))
			damaged, start := bytes.Clone(sound), before%len(sound)
			switch i {
			case 0:
				damaged = append(damaged, "more\n"...)
			case 1:
				damaged = damaged[:len(damaged)-9]
			case 2:
				damaged[start/2] ^= 1
			default:
				damaged[start+(len(sound)-start-1)*(i-3)/36] ^= 1
			}
			overwrite(t, name, damaged)
			auditor := must(store.Open(s.dir, store.Options{}))
			want := must(auditor.Verify(t.Context(), verify.Options{})).Status
			storetest.Check(t, auditor.Close())
			if _, strip := s.get("verdict"); !strings.Contains(strip, `data-status="`+string(want)) {
				t.Errorf("%s, change %d: want %s, got %s", file, i, want, strip)
			}
			overwrite(t, name, sound)
			s.says("verdict", intact)
		}
	}
}

func TestALongSessionComesInPages(t *testing.T) {
	s := newSite(t)
	var events []store.Event
	for i := range 450 {
		events = append(events, store.Event{Type: shape.TypePrompt, SessionID: "s-1", Body: store.Text(fmt.Appendf(nil, "turn %d.", i))})
	}
	must(s.writer.Append("sessions", events...))
	intent := s.add(shape.TypeIntent, shape.Intent{Action: "pay"}.Content())
	s.session = "" // a result need not name its session
	result := s.add(shape.TypeResult, shape.Result{Outcome: shape.ToolError, Value: []byte(`"declined"`)}.Content(), intent)
	s.says("session?id=s-1", "Steps 1 to 200 of 451", "turn 199.", "!turn 200.", "Next failure")
	s.says("step?id="+result.String(), "Steps 401 to 451 of 451", "pay declined")
}

func TestShowsNoFileThatTheTrailDoesNotHold(t *testing.T) {
	s := newSite(t)
	secret := filepath.Join(filepath.Dir(s.dir), ".env")
	storetest.Check(t, os.WriteFile(secret, []byte("PASSWORD\n"), 0o600))
	for _, path := range []string{".env", secret} {
		s.add(shape.TypeFileChange, shape.FileChange{Path: path, After: shape.FileVersion{Exists: true}, NoDiff: shape.NoDiffIgnored}.Content())
		s.says("file?path="+url.QueryEscape(path), shape.NoDiffIgnored, "!PASSWORD")
	}
}

func TestAChangeIsHeadedByItsOwnPrompt(t *testing.T) {
	s := newSite(t)
	s.add(shape.TypePrompt, "Look around.")
	s.add(shape.TypePrompt, "Write it down.")
	intent := s.add(shape.TypeIntent, shape.Intent{Action: "Write"}.Content())
	s.add(shape.TypeFileChange, shape.FileChange{Path: "a", After: shape.FileVersion{Exists: true}, NoDiff: shape.NoDiffIgnored}.Content(), intent)
	s.says("file?path=a", "Write it down.", "!Look around.")
}

func TestTheStartOfAnIDFindsItsSession(t *testing.T) {
	s := newSite(t)
	for _, s.session = range []string{"e44d61f3-5f03", "e44d61f3-77aa"} {
		s.add(shape.TypePrompt, "hello")
	}
	s.says("search?q=e44d61f3-7", "Sessions / e44d61f3-77aa")
	s.says("search?q=e44d61f3", "Results for")
}

func TestWhatABundleWithholdsIsNotCalledErased(t *testing.T) {
	s := newSite(t)
	for _, s.session = range []string{"s-1", "s-2"} {
		s.add(shape.TypeIntent, shape.Intent{Action: "pay"}.Content())
	}
	var tar bytes.Buffer
	must(bundle.Write(t.Context(), &tar, s.writer, report.Options{Session: "s-1"}))
	name := filepath.Join(t.TempDir(), "b.tar")
	storetest.Check(t, os.WriteFile(name, tar.Bytes(), 0o400))
	b := serve(t, web.Options{Path: name})
	b.says("", "1 entry withheld", "!rased")
	b.says("session?id=s-2", "1 withheld", "!rased")
}

func TestAFailureLeadsWithItsReason(t *testing.T) {
	s := newSite(t)
	intent := s.add(shape.TypeIntent, shape.Intent{Action: "Edit"}.Content())
	s.add(shape.TypeResult, shape.Result{Outcome: shape.ToolError, Value: []byte(`"<tool_use_error>No match</tool_use_error>"`)}.Content(), intent)
	s.says("entries?outcome=failed", "Failed No match")
}

func TestASessionThatIsNotShownTakesLittleRoom(t *testing.T) {
	const sessions, most = 30_000, 250 // with its ID, and what pairs its intent with a result
	s, events := newSite(t), make([]store.Event, sessions)
	for i := range events {
		events[i] = store.Event{Type: shape.TypeIntent, SessionID: fmt.Sprintf("%036d", i)}
	}
	must(s.writer.Append("sessions", events...))
	testenv.LiveBytes() // a pool's buffers outlast one collection
	before := testenv.LiveBytes()
	if _, page := s.get("sessions?sort=-time"); !strings.Contains(page, fmt.Sprintf("%036d", 0)) {
		t.Error("the first session is not listed")
	}
	testenv.LiveBytes()
	if each := (testenv.LiveBytes() - before) / sessions; each > most {
		t.Errorf("each session takes %d bytes", each)
	}
}
