package trail

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/price"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Work is what models and tools got through.
type Work struct {
	ModelCalls uint64 `json:"model_calls"`
	// Usage sums the counts that are known. One that no call gives is nil, unless there is no call.
	Usage shape.Usage `json:"usage"`
	// Uncounted are the calls whose input or output count is unknown or erased.
	Uncounted uint64 `json:"calls_without_usage"`
	// FilesChanged counts each path once.
	FilesChanged int `json:"files_changed"`
	// Erased counts the entries, of any type, whose bodies are gone, and Withheld those that a bundle leaves out.
	Erased   uint64 `json:"erased"`
	Withheld uint64 `json:"withheld,omitempty"`

	files Labels
	// countedLater are the calls whose counts came in a second entry.
	countedLater uint64
}

func (w *Work) add(f *Fact) {
	if f.Withheld {
		w.Withheld++
	} else if f.Erased {
		w.Erased++
	}
	switch {
	case f.Repeats:
		if w.Usage.Add(f.Usage); f.Usage.InputTokens != nil {
			w.countedLater++
		}
	case f.IsCall():
		if w.ModelCalls++; f.Usage.InputTokens == nil || f.Usage.OutputTokens == nil {
			w.Uncounted++
		}
		w.Usage.Add(f.Usage)
	case f.Type == shape.TypeFileChange:
		w.files.Add(f.Name)
	}
}

func (w *Work) finish() {
	w.Uncounted, w.countedLater = w.Uncounted-min(w.Uncounted, w.countedLater), 0
	if w.FilesChanged, w.files = w.FilesChanged+w.files.Len(), (Labels{}); w.ModelCalls == 0 {
		for _, count := range w.Usage.Counts() {
			*count = new(int64)
		}
	}
}

// Totals sum up any choice of entries.
type Totals struct {
	Sessions int `json:"sessions"`
	Counts
	Work
	// Bill is nil without prices.
	*Bill
}

// Bill is what model calls cost, in the currency of the prices.
type Bill struct {
	// Cost is of the calls that could be priced. It is nil if there are calls and none could.
	Cost *float64 `json:"cost"`
	// Unpriced names the models that have no price, and UnpricedCalls counts the
	// calls that are not in Cost, whether for that or for lack of a name or of any count.
	Unpriced      []string `json:"unpriced_models"`
	UnpricedCalls uint64   `json:"unpriced_calls"`
}

// Group is the totals of the entries that share a key.
type Group struct {
	Key string `json:"key"`
	// Repository is set if the group is of one among several.
	Repository string `json:"repository,omitempty"`
	Totals

	sessions Labels
	unpriced map[string]bool
	cost     float64
	priced   uint64
}

// Stats are totals, whole and in groups.
type Stats struct {
	Total  Totals   `json:"total"`
	Groups []*Group `json:"groups"`
}

// The ways to group.
const (
	BySession = "session"
	BySource  = "source"
	ByModel   = "model"
	ByAction  = "action"
	ByDay     = "day"
	// ByRepository needs [StatsFold.Enter].
	ByRepository = "repository"
)

// StatsFold folds facts, in any order, into stats.
type StatsFold struct {
	by     string
	zone   *time.Location
	prices *price.List
	total  *Group
	// groups has those that facts can still be added to, and done the others.
	groups     map[string]*Group
	done       []*Group
	repository string
	// day is the key of the times from dayStart up to dayEnd.
	day              string
	dayStart, dayEnd time.Time
}

// NewStatsFold returns a fold that groups as by says, or with "" not at all. A day is
// one in the zone. prices may be nil.
func NewStatsFold(by string, zone *time.Location, prices *price.List) (*StatsFold, error) {
	if ways := []string{BySession, BySource, ByModel, ByAction, ByDay, ByRepository}; by != "" && !slices.Contains(ways, by) {
		return nil, fault.Invalid("cannot group by %.80q", by).WithHint("use one of: %s", strings.Join(ways, ", "))
	}
	return &StatsFold{by: by, zone: zone, prices: prices, total: new(Group), groups: map[string]*Group{}}, nil
}

// Enter says that the facts which follow are of another repository. Its sessions and
// files are its own, whatever they are called.
func (t *StatsFold) Enter(repository string) {
	t.total.settle()
	for key, g := range t.groups {
		if g.settle(); g.Repository != "" {
			t.done = append(t.done, g)
			delete(t.groups, key)
		}
	}
	if t.repository = repository; t.by == ByRepository {
		t.group(repository)
	}
}

func (t *StatsFold) group(key string) *Group {
	g := t.groups[key]
	if g == nil {
		if g = (&Group{Key: key}); t.by == BySession || t.by == ByRepository {
			g.Repository = t.repository
		}
		t.groups[key] = g
	}
	return g
}

// settle counts the sessions and files so far, and forgets their names.
func (g *Group) settle() {
	g.Sessions, g.FilesChanged = g.Sessions+g.sessions.Len(), g.FilesChanged+g.files.Len()
	g.sessions, g.files = Labels{}, Labels{}
}

// Add counts a fact.
func (t *StatsFold) Add(f *Fact) {
	groups := append(make([]*Group, 0, 2), t.total)
	if key, grouped := t.keyOf(f); grouped {
		groups = append(groups, t.group(key))
	}
	cost, priced := 0.0, false
	billed := t.prices != nil && f.Type == shape.TypeModelCall && f.Name != ""
	if billed {
		cost, priced = t.prices.Cost(f.Name, &f.Usage)
	}
	amends := f.Repeats && f.Usage.InputTokens == nil
	if priced && amends { // the call's own entry has had its cached tokens priced as fresh
		asFresh, _ := t.prices.Cost(f.Name, &shape.Usage{InputTokens: shape.Sum(f.Usage.CacheReadTokens, f.Usage.CacheWriteTokens)})
		cost -= asFresh
	}
	for _, g := range groups {
		g.Counts.add(f)
		g.Work.add(f)
		g.sessions.Add(f.Session)
		if priced && amends {
			g.cost += cost
		} else if priced && f.Usage != (shape.Usage{}) {
			g.cost, g.priced = g.cost+cost, g.priced+1
		} else if billed && !priced {
			if g.unpriced == nil {
				g.unpriced = map[string]bool{}
			}
			g.unpriced[f.Name] = true
		}
	}
}

// keyOf reports false for an entry that is in no group: only a model call has a
// model, and only an intent an action.
func (t *StatsFold) keyOf(f *Fact) (key string, grouped bool) {
	switch t.by {
	case BySession:
		return f.Session, true
	case ByRepository:
		return t.repository, true
	case BySource:
		return f.Source, true
	case ByModel:
		return f.Name, f.Type == shape.TypeModelCall
	case ByAction:
		return f.Name, f.Type == shape.TypeIntent
	case ByDay:
		if t.day == "" || f.Time.Before(t.dayStart) || !f.Time.Before(t.dayEnd) {
			t.enterDay(f.Time.In(t.zone))
		}
		return t.day, true
	}
	return "", false
}

// enterDay finds a stretch around a time in which the date stays the same. It ends
// where the clocks change, since a day may then have no midnight, or two.
func (t *StatsFold) enterDay(at time.Time) {
	hour, minute, second := at.Clock()
	t.dayStart = at.Add(-time.Duration(hour*3600+minute*60+second)*time.Second - time.Duration(at.Nanosecond()))
	t.day, t.dayEnd = at.Format(time.DateOnly), t.dayStart.Add(24*time.Hour)
	start, end := at.ZoneBounds()
	if !start.IsZero() && start.After(t.dayStart) {
		t.dayStart = start
	}
	if !end.IsZero() && end.Before(t.dayEnd) {
		t.dayEnd = end
	}
}

// Stats ends the fold. Days come in order, and other groups with the most tokens first,
// then the most actions. It fails if a price that it needed is faulty.
func (t *StatsFold) Stats() (*Stats, error) {
	if t.prices != nil && t.prices.Err() != nil {
		return nil, t.prices.Err()
	}
	stats := &Stats{Groups: slices.AppendSeq(append([]*Group{}, t.done...), maps.Values(t.groups))}
	for _, g := range append(slices.Clone(stats.Groups), t.total) {
		g.settle()
		if g.finish(); t.prices != nil {
			g.Bill = g.bill()
		}
	}
	slices.SortFunc(stats.Groups, func(a, b *Group) int {
		if t.by == ByDay {
			return cmp.Compare(a.Key, b.Key)
		}
		return cmp.Or(cmp.Compare(b.Tokens(), a.Tokens()), cmp.Compare(b.Actions, a.Actions), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Repository, b.Repository))
	})
	stats.Total = t.total.Totals
	return stats, nil
}

func (g *Group) bill() *Bill {
	b := &Bill{Unpriced: slices.AppendSeq([]string{}, maps.Keys(g.unpriced)), UnpricedCalls: g.ModelCalls - min(g.priced, g.ModelCalls)}
	if slices.Sort(b.Unpriced); g.priced > 0 || g.ModelCalls == 0 {
		b.Cost = new(math.Round(g.cost*1e10) / 1e10) // without the noise of summing
	}
	return b
}

// Tokens sums those that are known to have gone in and come out.
func (w *Work) Tokens() (sum float64) {
	for _, count := range []*int64{w.Usage.InputTokens, w.Usage.OutputTokens} {
		if count != nil {
			sum += float64(*count)
		}
	}
	return sum
}
