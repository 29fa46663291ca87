package anchor_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/verdict"
)

// witnessed returns a repository of one entry that w has cosigned, and a step that has it cosign again.
func witnessed(t *testing.T, w *anchortest.Witness) (*anchortest.Repo, func(*anchortest.Repo)) {
	r, options := anchortest.NewRepo(t, "a").Add("s", "one"), anchor.WitnessOptions{Policy: policyOf(w.Line() + "quorum w")}
	w.Register(must(anchor.LogKey(r.Repo)))
	cosign := func(r *anchortest.Repo) { t.Helper(); outcome(t, r, options, anchor.Cosigned, nil) }
	cosign(r)
	return r, cosign
}

func asking(t *testing.T, w *anchortest.Witness, r *anchortest.Repo, want ...verdict.WitnessOutcome) *verdict.Report {
	t.Helper()
	report := must(anchor.Verify(t.Context(), r.Repo, anchor.VerifyOptions{Policy: policyOf(w.Line() + "quorum w")}))
	got := report.Witnesses.Answers[0]
	if !slices.Contains(want, got.Outcome) || report.OK() != (got.Outcome != verdict.WitnessFork && got.Outcome != verdict.WitnessRollback) {
		t.Errorf("%s with %+v, want %s", report.Status, got, want)
	}
	return report
}

func checkpointed(t *testing.T, r *anchortest.Repo) *anchortest.Repo {
	must(anchor.Create(t.Context(), r.Repo))
	return r
}

func TestAVerdictAsksTheWitnesses(t *testing.T) {
	for name, start := range witnesses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := start(t, "w")
			r, cosign := witnessed(t, w)
			old := r.Copy()
			asking(t, w, r, verdict.WitnessAgrees)

			// Asking moves no witness on, or a copy could cut its home off.
			ahead := checkpointed(t, r.Copy().Add("s", "not two"))
			if line := asking(t, w, ahead, verdict.WitnessAgrees).Headline().String(); !strings.Contains(line, "; 1 not witnessed") {
				t.Errorf("the first line is %q", line)
			}
			unstored := checkpointed(t, r.Add("s", "two")).Copy()
			cosign(r)
			asking(t, w, unstored, verdict.WitnessAgrees)
			asking(t, w, old, verdict.WitnessRollback)
			asking(t, w, ahead, verdict.WitnessFork)

			// A longer journal with no checkpoint of the witness's size hides nothing.
			asking(t, w, old.Add("t", "x").Add("u", "x"), verdict.WitnessFork, verdict.WitnessRollback)
			asking(t, w, checkpointed(t, old), verdict.WitnessFork)

			// Neither a key that the witness does not know yet nor a lost file is an alarm.
			last := must(filepath.Glob(filepath.Join(unstored.Engine.Dir(), "anchors", "*.checkpoint")))[1]
			checkpointed(t, unstored.Add("s", "three"))
			rotated := r.Copy()
			_, _, err := rotated.Engine.RotateKey(t.Context(), "", "")
			storetest.Check(t, err)
			asking(t, w, checkpointed(t, rotated.Add("s", "three")), verdict.WitnessAgrees)
			storetest.Check(t, os.Remove(last))
			asking(t, w, unstored, verdict.WitnessAgrees)
		})
	}
}

func TestAWitnessThatFailsIsAskedOnceAndFailsNothing(t *testing.T) {
	t.Parallel()
	w := anchortest.StartWitness(t, "w")
	r, _ := witnessed(t, w)
	var requests atomic.Int32
	busy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	w.URL = busy.URL
	for range 2 { // busy, then gone
		if line := asking(t, w, r, verdict.WitnessUnavailable).Headline().String(); !strings.Contains(line, "no witness answered") || requests.Load() != 1 {
			t.Errorf("after %d requests the first line is %q", requests.Load(), line)
		}
		busy.Close()
	}
}

func TestAVerdictThatIsOvertakenIsNoRollback(t *testing.T) {
	t.Parallel()
	w := anchortest.StartWitness(t, "w")
	r, cosign := witnessed(t, w)
	overtaken(t, w, func() { cosign(r.As("a").Add("s", "two")) })
	asking(t, w, r, verdict.WitnessAgrees)
}
