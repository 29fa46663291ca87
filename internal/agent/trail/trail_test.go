package trail

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

const shard = "sessions"

var epoch = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// history is a shard held in memory too, so that tests can answer by brute force.
type history struct {
	*store.Store
	records []*objects.Record
	byID    map[objects.ID]*objects.Record
	results map[objects.ID][]*objects.Record
}

// newTrail is longer than a window. Its results come soon or very late,
// twice or never, and some lack their intent's session or any intent.
func newTrail(t *testing.T) *history {
	tr := &history{Store: storetest.InMemory(t), byID: map[objects.ID]*objects.Record{}, results: map[objects.ID][]*objects.Record{}}
	random := rand.New(rand.NewPCG(4, 4))
	intents := []store.Event{{Links: []objects.ID{{1}}}}
	for commit := range 50 {
		events := make([]store.Event, 100)
		for i := range events {
			e := store.Event{Type: shape.TypeIntent, SessionID: fmt.Sprint("s", random.IntN(5))}
			e.Content = shape.Intent{Action: fmt.Sprint("a", random.IntN(3))}.Content()
			if roll := random.IntN(20); roll < 9 {
				if e = intents[len(intents)-1-random.IntN(min(len(intents), 60))]; roll == 0 {
					e = intents[random.IntN(min(len(intents), 100))]
				} else if roll == 1 {
					e.SessionID = ""
				}
				e.Type, e.Content = shape.TypeResult, shape.Result{Outcome: []string{"ok", "paused", "tool_error", "cancelled", "unknown", "denied"}[random.IntN(6)]}.Content()
			} else if roll == 9 {
				e.Type = shape.TypeSnapshot
			} else if roll == 10 {
				e.Type = shape.TypeError
			}
			e.Time = epoch.Add(time.Duration(100*commit+i) * time.Second)
			events[i] = e
		}
		ids, err := tr.Append(shard, events...)
		storetest.Check(t, err)
		for i, e := range events {
			if e.Type == shape.TypeIntent {
				intents = append(intents, store.Event{SessionID: e.SessionID, Links: ids[i : i+1]})
			}
		}
	}
	for r, err := range tr.Log(shard, chain.Query{}) {
		storetest.Check(t, err)
		if tr.records, tr.byID[r.ID] = append(tr.records, r), r; r.Type == shape.TypeResult {
			tr.results[r.Links[0]] = append(tr.results[r.Links[0]], r)
		}
	}
	return tr
}

func (tr *history) seqs(keep func(*objects.Record) bool) (seqs []uint64) {
	for _, r := range slices.Backward(tr.records) {
		if keep(r) {
			seqs = append(seqs, r.Seq)
		}
	}
	return seqs
}

func sameSeqs(t *testing.T, records func(func(*objects.Record, error) bool), want []uint64) {
	t.Helper()
	var got []uint64
	for r, err := range records {
		if storetest.Check(t, err); r.Content == nil {
			t.Fatalf("entry %d came without its content", r.Seq)
		}
		got = append(got, r.Seq)
	}
	if len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("got %d entries, want %d: %.5v, %.5v", len(got), len(want), got, want)
	}
}

func TestAgainstBruteForce(t *testing.T) {
	tr := newTrail(t)
	for _, session := range []string{"", "s2"} {
		in := func(r *objects.Record) bool { return session == "" || r.SessionID == session }
		t.Run("replay "+session, func(t *testing.T) { tr.checkReplay(t, session, in) })
	}
	t.Run("sessions", tr.checkSessions)
	t.Run("filters", tr.checkFilters)
}

func (tr *history) checkReplay(t *testing.T, session string, in func(*objects.Record) bool) {
	var got, want []string
	for _, r := range tr.records {
		if in(r) && (r.Type != shape.TypeResult || tr.byID[r.Links[0]] == nil) {
			text, err := json.Marshal(Step{Entry: r, Results: tr.results[r.ID]})
			storetest.Check(t, err)
			want = append(want, string(text))
		}
	}
	storetest.Check(t, Replay(t.Context(), tr.Store, shard, session, nil, func(s Step) error {
		got = append(got, string(s.AppendJSON(nil)))
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the %d steps differ from the %d expected", len(got), len(want))
	}
}

func (tr *history) checkSessions(t *testing.T) {
	want := map[string]Counts{}
	for _, r := range tr.records {
		c, results := want[r.SessionID], tr.results[r.ID]
		switch c.Entries++; r.Type {
		case shape.TypeSnapshot:
			c.Snapshots++
		case shape.TypeIntent:
			if c.Actions++; results == nil {
				c.Orphans++
				break
			}
			counts := map[string]*uint64{"ok": &c.Succeeded, "tool_error": &c.Failures, "denied": &c.Denied, "cancelled": &c.Cancelled, "paused": &c.Paused, "unknown": &c.Unknown}
			if n := counts[shape.ParseResult(results[len(results)-1].Content).Outcome]; n != nil {
				*n++
			}
		case shape.TypeError:
			c.Failures++
		}
		want[r.SessionID] = c
	}
	var fold SessionFold
	answers := Answers{}
	for _, r := range slices.Backward(tr.records) {
		fold.Add(new(answers.FactOf(r)))
	}
	sessions := fold.Sessions()
	for _, s := range sessions {
		if s.Counts != want[s.ID] {
			t.Errorf("%s: got %+v, want %+v", s.ID, s.Counts, want[s.ID])
		}
	}
	if len(sessions) != 5 {
		t.Errorf("%d sessions", len(sessions))
	}
}

func (tr *history) checkFilters(t *testing.T) {
	for _, c := range []struct {
		q        chain.Query
		outcomes []string
	}{
		{chain.Query{}, nil},
		{chain.Query{Last: 7}, []string{"tool_error"}},
		{chain.Query{Since: epoch.Add(4000 * time.Second), Until: epoch.Add(4500 * time.Second)}, nil},
		{chain.Query{Session: "s1", Last: 40, To: 3000}, nil},
	} {
		c.q.NewestFirst = true
		want := tr.seqs(func(r *objects.Record) bool {
			intent := r
			if r.Type == shape.TypeResult {
				intent = tr.byID[r.Links[0]]
			}
			return c.q.Matches(r) && intent != nil && intent.Type == shape.TypeIntent && shape.ParseIntent(intent.Content).Action == "a1" &&
				(c.outcomes == nil || shape.ParseResult(r.Content).Outcome == c.outcomes[0])
		})
		if c.q.Last > 0 {
			want = want[:c.q.Last]
		}
		storetest.Check(t, Narrow(tr.Store, shard, &c.q, []string{"a1"}, c.outcomes, nil))
		sameSeqs(t, tr.Log(shard, c.q), want)
	}
}

func TestAFilterTakesResultsWrittenAfterItWasMade(t *testing.T) {
	s := storetest.New(t).Open(t)
	defer s.Close()
	intent := func(action string) store.Event {
		return store.Event{Type: shape.TypeIntent, Body: objects.Body{Content: shape.Intent{Action: action}.Content()}}
	}
	ids, err := s.Append(shard, intent("a"), intent("b"))
	storetest.Check(t, err)
	var q chain.Query
	storetest.Check(t, Narrow(s, shard, &q, []string{"b"}, nil, nil))
	_, err = s.Append(shard, store.Event{Type: shape.TypeResult, Links: ids[:1]}, store.Event{Type: shape.TypeResult, Links: ids[1:]})
	storetest.Check(t, err)
	sameSeqs(t, s.Log(shard, q), []uint64{1, 3})
}
