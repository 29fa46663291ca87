package trail

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// none is the index of no entry and no step.
const none = -1

// Outline takes records oldest first, and works out the steps that they make. It keeps
// some tens of bytes for each, and no body. The zero Outline takes every session.
type Outline struct {
	// Session picks the entries, as its Session field does. An intent's results and changes
	// come with it, since they need not carry its session, and so do the session's gaps.
	Session chain.Query

	entries []place
	shards  []stretch
	steps   []sketch
	intents Actions[int32]
	// unnamed are the gaps since the last entry that do not say whose events were lost.
	unnamed []*objects.Record

	sessions map[string]*thread
	// homes has the session to which each joined trace belongs.
	homes map[string]string
	// late and children are the steps that may be elsewhere than their entries.
	late     []lateStep
	children []child
	parents  map[int32]objects.ID
}

// place finds an entry again, and tells it from any other.
type place struct {
	id   [16]byte
	seq  uint64
	size uint32
	// next is the step's next entry.
	next int32
}

// stretch is a shard, whose entries start at an index.
type stretch struct {
	shard string
	first int32
}

// sketch is a step. It has the indexes of its first and last entry, and of the step that it is under.
type sketch struct{ first, last, parent, depth int32 }

// thread is what ordering and nesting need of a session.
type thread struct {
	// unplaced has, by a sub-agent's ID, the event of its start if that names no parent.
	unplaced map[string]int32
	first    int32
	// punctual are its steps that are not late, with the latest time so far.
	punctual []moment
	nodes    map[string]int32
}

type moment struct {
	step   int32
	micros int64
}

type lateStep struct {
	moment
	thread *thread
	// before is the step ahead of which it belongs.
	before int32
}

type child struct {
	step   int32
	thread *thread
	parent string
}

// Add takes the next record.
func (o *Outline) Add(r *objects.Record) error {
	owner := o.intents.Owner(r)
	if owner == nil && o.Session.Session != "" && !o.Session.InSession(&r.Entry) && !o.lostFromSession(r) {
		return nil
	}
	if len(o.entries)+len(o.unnamed) >= math.MaxInt32 {
		return fault.Refused("there are too many entries to play at once").WithHint("pick a session with: --session ID")
	}
	for _, gap := range o.unnamed {
		o.place(gap, nil)
	}
	o.unnamed = nil
	o.place(r, owner)
	return nil
}

// lostFromSession reports whether a record is a gap that names the session. One that names
// none is kept, and counts if the session goes on after it.
func (o *Outline) lostFromSession(r *objects.Record) bool {
	if r.Type != shape.TypeGap || r.SessionID != "" {
		return false
	}
	sessions := shape.GapOf(r).Sessions
	if len(sessions) == 0 && len(o.entries) > 0 {
		o.unnamed = append(o.unnamed, chain.Detach(r))
	}
	return slices.ContainsFunc(sessions, func(id string) bool { return o.Session.InSession(&objects.Entry{SessionID: id}) })
}

// place adds a record to the step that owns it, or else as a new one.
func (o *Outline) place(r *objects.Record, owner *int32) {
	at := int32(len(o.entries))
	if n := len(o.shards); n == 0 || o.shards[n-1].shard != r.Shard {
		o.shards = append(o.shards, stretch{strings.Clone(r.Shard), at})
	}
	o.entries = append(o.entries, place{[16]byte(r.ID[:]), r.Seq, uint32(len(r.Content) + len(r.Metadata) + len(r.Original)), none})
	if owner != nil {
		s := &o.steps[*owner]
		o.entries[s.last].next, s.last = at, at
		return
	}
	step := int32(len(o.steps))
	if o.steps = append(o.steps, sketch{first: at, last: at, parent: none}); r.Type == shape.TypeIntent {
		o.intents.Begin(r, step)
	}
	o.relate(r, step)
}

// relate notes when a step happened and what it is under.
func (o *Outline) relate(r *objects.Record, step int32) {
	// A session has several labels once its address is a pseudonym.
	label := cmp.Or(o.Session.Session, r.SessionID)
	t := o.sessions[label]
	if t == nil {
		if t = (&thread{first: step}); o.sessions == nil {
			o.sessions, o.parents, o.homes = map[string]*thread{}, map[int32]objects.ID{}, map[string]string{}
		}
		o.sessions[strings.Clone(label)] = t
	}
	at, late := moment{step, r.Time.UnixMicro()}, false
	_ = jsonx.Members(r.Metadata, func(name, value []byte) { // an erased entry has none
		switch string(name) {
		case shape.LateMember, shape.AskedMember:
			late = shape.IsLate(r)
		case shape.NodeMember:
			node, _ := jsonx.String(value)
			if _, taken := t.nodes[node]; !taken && node != "" {
				if t.nodes == nil {
					t.nodes = map[string]int32{}
				}
				t.nodes[strings.Clone(node)], o.parents[step] = step, r.ID
			}
		case shape.JoinsMember:
			if trace := shape.Joins(r); trace != "" && o.homes[trace] == "" {
				o.homes[strings.Clone(trace)] = strings.Clone(r.SessionID)
			}
		case shape.ParentMember:
			parent, _ := jsonx.String(value)
			o.children = append(o.children, child{step, t, strings.Clone(parent)})
			if len(t.unplaced) > 0 {
				if start, waits := t.unplaced[subagentOf(r)]; waits {
					o.children = append(o.children, child{start, t, strings.Clone(parent)})
					delete(t.unplaced, subagentOf(r))
				}
			}
		}
	})
	// Claude Code tells which call started a sub-agent only after it has told of the start.
	if r.Type == "hook" && jsonx.Text(r.Content, "hook_event_name") == "SubagentStart" && shape.ParentOf(r) == "" && subagentOf(r) != "" {
		if t.unplaced == nil {
			t.unplaced = map[string]int32{}
		}
		t.unplaced[strings.Clone(subagentOf(r))] = step
	}
	if late {
		at.micros = shape.TimeOf(r).UnixMicro()
		o.late = append(o.late, lateStep{moment: at, thread: t})
		return
	}
	if n := len(t.punctual); n > 0 {
		at.micros = max(at.micros, t.punctual[n-1].micros)
	}
	t.punctual = append(t.punctual, at)
}

// subagentOf returns the sub-agent that a hook's event or intent comes from, or "".
func subagentOf(r *objects.Record) string {
	if r.Type == "hook" {
		return jsonx.Text(r.Content, "agent_id")
	}
	return jsonx.Text(jsonx.Member(r.Metadata, "hook"), "agent_id")
}

// Conversation uses the outline up. src is where the records came from.
func (o *Outline) Conversation(src verify.Source) *Conversation {
	o.join()
	c := &Conversation{src: src, homes: o.homes, entries: o.entries, shards: o.shards, steps: o.steps, parents: o.parents, order: o.nested(o.inTrueOrder())}
	*o = Outline{}
	return c
}

// join makes one thread of a session and the traces that belong to it.
func (o *Outline) join() {
	moved := map[*thread]*thread{}
	for trace, session := range o.homes {
		if from, to := o.sessions[trace], o.sessions[session]; from != nil && to != nil && from != to {
			if moved[from], to.first = to, min(to.first, from.first); to.nodes == nil {
				to.nodes = map[string]int32{}
			}
			maps.Copy(to.nodes, from.nodes)
		}
	}
	for i := range o.late {
		o.late[i].thread = cmp.Or(moved[o.late[i].thread], o.late[i].thread)
	}
	for i := range o.children {
		o.children[i].thread = cmp.Or(moved[o.children[i].thread], o.children[i].thread)
	}
}

// inTrueOrder keeps to the order of the entries whatever a clock did, and moves only a step
// that says it is late: to its time among the others of its session.
func (o *Outline) inTrueOrder() []int32 {
	isLate := make([]bool, len(o.steps))
	for i := range o.late {
		l := &o.late[i]
		punctual := l.thread.punctual
		isLate[l.step], l.before = true, l.thread.first
		if n := sort.Search(len(punctual), func(i int) bool { return punctual[i].micros > l.micros }); n > 0 {
			l.before = punctual[n-1].step + 1
		}
	}
	// What follows one session's step goes ahead of what opens the next session.
	late := o.late
	slices.SortFunc(late, func(a, b lateStep) int {
		return cmp.Or(cmp.Compare(a.before, b.before), cmp.Compare(a.thread.first, b.thread.first), cmp.Compare(a.micros, b.micros), cmp.Compare(a.step, b.step))
	})
	order := make([]int32, 0, len(o.steps))
	for step := range int32(len(o.steps)) + 1 {
		for ; len(late) > 0 && late[0].before == step; late = late[1:] {
			order = append(order, late[0].step)
		}
		if int(step) < len(o.steps) && !isLate[step] {
			order = append(order, step)
		}
	}
	return order
}

// nested puts each step's children, in their order, straight after it.
func (o *Outline) nested(order []int32) []int32 {
	for _, c := range o.children {
		if parent, known := c.thread.nodes[c.parent]; known {
			o.steps[c.step].parent = parent
		}
	}
	o.breakCycles()
	children := map[int32][]int32{}
	for _, step := range order {
		if parent := o.steps[step].parent; parent != none {
			children[parent] = append(children[parent], step)
		}
	}
	if len(children) == 0 {
		return order
	}
	nested := make([]int32, 0, len(order))
	var due []int32 // not the stack, since a chain of parents may be of any length
	for _, root := range order {
		if o.steps[root].parent != none {
			continue
		}
		for due = append(due, root); len(due) > 0; {
			step := due[len(due)-1]
			nested, due = append(nested, step), due[:len(due)-1]
			for _, c := range slices.Backward(children[step]) {
				o.steps[c].depth, due = o.steps[step].depth+1, append(due, c)
			}
		}
	}
	return nested
}

// breakCycles takes the parent from one step of each ring.
func (o *Outline) breakCycles() {
	reachedFrom := map[int32]int{}
	for walk, c := range o.children {
		for step := c.step; step != none; step = o.steps[step].parent {
			if earlier, reached := reachedFrom[step]; reached {
				if earlier == walk {
					o.steps[step].parent = none
				}
				break
			}
			reachedFrom[step] = walk
		}
	}
}
