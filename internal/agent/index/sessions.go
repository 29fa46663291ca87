package index

import (
	"cmp"
	"context"
	"maps"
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

// listed is a session of one history.
type listed struct {
	lastSeen
	history int
}

// latestFirst lists the sessions of the histories. Of two that end at once, the one with the newer entry comes first.
func latestFirst(histories []history) (list []listed) {
	for i, h := range histories {
		places := map[string]int{}
		for _, l := range h {
			for _, seen := range l.sessions {
				if at, known := places[seen.session]; known {
					list[at].micros = max(list[at].micros, seen.micros)
				} else {
					places[seen.session], list = len(list), append(list, listed{seen, i})
				}
			}
		}
	}
	slices.SortStableFunc(list, func(a, b listed) int { return cmp.Compare(b.micros, a.micros) })
	return list
}

// SessionIDs returns those of a shard, or with "" of all, each once and the latest first.
// Whoever then reads a session learns whether its entries verify.
func (x *Index) SessionIDs(ctx context.Context, shard string) (ids []string, _ error) {
	histories, err := x.histories(ctx, shard, new(view.Doubts))
	seen := map[string]bool{}
	for _, s := range latestFirst(histories) {
		if !seen[s.session] {
			seen[s.session], ids = true, append(ids, s.session)
		}
	}
	return ids, err
}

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
func (x *Index) Sessions(ctx context.Context, o Listing, doubts *view.Doubts) ([]*trail.Session, error) {
	histories, err := x.histories(ctx, o.Shard, doubts)
	if err != nil {
		return nil, err
	}
	list := latestFirst(histories)
	if o.Having = slices.DeleteFunc(slices.Clone(o.Having), Filter.picksAll); len(o.Having) > 0 {
		if list, err = x.having(ctx, histories, list, o, doubts); err != nil {
			return nil, err
		}
	}
	list = list[:min(len(list), cmp.Or(o.Limit, len(list)))]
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
		holds := func(l *loaded) bool {
			return slices.ContainsFunc(l.sessions, func(seen lastSeen) bool { return chosen(seen.session) })
		}
		err := x.each(ctx, h, doubts, holds, func(f *trail.Fact) {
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

func (x *Index) having(ctx context.Context, histories []history, list []listed, o Listing, doubts *view.Doubts) (_ []listed, err error) {
	pickers := make([]func(*trail.Fact) bool, len(o.Having))
	for i, filter := range o.Having {
		if pickers[i], err = x.picker(ctx, o.Shard, filter); err != nil {
			return nil, err
		}
	}
	type match struct {
		session         string
		history, filter int
	}
	matches := map[match]bool{}
	for i, h := range histories {
		last := make([]string, len(pickers)) // the session that each picked last
		err := x.each(ctx, h, doubts, all, func(f *trail.Fact) {
			for filter, picks := range pickers {
				if f.Session != last[filter] && picks(f) {
					last[filter], matches[match{f.Session, i, filter}] = f.Session, true
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	for filter := range pickers {
		list = slices.DeleteFunc(list, func(s listed) bool { return !matches[match{s.session, s.history, filter}] })
	}
	return list, nil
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
