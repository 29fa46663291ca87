package index

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// titleBytes bounds a session's title.
const titleBytes = 80

// Listing chooses sessions.
type Listing struct {
	// Shard is "" for all.
	Shard string
	// Limit keeps only the latest so many, unless it is zero.
	Limit int
	// Having keeps only the sessions in which each of these picks an entry. Their counts stay whole.
	Having []Filter
}

// Sessions sums up sessions, the latest first, without their titles. Unverified
// entries are counted as such, and noted in doubts.
func (x *Index) Sessions(ctx context.Context, o Listing, doubts *view.Doubts) (sessions []*trail.Session, _ error) {
	err := x.pages(ctx, o, doubts, math.MaxInt, func(all []*trail.Session, _ bool) error { sessions = all; return nil })
	return sessions, err
}

const sessionsAtOnce = 20_000

// EachSession is [Index.Sessions] that holds only some thousands at once.
func (x *Index) EachSession(ctx context.Context, o Listing, doubts *view.Doubts, visit func(*trail.Session)) error {
	return x.pages(ctx, o, doubts, sessionsAtOnce, func(page []*trail.Session, _ bool) error {
		for _, s := range page {
			visit(s)
		}
		return nil
	})
}

// SessionPages is [Index.Sessions] with titles, that holds only some thousands at once.
// It shows visit one page or more, and whether others follow.
func (x *Index) SessionPages(ctx context.Context, o Listing, doubts *view.Doubts, visit func(page []*trail.Session, more bool) error) error {
	return x.pages(ctx, o, doubts, sessionsAtOnce, func(page []*trail.Session, more bool) error {
		if err := x.Title(ctx, page); err != nil {
			return err
		}
		return visit(page, more)
	})
}

func (x *Index) pages(ctx context.Context, o Listing, doubts *view.Doubts, size int, visit func([]*trail.Session, bool) error) error {
	histories, err := x.histories(ctx, o.Shard, doubts)
	if err != nil {
		return err
	}
	wanted, err := x.having(ctx, histories, o, doubts)
	if err != nil {
		return err
	}
	for list := latestFirst(histories, o.Limit, wanted); ; list = list[size:] {
		page, err := x.sumUp(ctx, histories, list[:min(len(list), size)], doubts)
		if err == nil {
			err = visit(page, len(list) > size)
		}
		if err != nil || len(list) <= size {
			return err
		}
	}
}

func (x *Index) sumUp(ctx context.Context, histories []history, list []listed, doubts *view.Doubts) ([]*trail.Session, error) {
	ranks := make([]map[string]int, len(histories))
	for rank, s := range list {
		if ranks[s.history] == nil {
			ranks[s.history] = map[string]int{}
		}
		ranks[s.history][s.session] = rank
	}
	sessions := make([]*trail.Session, len(list))
	for i, h := range histories {
		var fold trail.SessionFold
		chosen := func(session string) bool { _, ok := ranks[i][session]; return ok }
		err := x.each(ctx, h, doubts, func(l *loaded) bool { return l.holds(chosen) }, func(f *trail.Fact) {
			if chosen(f.Session) {
				fold.Add(f)
			}
		})
		if err != nil {
			return nil, err
		}
		for _, s := range fold.Sessions() {
			sessions[ranks[i][s.ID]] = s
		}
	}
	return slices.DeleteFunc(sessions, func(s *trail.Session) bool { return s == nil }), nil // cut off meanwhile
}

// having returns a listing's filters as a test of sessions.
func (x *Index) having(ctx context.Context, histories []history, o Listing, doubts *view.Doubts) (_ func(member) bool, err error) {
	filters := slices.DeleteFunc(slices.Clone(o.Having), func(f Filter) bool { return f.picksAll() })
	pickers := make([]func(*trail.Fact) bool, len(filters))
	for i := range filters {
		if pickers[i], err = x.picker(ctx, o.Shard, &filters[i]); err != nil {
			return nil, err
		}
	}
	wanted := func(l *loaded) bool {
		return slices.ContainsFunc(filters, func(f Filter) bool { return f.mayPickFrom(l) })
	}
	picked := make([][]trail.Labels, len(histories)) // by history and filter
	for i := 0; i < len(histories) && len(filters) > 0 && err == nil; i++ {
		picked[i] = make([]trail.Labels, len(filters))
		err = x.each(ctx, histories[i], doubts, wanted, func(f *trail.Fact) {
			for filter, picks := range pickers {
				if picks(f) {
					picked[i][filter].Add(f.Session)
				}
			}
		})
	}
	return func(m member) bool {
		return !slices.ContainsFunc(picked[m.history], func(l trail.Labels) bool { return !l.Has(m.session) })
	}, err
}

// Title reads the sessions' first prompts, and gives them their titles. That takes
// longer than listing them, so a caller that shows a page asks for those alone.
func (x *Index) Title(ctx context.Context, sessions []*trail.Session) error {
	prompts := map[string]map[uint64]*trail.Session{}
	for _, s := range sessions {
		if s.Prompt.Shard != "" {
			if prompts[s.Prompt.Shard] == nil {
				prompts[s.Prompt.Shard] = map[uint64]*trail.Session{}
			}
			prompts[s.Prompt.Shard][s.Prompt.Seq] = s
		}
	}
	for _, shard := range slices.Sorted(maps.Keys(prompts)) {
		picked := verify.Pick(x.source, shard, slices.Sorted(maps.Keys(prompts[shard])))
		for r, err := range new(view.Doubts).Marked(picked) { // the session's counts have the mark
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return view.Listed(err)
			}
			if s := prompts[shard][r.Seq]; s != nil && r.Type == shape.TypePrompt && (r.SessionID == s.ID || shape.AwaitsSession(r)) {
				s.Title = titleOf(shape.PromptText(r.Content))
			} else if s != nil && r.SessionID == s.ID && shape.IsAlone(r) {
				s.Title = titleOf(trail.GistOf(r).Text)
			}
		}
	}
	return nil
}

func titleOf(prompt string) string {
	var title []byte
	for word := range strings.FieldsSeq(prompt) {
		if title = append(append(title, ' '), text.Clip(word, 2*titleBytes)...); len(title) > titleBytes+1 {
			break
		}
	}
	return text.Shorten(strings.TrimPrefix(string(title), " "), titleBytes)
}
