package record

import (
	"cmp"
	"errors"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// A collector records for agents on other machines, which may not read the trail. So a
// relayed operation is weighed against its own agent's entries alone, as if there were no others.

// Relay takes the place of a recorder's own commit and of its spool. Before it returns it
// settles each event, by [CommitRelayed], [Prepared.Found], [Prepared.Like] or [Prepared.Fail].
type Relay func(events []Prepared)

// PrepareVerbatim returns an event that a recorder with a [Relay] stores as it is given.
func PrepareVerbatim(e store.Event) Prepared {
	op := appending(&plan.Entry{Event: e})
	for _, id := range e.Links {
		op.Links = append(op.Links, plan.Ref{ID: id})
	}
	op.Verbatim = true
	return Prepared{op: op}
}

// Keyed has a [Relay] write the event once, however often it comes with this key.
func (p Prepared) Keyed(key string) Prepared { p.op.key = key; return p }

// Unless has a [Relay] drop the event if an earlier request wrote one with this key.
func (p Prepared) Unless(key string) Prepared { p.op.unless = key; return p }

// Tags returns the event's agent, and the tags of the keys that it was given.
func (p Prepared) Tags() (agent string, own, unless plan.Tag) {
	return p.op.Agent, p.op.Tag, p.op.unlessTag
}

// Found settles an event as one that is in the trail already. With nil it is dropped.
func (p Prepared) Found(r *objects.Record) {
	op := p.op
	if op.Done, op.Repeated, op.found = true, true, r; r == nil {
		return
	}
	at := &plan.Place{ID: r.ID, Shard: r.Shard}
	if op.Written = at; op.Intent != nil && r.Type == shape.TypeIntent {
		op.Call = &plan.Call{At: at}
	} else if intent, ok := callIn(r); ok {
		op.Call = &plan.Call{At: &plan.Place{ID: intent, Shard: r.Shard}}
	}
}

// Like settles an event as another with its key was, which left no entry to be found.
func (p Prepared) Like(twin Prepared) { p.op.Effect, p.op.failure = twin.op.Effect, twin.op.failure }

// Fail settles an event as one that was not written, or perhaps was.
func (p Prepared) Fail(err error) { p.op.failure = err }

// CommitRelayed writes the events of any agents to a shard, in one commit as a rule.
func CommitRelayed(s *store.Store, shard string, events []Prepared) {
	ops := make([]*operation, len(events))
	for i, event := range events {
		ops[i] = event.op
	}
	err := plan.Commit(s, shard, planned(ops))
	for _, op := range ops {
		if op.failure = op.Refused; !op.Done {
			op.failure = cmp.Or[error](err, fault.Refused("the shard %q is closed", shard))
		}
	}
}

// ErrNotOwn is the one answer for an entry that is another agent's, is not there or is of another type.
var ErrNotOwn = fault.NotFound("it names no such entry of its own").WithHint("give the full ID of an entry that this token's agent wrote")

// FindOwn returns an agent's entry in a shard or its successors, or with shard "" in any.
func FindOwn(s *store.Store, agent, shard string, id objects.ID) (entry *objects.Record, err error) {
	isOwn, err := plan.SignedBy(s, agent)
	if err != nil {
		return nil, err
	}
	if shard == "" {
		entry, err = s.Resolve(id.String())
	} else {
		entry, err = FindEntry(s, shard, id.String())
	}
	if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrInvalid) || err == nil && (entry.ID != id || !isOwn(entry) || objects.Reserved(entry.Shard)) {
		return nil, ErrNotOwn
	}
	return entry, err
}

// relay is record for a recorder with a [Relay].
func (r *Recorder) relay(ops []*operation) {
	s, err := r.options.Open()
	events := make([]Prepared, 0, len(ops))
	for _, op := range ops {
		if op.Agent, op.failure = r.options.Store.Agent, err; err == nil {
			op.failure = r.checkLinks(s, op)
		}
		if op.failure == nil {
			op.Tag, op.unlessTag = plan.TagFor(op.Agent, r.options.Shard, op.key), plan.TagFor(op.Agent, r.options.Shard, op.unless)
			events = append(events, Prepared{op: op})
		}
	}
	r.options.Relay(events)
	for _, op := range ops {
		if op.failure == nil && (op.Rule == plan.Begin || op.Verbatim && op.Entry.Type == shape.TypeIntent) {
			r.intents.add(op.ref().ID)
		}
	}
}

// checkLinks keeps an agent from answering another's intent, and from learning what is in the trail.
func (r *Recorder) checkLinks(s *store.Store, op *operation) error {
	shard := r.options.Shard
	if op.Verbatim {
		shard = ""
	}
	for i, link := range op.Links {
		if link.Time != 0 || r.intents.has(link.ID) { // a plan finds only the agent's own by time
			continue
		}
		entry, err := FindOwn(s, op.Agent, shard, link.ID)
		if err != nil {
			return err
		} else if i == 0 && op.Outcome != "" && entry.Type != shape.TypeIntent {
			return ErrNotOwn
		}
	}
	return nil
}

// earlierRefusal returns the decision that stopped an action when its request first came.
func (r *Recorder) earlierRefusal(op *operation) (Decision, error) {
	s, err := r.options.Open()
	if err != nil {
		return Decision{}, err
	} else if op.Intent == nil {
		return RefusalOf(s, op.found, op.Links[0].ID)
	}
	return RefusalOf(s, op.found, op.ref().ID)
}

// RefusalOf returns the decision that has stopped an intent's action since an entry of its call.
func RefusalOf(s *store.Store, since *objects.Record, intent objects.ID) (Decision, error) {
	q := chain.Query{From: since.Seq, Session: since.SessionID, Types: []string{shape.TypeResult}, Match: func(result *objects.Record) bool {
		answered, _ := shape.IntentOf(result)
		return answered == intent
	}}
	for result, err := range s.Log(since.Shard, q) {
		if err != nil {
			return Decision{}, err
		}
		given := shape.ParseResult(result.Content)
		if result.Erased || given.Outcome == shape.Denied || string(jsonx.Member(result.Metadata, plan.ByMember)) == plan.ByDsm {
			return Decision{Outcome: cmp.Or(given.Outcome, shape.Denied), Reason: cmp.Or(jsonx.Text(given.Value, "reason"), "it was stopped when it first came")}, nil
		}
	}
	return Decision{}, nil
}

// recentIDs spares a result the search for its intent.
type recentIDs struct {
	mu sync.Mutex
	// When newer is full it becomes older, and the oldest are forgotten.
	newer, older map[objects.ID]struct{}
}

func (c *recentIDs) add(id objects.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newer == nil || len(c.newer) == maxOpenCalls {
		c.newer, c.older = map[objects.ID]struct{}{}, c.newer
	}
	if !id.IsZero() {
		c.newer[id] = struct{}{}
	}
}

func (c *recentIDs) has(id objects.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, isNewer := c.newer[id]
	_, isOlder := c.older[id]
	return isNewer || isOlder
}
