package report

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// tally counts steps by class.
type tally struct {
	Entries     int
	Actions     int
	By          [classes]int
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

// action is what a page keeps of every intent, listed or not.
type action struct {
	line   *timeline
	named  *tally
	millis int64
	class  class
}

// figure is how many steps are of a class.
type figure struct {
	class
	Steps int
}

// Troubles counts the classes that need a look.
func (t *tally) Troubles() (figures [len(troubles)]figure) {
	for i, c := range troubles {
		figures[i] = figure{c, t.By[c]}
	}
	return figures
}

// timelineKey names a session, or else the entries of a shard that have none.
type timelineKey struct{ session, shard string }

func keyOf(s *step) timelineKey {
	if s.Session == "" {
		return timelineKey{shard: s.Shard}
	}
	return timelineKey{session: s.Session}
}

// timeline is the steps that share a key.
type timeline struct {
	tally
	// Session is empty for the entries of Shard that have none.
	Session, Shard string
	// Steps are those that the page lists, and Listed counts their entries.
	Steps  []*step
	Listed int
	Open   bool

	latest time.Time
}

// matter gathers a page's matter from the records that a verification visits.
type matter struct {
	options Options
	chosen  chain.Query

	// next is the seq that should come, and hole says that the last step was before one that did not.
	next uint64
	hole bool

	totals    tally
	chart     histogram
	timelines map[timelineKey]*timeline
	actions   map[string]*tally
	signed    map[string]int
	begun     trail.Actions[action]
	// rows has the intents that are open or listed.
	rows   map[objects.ID]*step
	listed shortlist
	// reasons are the memory records again, since a graph needs old ones too.
	reasons   map[objects.ID]*step
	decisions int
	history   history
	policy    rulings
	exposure  exposure
}

func newMatter(options Options) *matter {
	return &matter{
		options: options, chosen: chain.Query{Session: options.Session, Since: options.Since, Until: options.Until},
		timelines: map[timelineKey]*timeline{}, actions: map[string]*tally{}, signed: map[string]int{},
		rows: map[objects.ID]*step{}, reasons: map[objects.ID]*step{}, history: history{state: journal.NewState()},
	}
}

func (t *matter) visit(r *objects.Record) error {
	switch {
	case r.Shard == journal.Shard:
		t.history.addJournal(r)
		return nil
	case !t.covers(r) || !t.chosen.Matches(r):
		return t.passOver(r)
	}
	t.exposure.show(r)
	if t.note(r); t.answer(r, true) || t.policy.add(r) {
		return nil
	}
	s := stepOf(r)
	s.afterHole, t.hole = t.hole, false
	line := t.timelines[keyOf(s)]
	if line == nil {
		line = &timeline{Session: s.Session}
		t.timelines[keyOf(s)] = line
	}
	if line.Shard != s.Shard || s.Time.After(line.latest) {
		line.Shard, line.latest = s.Shard, s.Time
	}
	if s.order = line.latest; shape.IsLate(r) {
		s.order = shape.TimeOf(r)
	}
	t.totals.add(s.Time)
	line.add(s.Time)
	switch r.Type {
	case shape.TypeIntent:
		t.begun.Begin(r, action{line, t.named(s.Title), s.Time.UnixMilli(), s.Class})
		t.rows[r.ID] = s
		return nil
	case shape.TypeError:
		t.count(line, s.Time, failed)
	default:
		t.count(line, s.Time, plain)
	}
	if s.memory != nil {
		t.remember(s)
	}
	t.list(s)
	return nil
}

// named returns the counts of an action's name, or nil should too many names differ.
func (t *matter) named(name string) *tally {
	const maxActionNames = 10_000
	if t.actions[name] == nil && len(t.actions) < maxActionNames {
		t.actions[name] = new(tally)
	}
	return t.actions[name]
}

// passOver takes an entry that is not shown. It may still answer one that is, or
// say that something was missed.
func (t *matter) passOver(r *objects.Record) error {
	if t.covers(r) {
		t.note(r)
		t.answer(r, false)
	}
	return nil
}

// covers is needed because a bundle is verified whole, whichever shards are asked for.
func (t *matter) covers(r *objects.Record) bool {
	return len(t.options.Shards) == 0 || slices.Contains(t.options.Shards, r.Shard)
}

func (t *matter) note(r *objects.Record) {
	t.hole, t.next = t.hole || r.Seq > 0 && r.Seq != t.next, r.Seq+1
	if t.signed[r.Key]++; r.Type == shape.TypeGap {
		t.history.addGap(r)
	}
}

// answer gives a result to its intent, and reports whether that has a row to show it in.
func (t *matter) answer(r *objects.Record, chosen bool) bool {
	a := t.begun.Answered(r)
	if a == nil {
		return false
	}
	var result trail.Gist
	if a.class = unseen; chosen {
		result = trail.GistOf(r)
		a.class = classOf[trail.StateOf(result.Outcome)]
	}
	intent, _ := shape.IntentOf(r)
	s := t.rows[intent]
	if s == nil {
		return false
	}
	t.totals.add(r.Time)
	a.line.add(r.Time)
	listed := s.place > 0
	if listed {
		heap.Remove(&t.listed, s.place-1)
	}
	if s.answer(r, result, a.class); listed || shape.Closes(result.Outcome) {
		t.list(s)
	}
	return true
}

func (t *matter) list(s *step) {
	for _, dropped := range t.listed.offer(s, t.options.MaxEntries) {
		delete(t.rows, dropped.ID)
	}
}

func (t *matter) count(line *timeline, at time.Time, c class) {
	t.totals.By[c]++
	line.By[c]++
	t.chart.add(at, c)
}

// finish lists the intents that are still open, and counts each action under its latest result.
func (t *matter) finish() {
	open := slices.DeleteFunc(slices.SortedFunc(maps.Values(t.rows), inOrder), func(s *step) bool { return s.place > 0 })
	for _, s := range open {
		t.list(s)
	}
	for _, a := range t.begun.All {
		if t.count(a.line, time.UnixMilli(a.millis), a.class); a.named != nil {
			a.named.Actions++
			a.named.By[a.class]++
		}
		a.line.Actions++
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
	if first, second := a.Notable() || a.afterHole, b.Notable() || b.afterHole; first != second {
		return second
	}
	return cmp.Or(a.order.Compare(b.order), cmp.Compare(a.Seq, b.Seq)) < 0
}

func (l *shortlist) Push(pushed any) {
	s := pushed.(*step)
	l.steps, l.entries = append(l.steps, s), l.entries+s.size()
	s.place = len(l.steps)
}

func (l *shortlist) Pop() any {
	last := len(l.steps) - 1
	s := l.steps[last]
	l.steps, l.entries, s.place = slices.Delete(l.steps, last, last+1), l.entries-s.size(), 0
	return s
}
