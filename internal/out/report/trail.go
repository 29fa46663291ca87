package report

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

// tally counts steps by class.
type tally struct {
	Entries     int
	Actions     int
	By          [draw.Classes]int
	First, Last time.Time
}

// add counts an entry.
func (t *tally) add(at time.Time) {
	if t.Entries == 0 || at.Before(t.First) {
		t.First = at
	}
	if t.Entries == 0 || at.After(t.Last) {
		t.Last = at
	}
	t.Entries++
}

func (t *tally) addAction(c draw.Class) {
	t.Actions++
	t.By[c]++
}

// action is what a page keeps of every intent, listed or not.
type action struct {
	millis int64
	// thread is a place among the threads, and name one among the names.
	thread uint32
	name   uint16
	class  draw.Class
}

// figure is how many steps are of a class.
type figure struct {
	draw.Class
	Steps int
}

// Troubles counts the classes that need a look.
func (t *tally) Troubles() (figures [len(draw.Troubles)]figure) {
	for i, c := range draw.Troubles {
		figures[i] = figure{c, t.By[c]}
	}
	return figures
}

// matter gathers a page's matter from the records that a verification visits.
type matter struct {
	options Options
	chosen  chain.Query

	// next is the seq that should come, and hole says that the last step was before one that did not.
	next uint64
	hole bool

	totals  tally
	chart   histogram
	threads threads
	// timelines has, by their threads, those with a listed step. It is filled at the end.
	timelines map[uint32]*timeline
	// names has the place in actions of each name. The first place is for those that did not fit.
	names   map[string]uint16
	actions []actionRow
	begun   trail.Actions[action]
	// rows has the intents that are open or listed.
	rows   map[objects.ID]*step
	listed shortlist
	// recent are the latest intents. One that is still open when it leaves them competes for a row.
	recent []*step
	// reasons are the memory records again, since a graph needs old ones too.
	reasons   map[objects.ID]*step
	decisions int
	history   *draw.History
	policy    rulings
	exposure  exposure
}

func newMatter(options Options) *matter {
	return &matter{
		options: options, chosen: chain.Query{Session: options.Session, Since: options.Since, Until: options.Until},
		threads: threads{places: map[trail.Digest]uint32{}}, timelines: map[uint32]*timeline{},
		names: map[string]uint16{}, actions: []actionRow{{tally: new(tally)}},
		rows: map[objects.ID]*step{}, reasons: map[objects.ID]*step{}, history: draw.NewHistory(),
	}
}

func (t *matter) visit(r *objects.Record) error {
	switch {
	case r.Shard == journal.Shard:
		t.history.Add(r)
		return nil
	case !t.chosen.Matches(r):
		return t.passOver(r)
	}
	t.exposure.show(r)
	if t.note(r); t.answer(r, true) || t.policy.add(r) {
		return nil
	}
	s := stepOf(r)
	s.afterHole, t.hole = t.hole, false
	if s.thread, s.order = t.threads.enter(r); shape.IsLate(r) {
		s.order = shape.TimeOf(r)
	}
	t.totals.add(r.Time)
	switch {
	case r.Type == shape.TypeIntent:
		t.begin(s, r)
		return nil
	case r.Type == shape.TypeError:
		t.threads.all[s.thread].errors++
		t.count(r.Time, draw.Failed)
	case shape.IsMemory(r.Type):
		t.remember(s, r)
		fallthrough
	default:
		t.threads.all[s.thread].plain++
		t.count(r.Time, draw.Plain)
	}
	t.list(s)
	return nil
}

func (t *matter) begin(s *step, intent *objects.Record) {
	t.begun.Begin(intent, action{intent.Time.UnixMilli(), s.thread, t.named(actionOf(intent)), s.class})
	t.rows[s.id], t.recent = s, append(t.recent, s)
	if len(t.recent) > t.options.MaxEntries {
		t.listIfOpen(t.recent[0])
		t.recent[0], t.recent = nil, t.recent[1:]
	}
}

func (t *matter) listIfOpen(s *step) {
	if s.place == 0 && t.rows[s.id] == s {
		t.list(s)
	}
}

// named returns the place of an action's name, or 0 should too many names differ.
func (t *matter) named(name string) uint16 {
	const maxActionNames = 10_000
	if t.names[name] == 0 && len(t.names) < maxActionNames {
		t.names[name], t.actions = uint16(len(t.actions)), append(t.actions, actionRow{name, new(tally)})
	}
	return t.names[name]
}

// passOver takes an entry that is not shown. It may still answer one that is, or
// say that something was missed.
func (t *matter) passOver(r *objects.Record) error {
	t.note(r)
	t.answer(r, false)
	return nil
}

func (t *matter) note(r *objects.Record) {
	t.hole, t.next = t.hole || r.Seq > 0 && r.Seq != t.next, r.Seq+1
	t.history.Add(r)
}

// answer gives a result to its intent, and reports whether that has a row to show it in.
func (t *matter) answer(r *objects.Record, chosen bool) bool {
	a := t.begun.Answered(r)
	if a == nil {
		return false
	}
	if a.class = draw.Unseen; chosen {
		a.class = draw.ClassOfResult(r)
	}
	intent, _ := shape.IntentOf(r)
	s := t.rows[intent]
	if s == nil {
		return false
	}
	t.totals.add(r.Time)
	t.threads.all[a.thread].add(r.Time)
	listed := s.place > 0
	if listed {
		heap.Remove(&t.listed, s.place-1)
	}
	if s.answer(r, a.class); listed || a.class != draw.Paused {
		t.list(s)
	}
	return true
}

func (t *matter) list(s *step) {
	for _, dropped := range t.listed.offer(s, t.options.MaxEntries) {
		delete(t.rows, dropped.id)
		dropped.forget()
	}
}

func (t *matter) count(at time.Time, c draw.Class) {
	t.totals.By[c]++
	t.chart.add(at, c)
}

// finish lists the intents that are still open, and counts each action under its latest result.
func (t *matter) finish() {
	for _, s := range t.recent {
		t.listIfOpen(s)
	}
	for _, s := range t.listed.steps {
		if own := &t.threads.all[s.thread]; t.timelines[s.thread] == nil {
			t.timelines[s.thread] = &timeline{Session: s.session, Shard: s.shard, tally: tally{
				Entries: int(own.entries), First: time.UnixMicro(own.first).UTC(), Last: time.UnixMicro(own.last).UTC(),
				By: [draw.Classes]int{draw.Plain: int(own.plain), draw.Failed: int(own.errors)},
			}}
		}
	}
	for _, a := range t.begun.All {
		t.count(time.UnixMilli(a.millis), a.class)
		if t.actions[a.name].addAction(a.class); t.timelines[a.thread] != nil {
			t.timelines[a.thread].addAction(a.class)
		}
	}
	t.totals.Actions, t.totals.Entries = len(t.begun.All), t.totals.Entries+t.policy.Total()
}

// shortlist keeps the steps that a page lists: the notable ones, then the newest.
// It is a heap with the first to go on top.
type shortlist struct {
	steps   []*step
	entries int
}

func (l *shortlist) offer(s *step, maxEntries int) (dropped []*step) {
	for heap.Push(l, s); l.entries > maxEntries; {
		dropped = append(dropped, heap.Pop(l).(*step))
	}
	return dropped
}

func (l *shortlist) Len() int { return len(l.steps) }

func (l *shortlist) Swap(i, j int) {
	l.steps[i], l.steps[j] = l.steps[j], l.steps[i]
	l.steps[i].place, l.steps[j].place = i+1, j+1
}

func (l *shortlist) Less(i, j int) bool {
	a, b := l.steps[i], l.steps[j]
	if first, second := a.keeps(), b.keeps(); first != second {
		return second
	}
	return cmp.Or(a.order.Compare(b.order), cmp.Compare(a.seq, b.seq)) < 0
}

func (l *shortlist) Push(pushed any) {
	s := pushed.(*step)
	l.steps, l.entries = append(l.steps, s), l.entries+s.size
	s.place = len(l.steps)
}

func (l *shortlist) Pop() any {
	last := len(l.steps) - 1
	s := l.steps[last]
	l.steps, l.entries, s.place = slices.Delete(l.steps, last, last+1), l.entries-s.size, 0
	return s
}
