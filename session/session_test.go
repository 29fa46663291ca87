package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a repository whose handles stand for processes, with a clock to set.
type rig struct {
	*storetest.Repo
	t   *testing.T
	now time.Time
}

const day = 24 * time.Hour

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Repo: storetest.New(t), t: t, now: time.Date(2026, 3, 1, 23, 0, 0, 0, time.UTC)}
	r.Options.Now = func() time.Time { return r.now }
	return r
}

func (r *rig) open() *repo.Repo {
	s := r.Open(r.t)
	r.t.Cleanup(func() { _ = s.Close() })
	return (*repo.Repo)(s)
}

func (r *rig) start(o Options) string {
	id, _, err := NewRecorder(r.open(), "").Start(o)
	storetest.Check(r.t, err)
	return id
}

// TestRulesHoldAcrossProcesses plays random calls through two long-lived recorders
// and fresh ones, and requires the answers of a plain model from each.
func TestRulesHoldAcrossProcesses(t *testing.T) {
	r := newRig(t)
	type model struct {
		limits   Limits
		ended    bool
		admitted []time.Time
	}
	sessions, closed := map[string]*model{}, map[objects.ID]bool{}
	intents := []objects.ID{objects.Sum([]byte("unknown"))}
	handles := []*repo.Repo{r.open(), r.open()}
	recorders := []*Recorder{NewRecorder(handles[0], ""), NewRecorder(handles[1], ""), nil}
	random, denied := rand.New(rand.NewPCG(1, 1)), uint64(0)
	for step := range 400 {
		r.now = r.now.Add(time.Duration(random.IntN(40)) * time.Minute)
		recorders[2] = NewRecorder(handles[random.IntN(2)], "")
		rec, name := recorders[random.IntN(3)], fmt.Sprint("s", step/100+random.IntN(2))
		var got, want error
		m := sessions[name]
		if m == nil {
			want = repo.ErrNotFound
		} else if m.ended {
			want = repo.ErrRefused
		}
		switch roll := random.IntN(100); {
		case roll < 15:
			limits := Limits{ActionsPerDay: 4 * (len(sessions) % 3), Cooldown: time.Duration(len(sessions)%2) * time.Hour}
			if _, _, got = rec.Start(Options{ID: name, Limits: limits}); m == nil {
				sessions[name], want = &model{limits: limits}, nil
			} else {
				want = repo.ErrRefused
			}
		case roll < 17 && step%100 > 70:
			if _, got = rec.End(name, Details{}); m != nil {
				m.ended = true
			}
		case roll < 22:
			_, got = rec.Snapshot(name, step, Details{})
		case roll < 50:
			i, outcome := max(0, len(intents)-1-random.IntN(4)), []Outcome{OK, Paused}[random.IntN(2)]
			if _, got = rec.Confirm(intents[i].String(), Result{Outcome: outcome}); i == 0 {
				want = repo.ErrNotFound
			} else if want = nil; closed[intents[i]] {
				want = repo.ErrRefused
			}
			closed[intents[i]] = closed[intents[i]] || outcome == OK
		default:
			var id objects.ID
			if id, got = rec.Act(name, Intent{Action: "a"}); want != nil {
				break
			}
			today, cooling := 0, false
			for _, at := range m.admitted {
				if cooling = r.now.Sub(at) < m.limits.Cooldown; at.YearDay() == r.now.YearDay() {
					today++
				}
			}
			if cooling || m.limits.ActionsPerDay > 0 && today >= m.limits.ActionsPerDay {
				want, denied = repo.ErrRefused, denied+1
			} else {
				m.admitted, intents = append(m.admitted, r.now), append(intents, id)
			}
		}
		if !errors.Is(got, want) {
			t.Fatalf("step %d in %s: got %v, want %v", step, name, got, want)
		}
	}
	list, err := List(t.Context(), handles[0], "")
	storetest.Check(t, err)
	var recorded uint64
	for _, s := range list {
		if recorded += s.Denied; s.Ended != sessions[s.ID].ended {
			t.Errorf("session %s: ended is %v", s.ID, s.Ended)
		}
	}
	if denied < 20 || recorded != denied {
		t.Errorf("%d refusals are recorded, of %d", recorded, denied)
	}
	r.MustBeSound(t)
}

func TestRacingWritersShareOneLimitAndOneResult(t *testing.T) {
	r := newRig(t)
	name := r.start(Options{Limits: Limits{ActionsPerDay: 6}})
	first, err := NewRecorder(r.open(), "").Act(name, Intent{Action: "a"})
	storetest.Check(t, err)
	var acted, confirmed atomic.Int32
	var writers sync.WaitGroup
	for range 4 {
		rec := NewRecorder(r.open(), "")
		for range 3 {
			writers.Go(func() {
				if _, err := rec.Confirm(first.String(), Result{}); err == nil {
					confirmed.Add(1)
				}
				if _, err := rec.Act(name, Intent{Action: "a"}); err == nil {
					acted.Add(1)
				}
			})
		}
	}
	if writers.Wait(); acted.Load() != 5 || confirmed.Load() != 1 {
		t.Errorf("%d more actions and %d results were admitted, want 5 and 1", acted.Load(), confirmed.Load())
	}
}

func TestARefusalIsOneCommit(t *testing.T) {
	r := newRig(t)
	id, handle := r.start(Options{Limits: Limits{ActionsPerDay: 1}}), r.open()
	rec := NewRecorder(handle, "")
	_, err := rec.Act(id, Intent{Action: "first"})
	storetest.Check(t, err)
	if _, err := rec.Act(id, Intent{Action: "second"}); !errors.Is(err, repo.ErrRefused) {
		t.Fatal(err)
	}
	for line, err := range (*store.Store)(handle).Reader().Reflog(DefaultShard) {
		if storetest.Check(t, err); line.Size == 3 {
			t.Error("the refused intent was durable without its result")
		}
	}
	if _, err := rec.Confirm(DefaultShard+"@2", Result{}); !errors.Is(err, repo.ErrRefused) {
		t.Errorf("confirming the refused intent gave %v", err)
	}
}

func TestARecorderForgetsWhatWasTruncated(t *testing.T) {
	r := newRig(t)
	name, rec := r.start(Options{}), NewRecorder(r.open(), "")
	intent, err := rec.Act(name, Intent{Action: "a"})
	storetest.Check(t, err)
	other := r.open()
	_, err = upkeep.UpdateRef(t.Context(), (*store.Store)(other), DefaultShard, "sessions@0", upkeep.Truncation{Allow: true, Reason: "test"})
	storetest.Check(t, err)
	_, err = other.AppendAll(DefaultShard, []repo.Event{{Content: 1}, {Content: 2}})
	storetest.Check(t, err)
	if _, err := rec.Confirm(intent.String(), Result{}); !errors.Is(err, repo.ErrNotFound) {
		t.Errorf("confirming a cut intent gave %v", err)
	}
}

func TestRawArgumentsCannotAddMembers(t *testing.T) {
	r := newRig(t)
	name, rec := r.start(Options{}), NewRecorder(r.open(), "")
	if _, err := rec.Act(name, Intent{Action: "a", Args: json.RawMessage(`1,"action":"b"`)}); !errors.Is(err, repo.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestLimitsOutlastAClockThatSteps(t *testing.T) {
	const month = 30 * day
	type step struct {
		at time.Duration
		// wait is "" if the action is admitted.
		wait string
	}
	for name, c := range map[string]struct {
		limits Limits
		steps  []step
	}{
		"ahead, then right": {Limits{Cooldown: 30 * time.Second}, []step{
			{month, ""}, {0, "30s"}, {20 * time.Second, "10s"}, {time.Minute, ""}, {61 * time.Second, "29s"}, {time.Hour, ""},
		}},
		"back and forth": {Limits{Cooldown: 30 * time.Second}, []step{{0, ""}, {-time.Hour, "30s"}, {time.Second, "29s"}, {30 * time.Second, ""}}},
		"another day":    {Limits{ActionsPerDay: 1}, []step{{month, ""}, {0, ""}, {0, "1h0m0s"}, {day, ""}, {0, "1h0m0s"}, {month, "1h0m0s"}}},
	} {
		for _, fresh := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", new processes: ", fresh), func(t *testing.T) {
				r := newRig(t)
				start, id, rec := r.now, r.start(Options{Limits: c.limits}), NewRecorder(r.open(), "")
				for i, s := range c.steps {
					if r.now = start.Add(s.at); fresh {
						rec = NewRecorder(r.open(), "")
					}
					_, err := rec.Act(id, Intent{Action: "a"})
					if (err == nil) != (s.wait == "") || strings.TrimPrefix(fault.Hint(err), "try again in ") != s.wait {
						t.Fatalf("step %d: got %v (%s), want a wait of %q", i, err, fault.Hint(err), s.wait)
					}
				}
			})
		}
	}
}
