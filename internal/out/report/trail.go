package report

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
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

func (t *tally) add(s *step) {
	last := s.Time
	if n := len(s.Results); n > 0 && s.Results[n-1].Time.After(last) {
		last = s.Results[n-1].Time
	}
	if t.Entries == 0 || s.Time.Before(t.First) {
		t.First = s.Time
	}
	if t.Entries == 0 || last.After(t.Last) {
		t.Last = last
	}
	t.Entries += s.size()
	if t.By[s.Class]++; s.Class != plain && s.Type != shape.TypeError {
		t.Actions++
	}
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

// trail gathers a page's matter from the records that a verification visits.
type trail struct {
	options Options
	chosen  store.Query

	// next is the seq that should come, and hole says that the last step was before one that did not.
	next uint64
	hole bool

	totals    tally
	chart     histogram
	timelines map[timelineKey]*timeline
	actions   map[string]*tally
	signed    map[string]int
	open      map[objects.ID]*step
	listed    shortlist
	// reasons are the memory records again, since a graph needs old ones too.
	reasons   map[objects.ID]*step
	decisions int
	history   history
	policy    rulings
	exposure  exposure
}

func newTrail(options Options) *trail {
	return &trail{
		options: options, chosen: store.Query{Session: options.Session, Since: options.Since, Until: options.Until},
		timelines: map[timelineKey]*timeline{}, actions: map[string]*tally{}, signed: map[string]int{},
		open: map[objects.ID]*step{}, reasons: map[objects.ID]*step{}, history: history{state: journal.NewState()},
	}
}

func (t *trail) visit(r *objects.Record) error {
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
	if s.order = line.latest; r.Type == shape.TypeIntent {
		t.open[r.ID] = s
	} else {
		t.close(s)
	}
	return nil
}

// passOver takes an entry that is not shown. It may still answer one that is, or
// say that something was missed.
func (t *trail) passOver(r *objects.Record) error {
	if t.covers(r) {
		t.note(r)
		t.answer(r, false)
	}
	return nil
}

// covers is needed because a bundle is verified whole, whichever shards are asked for.
func (t *trail) covers(r *objects.Record) bool {
	return len(t.options.Shards) == 0 || slices.Contains(t.options.Shards, r.Shard)
}

func (t *trail) note(r *objects.Record) {
	t.hole, t.next = t.hole || r.Seq > 0 && r.Seq != t.next, r.Seq+1
	if t.signed[r.Key]++; r.Type == shape.TypeGap {
		t.history.addGap(r)
	}
}

// answer gives a result to its intent, and reports whether that was open.
func (t *trail) answer(r *objects.Record, chosen bool) bool {
	intent, _ := shape.IntentOf(r) // no step has the zero ID
	s := t.open[intent]
	if s == nil || s.Shard != r.Shard {
		return false
	}
	if s.answer(r, chosen) {
		delete(t.open, intent)
		t.close(s)
	}
	return true
}

// close counts a step that is complete.
func (t *trail) close(s *step) {
	// maxActionNames bounds the table of actions, should every name differ.
	const maxActionNames = 10_000
	t.totals.add(s)
	t.timelines[keyOf(s)].add(s)
	t.chart.add(s.Time, s.Class)
	if s.Type == shape.TypeIntent {
		if t.actions[s.Title] == nil && len(t.actions) < maxActionNames {
			t.actions[s.Title] = new(tally)
		}
		if counts := t.actions[s.Title]; counts != nil {
			counts.add(s)
		}
	}
	if s.memory != nil {
		t.remember(s)
	}
	t.listed.offer(s, t.options.MaxEntries)
}

// finish closes the intents that are still open.
func (t *trail) finish() {
	for _, s := range slices.SortedFunc(maps.Values(t.open), inOrder) {
		t.close(s)
	}
	t.totals.Entries += t.policy.Total()
}

// shortlist keeps the steps that a page lists: the notable ones, then the newest.
// It is a heap with the first to go on top.
type shortlist struct {
	steps   []*step
	entries int
}

func (l *shortlist) offer(s *step, maxEntries int) {
	heap.Push(l, s)
	for l.entries += s.size(); l.entries > maxEntries; {
		l.entries -= l.steps[0].size()
		heap.Pop(l)
	}
}

func (l *shortlist) Len() int      { return len(l.steps) }
func (l *shortlist) Swap(i, j int) { l.steps[i], l.steps[j] = l.steps[j], l.steps[i] }

func (l *shortlist) Less(i, j int) bool {
	a, b := l.steps[i], l.steps[j]
	if first, second := a.Notable() || a.afterHole, b.Notable() || b.afterHole; first != second {
		return second
	}
	return cmp.Or(a.order.Compare(b.order), cmp.Compare(a.Seq, b.Seq)) < 0
}

func (l *shortlist) Push(s any) { l.steps = append(l.steps, s.(*step)) }

func (l *shortlist) Pop() any {
	last := len(l.steps) - 1
	s := l.steps[last]
	l.steps = slices.Delete(l.steps, last, last+1)
	return s
}
