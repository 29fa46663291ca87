package record

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"slices"
	"sync"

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

// Tag is what an entry keeps of an idempotency key. The zero Tag is none.
type Tag [12]byte

const tagMember = "idempotency"

// TagFor returns the tag of a key that an agent uses in a shard.
func TagFor(agent, shard, key string) Tag {
	if key == "" {
		return Tag{}
	}
	sum := objects.Sum(append(append(append(append(append(make([]byte, 0, 192), agent...), 0), shard...), 0), key...))
	return Tag(sum[:])
}

// TagIn returns the tag in an entry's metadata.
func TagIn(metadata []byte) (tag Tag) {
	if value := tagValue(metadata); len(value) == 2*len(tag)+2 {
		if _, err := hex.Decode(tag[:], value[1:len(value)-1]); err != nil {
			return Tag{}
		}
	}
	return tag
}

// tagValue need not parse metadata that ends with the tag, as [Tag.On] leaves it.
func tagValue(metadata []byte) []byte {
	const name, size = `,"` + tagMember + `":`, 2*len(Tag{}) + len(`""`)
	if at := len(metadata) - size - 1; at > 0 && bytes.HasSuffix(metadata[:at], []byte(name)) && metadata[at] == '"' && bytes.HasSuffix(metadata, []byte(`"}`)) {
		return metadata[at : at+size]
	}
	return jsonx.Member(metadata, tagMember)
}

// On returns metadata with the tag, and with none that its sender put there.
func (t Tag) On(metadata []byte) []byte {
	object := jsonx.Object(metadata)
	if jsonx.Member(metadata, tagMember) != nil {
		object = nil
		_ = jsonx.Members(metadata, func(name, value []byte) { // it has just been read
			if string(name) == tagMember {
				name = []byte("sent_" + tagMember)
			}
			object = object.Add(string(name), value)
		})
	}
	if t == (Tag{}) {
		return object
	}
	return object.With(tagMember, append(hex.AppendEncode(append(make([]byte, 0, 2*len(t)+2), '"'), t[:]), '"'))
}

// relayed is what an operation has when it is written for an agent elsewhere.
type relayed struct {
	agent string
	// key and unless are as for [Prepared.Keyed] and [Prepared.Unless].
	key, unless    string
	tag, unlessTag Tag
	// verbatim keeps the labels as they are, and lets links lead to other shards.
	verbatim bool
	// found is the entry that an earlier request made of it.
	found *objects.Record
}

// PrepareVerbatim returns an event that a recorder with a [Relay] stores as it is given.
func PrepareVerbatim(e store.Event) Prepared {
	op := appending(&entry{Event: e})
	for _, id := range e.Links {
		op.Links = append(op.Links, Ref{ID: id})
	}
	op.verbatim = true
	return Prepared{op: op}
}

// Keyed has a [Relay] write the event once, however often it comes with this key.
func (p Prepared) Keyed(key string) Prepared { p.op.key = key; return p }

// Unless has a [Relay] drop the event if an earlier request wrote one with this key.
func (p Prepared) Unless(key string) Prepared { p.op.unless = key; return p }

// Tags returns the event's agent, and the tags of the keys that it was given.
func (p Prepared) Tags() (agent string, own, unless Tag) {
	return p.op.agent, p.op.tag, p.op.unlessTag
}

// Found settles an event as one that is in the trail already. With nil it is dropped.
func (p Prepared) Found(r *objects.Record) {
	op := p.op
	if op.done, op.repeated, op.found = true, true, r; r == nil {
		return
	}
	at := &place{id: r.ID, shard: r.Shard}
	if op.written = at; op.intent != nil && r.Type == shape.TypeIntent {
		op.call = &callState{at: at}
	} else if intent, ok := callIn(r); ok {
		op.call = &callState{at: &place{id: intent, shard: r.Shard}}
	}
}

// Like settles an event as another with its key was, which left no entry to be found.
func (p Prepared) Like(twin Prepared) { p.op.effect, p.op.failure = twin.op.effect, twin.op.failure }

// Fail settles an event as one that was not written, or perhaps was.
func (p Prepared) Fail(err error) { p.op.failure = err }

// CommitRelayed writes the events of any agents to a shard, in one commit as a rule.
func CommitRelayed(s *store.Store, shard string, events []Prepared) {
	ops := make([]*operation, len(events))
	for i, event := range events {
		ops[i] = event.op
	}
	err := commit(s, shard, ops)
	for _, op := range ops {
		if op.failure = op.refused; !op.done {
			op.failure = cmp.Or[error](err, fault.Refused("the shard %q is closed", shard))
		}
	}
}

// SignedBy returns the test of whether an entry was signed with one of an agent's keys.
func SignedBy(s *store.Store, agent string) (func(*objects.Record) bool, error) {
	journal, err := s.Reader().QuickJournal()
	if err != nil {
		return nil, err
	}
	own := []string{""} // which an entry has only where none is signed
	for _, key := range journal.Keys {
		if key.Agent == agent {
			own = append(own, key.Public.String())
		}
	}
	return func(r *objects.Record) bool { return slices.Contains(own, r.Key) }, nil
}

// ErrNotOwn is the one answer for an entry that is another agent's, is not there or is of another type.
var ErrNotOwn = fault.NotFound("it names no such entry of its own").WithHint("give the full ID of an entry that this token's agent wrote")

// FindOwn returns an agent's entry in a shard or its successors, or with shard "" in any.
func FindOwn(s *store.Store, agent, shard string, id objects.ID) (entry *objects.Record, err error) {
	isOwn, err := SignedBy(s, agent)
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
		if op.agent, op.failure = r.options.Store.Agent, err; err == nil {
			op.failure = r.checkLinks(s, op)
		}
		if op.failure == nil {
			op.tag, op.unlessTag = TagFor(op.agent, r.options.Shard, op.key), TagFor(op.agent, r.options.Shard, op.unless)
			events = append(events, Prepared{op: op})
		}
	}
	r.options.Relay(events)
	for _, op := range ops {
		if op.failure == nil && (op.Rule == begin || op.verbatim && op.entry.Type == shape.TypeIntent) {
			r.intents.add(op.ref().ID)
		}
	}
}

// checkLinks keeps an agent from answering another's intent, and from learning what is in the trail.
func (r *Recorder) checkLinks(s *store.Store, op *operation) error {
	shard := r.options.Shard
	if op.verbatim {
		shard = ""
	}
	for i, link := range op.Links {
		if link.time != 0 || r.intents.has(link.ID) { // a plan finds only the agent's own by time
			continue
		}
		entry, err := FindOwn(s, op.agent, shard, link.ID)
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
	} else if op.intent == nil {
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
		if result.Erased || given.Outcome == shape.Denied || string(jsonx.Member(result.Metadata, byMember)) == byDsm {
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
