package anchor_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

var witnesses = map[string]func(testing.TB, string) *anchortest.Witness{"dsm": anchortest.StartWitness, "litewitness": anchortest.StartLitewitness}

// overtaken has work done before the witness sees the next request.
func overtaken(t *testing.T, w *anchortest.Witness, work func()) {
	overtake, forward := sync.OnceFunc(work), httputil.NewSingleHostReverseProxy(must(url.Parse(w.URL)))
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		overtake()
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(slow.Close)
	w.URL = slow.URL
}

func policyOf(text string) *anchor.Policy { return must(anchor.ParsePolicy([]byte(text))) }

func outcome(t *testing.T, r *anchortest.Repo, options anchor.WitnessOptions, want anchor.Outcome, class error) {
	t.Helper()
	w, err := anchor.Witness(t.Context(), r.Repo, options)
	if w == nil || w.Replies[0].Outcome != want || !errors.Is(err, class) {
		t.Fatalf("got %+v and %v, want %s", w, err, want)
	}
}

func TestWitnessesCosignOneHistory(t *testing.T) {
	for name, start := range witnesses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, r := start(t, "w"), anchortest.NewRepo(t, "a").Add("s", "one")
			options := anchor.WitnessOptions{Policy: policyOf(w.Line() + "quorum w")}
			outcome(t, r, options, anchor.Unregistered, repo.ErrRefused)
			w.Register(must(anchor.LogKey(r.Repo)))
			outcome(t, r, options, anchor.Cosigned, nil)
			old := r.Copy()
			outcome(t, r.Add("s", "two"), options, anchor.Cosigned, nil)
			outcome(t, r, options, anchor.Cosigned, nil)

			outcome(t, old, anchor.WitnessOptions{Policy: options.Policy, CheckOnly: true}, anchor.Rollback, repo.ErrDamaged)
			outcome(t, old, options, anchor.Rollback, repo.ErrDamaged)
			outcome(t, old.Add("s", "not two"), options, anchor.Fork, repo.ErrDamaged)
			outcome(t, old.Add("s", "three"), options, anchor.Fork, repo.ErrDamaged)

			_, _, err := r.Engine.RotateKey(t.Context(), "", "")
			storetest.Check(t, err)
			outcome(t, r.Add("s", "three"), options, anchor.Unregistered, repo.ErrRefused)
			w.Register(must(anchor.LogKey(r.Repo)))
			outcome(t, r, options, anchor.Cosigned, nil)

			report := must(anchor.Verify(t.Context(), r.Add("s", "four").Repo, anchor.VerifyOptions{Policy: options.Policy}))
			if s := report.Shards[0]; !report.OK() || s.Witnessed.Entries != 3 || s.Witnessed.Trust != verdict.TrustPinned || s.Unanchored != 1 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestQuorumOutageAndFork(t *testing.T) {
	t.Parallel()
	a, b, down := anchortest.StartWitness(t, "a"), anchortest.StartWitness(t, "b"), anchortest.StartWitness(t, "down")
	broken := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer broken.Close()
	down.URL = broken.URL
	r := anchortest.NewRepo(t, "a").Add("s", "one")
	fork := r.Copy().Add("s", "other")
	a.Register(must(anchor.LogKey(r.Repo)))
	b.Register(must(anchor.LogKey(r.Repo)))

	both := policyOf(down.Line() + a.Line() + "group g all a down\nquorum g")
	w, err := anchor.Witness(t.Context(), r.Add("s", "two").Repo, anchor.WitnessOptions{Policy: both})
	if w.Quorum || w.Replies[0].Outcome != anchor.Unavailable || err == nil || errors.Is(err, repo.ErrDamaged) || errors.Is(err, repo.ErrRefused) {
		t.Errorf("in an outage: %+v, %v", w, err)
	}
	if report := must(anchor.Verify(t.Context(), r.Repo, anchor.VerifyOptions{Policy: both})); report.Status != verdict.Untrusted {
		t.Errorf("one of two cosignatures gives %s", report.Status)
	}
	outcome(t, r, anchor.WitnessOptions{Policy: policyOf(down.Line() + a.Line() + "group g any a down\nquorum g")}, anchor.Unavailable, nil)
	// The quorum is met by b, which has seen nothing yet.
	outcome(t, fork, anchor.WitnessOptions{Policy: policyOf(a.Line() + b.Line() + "group g any a b\nquorum g")}, anchor.Fork, repo.ErrDamaged)
}

func TestARunThatIsOvertakenIsNoRollback(t *testing.T) {
	t.Parallel()
	w, r := anchortest.StartWitness(t, "w"), anchortest.NewRepo(t, "a").Add("s", "one")
	w.Register(must(anchor.LogKey(r.Repo)))
	direct := anchor.WitnessOptions{Policy: policyOf(w.Line() + "quorum w")}
	overtaken(t, w, func() { must(anchor.Witness(t.Context(), r.As("a").Add("s", "two").Repo, direct)) })
	outcome(t, r, anchor.WitnessOptions{Policy: policyOf(w.Line() + "quorum w")}, anchor.Cosigned, nil)
}

func TestDamageToStoredEvidenceShows(t *testing.T) {
	t.Parallel()
	authority, roots := anchortest.StartAuthority(t)
	w, r := anchortest.StartWitness(t, "w"), anchortest.NewRepo(t, "a").Add("s", "one")
	w.Register(must(anchor.LogKey(r.Repo)))
	must(anchor.Witness(t.Context(), r.Repo, anchor.WitnessOptions{Policy: policyOf(w.Line() + "quorum w")}))
	must(anchor.Timestamp(t.Context(), r.Repo, anchor.TimestampOptions{URL: authority.URL, Roots: roots}))
	files := must(filepath.Glob(filepath.Join(r.Engine.Dir(), "anchors", "*")))
	if len(files) != 3 {
		t.Fatalf("stored %q", files)
	}
	for _, file := range files {
		sound := must(os.ReadFile(file))
		for _, at := range []int{0, len(sound) / 2, len(sound) - 1} {
			sound[at] ^= 1
			storetest.Check(t, os.WriteFile(file, sound, 0o600))
			sound[at] ^= 1
			if must(anchor.Verify(t.Context(), r.Repo, anchor.VerifyOptions{})).OK() || must(r.Fsck(t.Context(), repo.VerifyOptions{})).OK() {
				t.Errorf("byte %d of %s went unnoticed", at, filepath.Base(file))
			}
		}
		storetest.Check(t, os.WriteFile(file, sound, 0o600))
	}
}
