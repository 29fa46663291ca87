package report_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	model "github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern/audit"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// readings holds how each action stands, by each reader's account.
type readings struct {
	replay, audit map[objects.ID]string
	orphans       map[objects.ID]bool
	// The rest only count.
	status, page model.Counts
	// These are without the index, while it is built, and with it.
	sessions, stats [3]model.Counts
}

func (r *trail) read() (got readings) {
	t, ctx, s := r.t, r.t.Context(), r.admin
	got.replay, got.audit, got.orphans = map[objects.ID]string{}, map[objects.ID]string{}, map[objects.ID]bool{}
	storetest.Check(t, model.Replay(ctx, s, "", "", nil, func(step model.Step) error {
		if step.Entry.Type == shape.TypeIntent {
			got.replay[step.Entry.ID] = ""
		}
		for _, result := range step.Results {
			got.replay[step.Entry.ID] = shape.ParseResult(result.Content).Outcome
		}
		return nil
	}))
	for orphan, err := range index.Using(s).Orphans("", "", new(view.Doubts)) {
		storetest.Check(t, err)
		got.orphans[orphan.ID] = true
	}
	audited := must(audit.Run(ctx, s, must(audit.ParsePolicy([]byte(`{"forbidden_actions":["*"]}`))), audit.Period{}, verify.Options{}, r.now))
	for _, shard := range audited.Shards {
		for _, v := range shard.Violations {
			got.audit[v.Entry] = v.Outcome
		}
	}
	got.status = must(index.Using(s).Summarize(ctx, "sessions", new(view.Doubts))).Counts
	for i, x := range []*index.Index{index.Using(s), index.Building(s), index.Using(s)} {
		for _, session := range must(x.Sessions(ctx, index.Listing{}, new(view.Doubts))) {
			for label, n := range figures(&session.Counts) {
				*figures(&got.sessions[i])[label] += *n
			}
		}
		fold := must(model.NewStatsFold("", time.UTC, nil))
		storetest.Check(t, x.Facts(ctx, "", index.Filter{}, new(view.Doubts), fold.Add))
		got.stats[i] = must(fold.Stats()).Total.Counts
		got.stats[i].Entries, got.stats[i].Succeeded = 0, 0
	}
	page := r.page()
	for label, n := range figures(&got.page) {
		*n = must(strconv.ParseUint(regexp.MustCompile(`<dt>` + label + `</dt><dd>(\d+)</dd>`).FindStringSubmatch(page)[1], 10, 64))
	}
	got.status.Entries, got.status.Snapshots, got.status.Succeeded = 0, 0, 0
	// The page counts apart the outcomes that are unknown since they were erased.
	got.page.Unknown += must(strconv.ParseUint(regexp.MustCompile(`<dt>Outcome erased</dt><dd>(\d+)</dd>`).FindStringSubmatch(page)[1], 10, 64))
	return got
}

func figures(c *model.Counts) map[string]*uint64 {
	return map[string]*uint64{
		"Actions": &c.Actions, "Failed": &c.Failures, "Denied": &c.Denied, "No result": &c.Orphans,
		"Unknown": &c.Unknown, "Cancelled": &c.Cancelled, "Paused": &c.Paused,
	}
}

// agree requires each reader to find these outcomes, with "" for no result. An audit
// cannot name an erased action.
func (r *trail) agree(want map[objects.ID]string, errorEntries uint64, erased map[objects.ID]bool) {
	r.t.Helper()
	got, counts := r.read(), model.Counts{Actions: uint64(len(want)), Failures: errorEntries}
	labels := map[string]string{"": "No result", "tool_error": "Failed", "protocol_error": "Failed", "denied": "Denied", "unknown": "Unknown", "cancelled": "Cancelled", "paused": "Paused"}
	for id, outcome := range want {
		if outcome != shape.OK {
			*figures(&counts)[labels[outcome]]++
		}
		audited, listed := got.audit[id]
		if got.orphans[id] != (outcome == "") || listed == erased[id] || listed && audited != outcome {
			r.t.Errorf("%s ended %q; orphans lists it: %t, and audit says %q", id.Short(), outcome, got.orphans[id], audited)
		}
	}
	if !maps.Equal(got.replay, want) || uint64(len(got.orphans)) != counts.Orphans {
		r.t.Errorf("replay has %v and orphans %v, want %v", got.replay, got.orphans, want)
	}
	readers := map[string]model.Counts{"the report": got.page}
	for i := range got.sessions {
		readers[fmt.Sprint("session list ", i)], readers[fmt.Sprint("stats ", i)] = got.sessions[i], got.stats[i]
	}
	if len(must(verify.SessionShards(r.admin))) == 1 { // status reads one shard
		readers["status"] = got.status
	}
	for reader, got := range readers {
		if got != counts {
			r.t.Errorf("%s counts %+v, want %+v", reader, got, counts)
		}
	}
}

// newSession returns a trail on disk, where each pack that an erasure closes can have a part of the index.
func newSession(t *testing.T) *trail {
	r := &trail{t: t, now: time.Date(2026, 3, 2, 8, 0, 0, 0, time.UTC), session: "s"}
	r.admin = must(store.Init(t.TempDir(), store.InitOptions{Options: store.Options{KeyDir: t.TempDir(), Now: func() time.Time { return r.now }}}))
	r.agent = r.admin
	t.Cleanup(func() { _ = r.admin.Close() })
	return r
}

func TestASecondFinalResultIsNoSecondAction(t *testing.T) {
	r := newSession(t)
	intent := r.intend("pay", nil)
	r.confirm(intent, shape.ToolError, "first try")
	r.confirm(intent, shape.OK, "second try")
	r.agree(map[objects.ID]string{intent: shape.OK}, 0, nil)
	says(t, r.page(), "Result: tool error", "Result: ok", "!1 failed")
}

func TestAResultAnswersOnlyItsFirstLink(t *testing.T) {
	r := newSession(t)
	first, second := r.intend("pay", nil), r.intend("pay", nil)
	r.add("sessions", r.event(shape.TypeResult, shape.Result{Outcome: shape.OK}.Content(), first, second))
	r.agree(map[objects.ID]string{first: shape.OK, second: ""}, 0, nil)
}

func TestAResultInTheSuccessorAnswers(t *testing.T) {
	r := newSession(t)
	intent := r.intend("pay", nil)
	storetest.Check(t, enginetest.Seal(r.admin, "sessions"))
	r.add("sessions-2", r.event(shape.TypeResult, shape.Result{Outcome: shape.Denied}.Content(), intent))
	r.agree(map[objects.ID]string{intent: shape.Denied}, 0, nil)
}

func TestAResultInTheTenthShardAnswers(t *testing.T) {
	r := newSession(t)
	shard := view.SessionShard
	for closed := 1; closed < 9; closed++ {
		r.add(shard, r.event("note", closed))
		storetest.Check(t, enginetest.Seal(r.admin, shard))
		shard = view.Successor(closed)
	}
	intent := r.add(shard, r.event(shape.TypeIntent, shape.Intent{Action: "pay"}.Content()))
	storetest.Check(t, enginetest.Seal(r.admin, shard))
	r.add("sessions-10", r.event(shape.TypeResult, shape.Result{Outcome: shape.Denied}.Content(), intent))
	r.agree(map[objects.ID]string{intent: shape.Denied}, 0, nil)
}

func TestReadersAgreeOnAnyTrail(t *testing.T) {
	outcomes := []string{shape.OK, shape.OK, shape.Paused, shape.Paused, shape.ToolError, shape.ProtocolError, shape.Denied, shape.Cancelled, shape.Unknown}
	for seed := range uint64(25) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, random := newSession(t), rand.New(rand.NewPCG(seed, 14))
			r.options.MaxEntries = 1 + random.IntN(80)
			intents := []objects.ID{r.intend("first", nil)}
			want, erased := map[objects.ID]string{intents[0]: ""}, map[objects.ID]bool{}
			var errorEntries uint64
			for range 60 {
				r.session = fmt.Sprint("s", random.IntN(3))
				switch roll := random.IntN(20); {
				case roll < 7:
					id := r.intend(fmt.Sprint("a", roll), nil)
					if intents, want[id] = append(intents, id), ""; random.IntN(12) == 0 {
						r.erase(id, "asked")
						erased[id] = true
					}
				case roll < 17:
					var links []objects.ID
					for _, at := range random.Perm(len(intents))[:min(len(intents), random.IntN(4))] {
						links = append(links, intents[at])
					}
					if roll == 7 {
						links = append([]objects.ID{{1}}, links...)
					}
					outcome := outcomes[random.IntN(len(outcomes))]
					id := r.add("sessions", r.event(shape.TypeResult, shape.Result{Outcome: outcome}.Content(), links...))
					if random.IntN(12) == 0 {
						r.erase(id, "asked")
						outcome = shape.Unknown
					}
					if len(links) > 0 && roll != 7 {
						want[links[0]] = outcome
					}
				case roll == 17:
					r.gap(2, "disk full")
				case roll == 18:
					r.add("sessions", r.event(shape.TypeError, object{"message": "overloaded"}))
					errorEntries++
				default:
					r.add("sessions", r.event("note", shape.Result{Outcome: shape.OK}.Content(), intents[0]))
				}
			}
			r.agree(want, errorEntries, erased)
		})
	}
}
