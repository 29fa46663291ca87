package report_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type object = map[string]any

// trail is a repository with a clock of its own.
type trail struct {
	t  testing.TB
	fs *crashfs.FS
	// admin and agent are handles that sign as those.
	admin, agent    *store.Store
	now             time.Time
	session, source string
	options         report.Options
}

func newTrail(t testing.TB, origin, admin string) *trail {
	r := &trail{t: t, fs: crashfs.New(), now: time.Date(2026, 3, 2, 8, 0, 0, 0, time.UTC)}
	options := store.Options{KeyDir: t.TempDir(), Agent: admin, Now: func() time.Time { return r.now }}
	r.admin = must(store.InitFS(r.fs, store.InitOptions{Options: options, Origin: origin}))
	r.agent, r.options.Keys = r.admin, []keys.Public{must(r.admin.Reader().RootKey())}
	t.Cleanup(func() { _ = r.admin.Close() })
	return r
}

// enrol registers an agent under a policy, and has it sign from then on.
func (r *trail) enrol(name, policy string) {
	key := keys.Generate()
	must(govern.Register(r.t.Context(), r.admin, govern.Enrolment{Agent: name, Key: key.Public(), Shards: []string{"sessions", "agent_memory"}}))
	must(govern.SetPolicy(r.t.Context(), r.admin, "", must(govern.ParsePolicy([]byte(policy)))))
	r.agent, r.source = must(store.OpenFS(r.fs, store.Options{Key: key, Now: func() time.Time { return r.now }})), name
	r.t.Cleanup(func() { _ = r.agent.Close() })
}

func (r *trail) event(kind string, content any, links ...objects.ID) store.Event {
	r.now = r.now.Add(340 * time.Millisecond)
	return store.Event{Type: kind, SessionID: r.session, Source: r.source, Links: links, Time: r.now, Body: must(store.Marshal(content, nil))}
}

func (r *trail) add(shard string, e store.Event) objects.ID { return must(r.agent.Append(shard, e))[0] }

func (r *trail) intend(action string, args any) objects.ID {
	r.now = r.now.Add(4 * time.Second)
	return r.add("sessions", r.event(shape.TypeIntent, shape.Intent{Action: action, Args: must(json.Marshal(args))}.Content()))
}

func (r *trail) confirm(intent objects.ID, outcome string, value any) objects.ID {
	return r.add("sessions", r.event(shape.TypeResult, shape.Result{Outcome: outcome, Value: must(json.Marshal(value))}.Content(), intent))
}

func (r *trail) act(action string, args any, outcome string, value any) objects.ID {
	return r.confirm(r.intend(action, args), outcome, value)
}

// ask is act under the policy.
func (r *trail) ask(action string, args, value any) objects.ID {
	intent := r.intend(action, args)
	d := must(govern.Gate(record.Composer{Store: r.agent}, "sessions", record.Action{Name: action, Labels: record.Labels{SessionID: r.session}}, intent))
	if d.Allows() {
		return r.confirm(intent, shape.OK, value)
	}
	return r.confirm(intent, d.Outcome, object{"reason": d.Reason})
}

// think records a memory record that cites source, unless that is zero.
func (r *trail) think(kind, statement string, confidence float64, source objects.ID, dependsOn ...objects.ID) objects.ID {
	content := shape.Memory{Statement: statement}
	if confidence > 0 {
		content.Confidence = &confidence
	}
	for _, id := range dependsOn {
		content.DependsOn = append(content.DependsOn, id.String())
	}
	if !source.IsZero() {
		content.SourceRefs = []shape.SourceRef{{Shard: "sessions", Entry: source.String()}}
	}
	return r.add("agent_memory", r.event(kind, content, dependsOn...))
}

func (r *trail) erase(id objects.ID, reason string) {
	storetest.Check(r.t, enginetest.Erase(r.admin, seal.EraseOptions{Revs: []string{id.String()}, Reason: reason}))
}

// witness has a checkpoint cosigned, and returns a policy that believes it.
func (r *trail) witness(name string) *checkpoint.Policy {
	anchor, key := must(enginetest.Checkpoint(r.admin)), keys.Generate()
	vkey := checkpoint.WitnessKeyOf(name, key.Public())
	cosigned := anchor.Checkpoint.With(anchor.Checkpoint.Cosign(name, key, r.now))
	storetest.Check(r.t, anchor.AddCosignature(*must(cosigned.CosignedBy(must(checkpoint.ParseWitnessKey(vkey))))))
	return must(checkpoint.ParsePolicy([]byte("witness w " + vkey + "\nquorum w\n")))
}

func (r *trail) page() string {
	r.t.Helper()
	var page bytes.Buffer
	r.options.Now = r.now
	s := r.admin
	if r.fs != nil {
		s = must(store.OpenFS(r.fs.ReadOnly(), store.Options{}))
	}
	_, err := report.Write(r.t.Context(), &page, s, r.options)
	storetest.Check(r.t, err)
	return page.String()
}

// alter changes text in a shard's open pack, where small commits are not compressed.
func (r *trail) alter(shard, old, replacement string) {
	r.t.Helper()
	name := "packs/" + shard + "/open.pack"
	data := string(r.fs.Files()[name])
	if !strings.Contains(data, old) {
		r.t.Fatalf("%s does not hold %q", name, old)
	}
	storetest.Overwrite(r.t, r.fs, name, []byte(strings.Replace(data, old, replacement, 1)))
}

// supportDay is an invented day of a support agent, with one of everything.
func supportDay(t testing.TB) *trail {
	r, random := newTrail(t, "example.com/support", "operations"), rand.New(rand.NewPCG(1, 2))
	r.enrol("support-agent", `{"agents":["support-agent"],"forbidden_actions":["delete_*"],"approval_required":["issue_credit"]}`)
	var none objects.ID
	for i := range 40 {
		order := 1000 + 7*i
		r.session, r.now = fmt.Sprintf("ticket-%d", 4100+i), r.now.Add(time.Duration(1+random.IntN(24))*time.Minute)
		r.add("sessions", r.event(shape.TypeStart, object{}))
		found := r.act("find_order", object{"order": order}, shape.OK, object{"total": 84.5, "paid": true})
		for range random.IntN(4) {
			r.act("search_help", object{"query": "late delivery"}, shape.OK, []string{"delivery-times", "refunds"})
		}
		switch i {
		case 6:
			tracked := r.act("track_parcel", object{"order": order}, shape.OK, object{"state": "in depot", "days_late": 12})
			paid := r.think(shape.TypeFact, "Order 1042 was paid in full.", 1, found)
			late := r.think(shape.TypeFact, "The parcel is 12 days late and still in the depot.", 1, tracked)
			lost := r.think(shape.TypeInference, "The terms treat a parcel as lost after 10 days.", 0.9, none, late)
			r.think(shape.TypeDecision, "Refund order 1042 in full.", 0.9, none, paid, lost)
			r.act("refund", object{"order": order, "amount": 84.5}, shape.ToolError, "the payment service timed out")
			r.ask("refund", object{"order": order, "amount": 84.5}, object{"refund": "rf-2291"})
		case 11, 27:
			r.act("track_parcel", object{"order": order}, shape.ToolError, "the carrier does not know this number")
		case 15:
			r.ask("delete_account", object{"customer": "c-5521"}, nil)
		case 19:
			r.erase(r.act("read_message", object{"message": 1}, shape.OK, "my card number is 4111 1111 1111 1111"), "a customer pasted a card number")
		case 23:
			r.intend("send_email", object{"template": "refund-confirmed"})
			continue
		case 31:
			r.ask("issue_credit", object{"customer": "c-2210", "amount": 250}, nil)
		case 35:
			r.options.Outside.Policy = r.witness("witness.example.org")
		}
		r.act("send_reply", object{"template": "order-status"}, shape.OK, nil)
		r.add("sessions", r.event(shape.TypeEnd, object{}))
	}
	return r
}

func (r *trail) gap(lost int, reason string) {
	e := r.event(shape.TypeGap, shape.Gap{Lost: lost, First: r.now.Add(-time.Minute), Last: r.now, Reasons: []string{reason}})
	e.SessionID = ""
	r.add("sessions", e)
}
