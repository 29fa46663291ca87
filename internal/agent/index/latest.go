package index

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// listed is a session of one history.
type listed struct {
	member
	micros int64
	// met counts the sessions that have a newer entry, or are of an earlier history.
	met int
}

type member struct {
	session string
	history int
}

// latestFirst lists the wanted sessions of the histories, up to a limit unless that is zero.
// Of two that end at once, the one with the newer entry comes first.
func latestFirst(histories []history, limit int, wanted func(member) bool) (list []listed) {
	const spare = 1024
	places, met := map[member]int{}, 0
	trim := func() {
		slices.SortFunc(list, func(a, b listed) int { return cmp.Or(cmp.Compare(b.micros, a.micros), cmp.Compare(a.met, b.met)) })
		list = list[:min(len(list), cmp.Or(limit, len(list)))]
	}
	for i, h := range histories {
		for _, l := range h {
			for session, micros := range l.sessions() {
				m := member{session, i}
				if at, known := places[m]; known {
					list[at].micros = max(list[at].micros, micros)
				} else if wanted(m) {
					places[m], list, met = len(list), append(list, listed{m, micros, met}), met+1
				}
				// One that is dropped comes back if an older part has a later time for it.
				if limit > 0 && len(list)/2-spare > limit {
					trim()
					clear(places)
					for at, s := range list {
						places[s.member] = at
					}
				}
			}
		}
	}
	trim()
	return list
}

// SessionIDs returns those that start with a prefix, each once and the latest first. It looks
// in the shards, where "" stands for all. Whoever then reads a session learns whether its entries verify.
func (x *Index) SessionIDs(ctx context.Context, prefix string, shards ...string) ([]string, error) {
	return x.sessionIDs(ctx, prefix, 0, shards)
}

func (x *Index) sessionIDs(ctx context.Context, prefix string, limit int, shards []string) (ids []string, _ error) {
	var all []history
	var absent error
	for _, shard := range slices.Backward(shards) { // a successor first
		histories, err := x.histories(ctx, shard, new(view.Doubts))
		if errors.Is(err, fault.ErrNotFound) {
			absent = err
		} else if err != nil {
			return nil, err
		}
		all = append(all, histories...)
	}
	if len(all) == 0 {
		return nil, absent
	}
	seen := map[string]bool{}
	for _, s := range latestFirst(all, limit, func(m member) bool { return strings.HasPrefix(m.session, prefix) }) {
		if !seen[s.session] {
			seen[s.session], ids = true, append(ids, s.session)
		}
	}
	return ids, nil
}

// Latest returns the session of the shards in which something happened last, or "".
func (x *Index) Latest(ctx context.Context, shards ...string) (string, error) {
	if id := x.glance(shards); id != "" {
		return id, nil
	}
	ids, err := x.sessionIDs(ctx, "", 1, shards)
	if len(ids) == 0 {
		return "", err
	}
	return ids[0], nil
}

// glance returns the latest session if the ends of the shards show it, and else "". Nothing happens
// after its entry is written, so only what was written since the best so far can beat that.
func (x *Index) glance(shards []string) (latest string) {
	const atEnd, mostRead = 4, 8192
	if x.source.Reader() == nil { // which has no index of times
		return ""
	}
	var names []string
	for _, shard := range slices.Backward(shards) {
		groups, err := trail.Histories(x.source, shard)
		if err != nil {
			return ""
		}
		names = append(names, slices.Concat(groups...)...)
	}
	var best time.Time
	left := mostRead + atEnd*len(names)
	look := func(q chain.Query) bool {
		for _, name := range names {
			for r, err := range new(view.Doubts).Marked(x.source.Log(name, q)) {
				if left--; errors.Is(err, fault.ErrNotFound) {
					break
				} else if err != nil || left < 0 {
					return false
				}
				if at := shape.TimeOf(r); r.SessionID != "" && (latest == "" || at.After(best)) {
					latest, best = r.SessionID, at
				}
			}
		}
		return latest != ""
	}
	// An entry anywhere may join a trace to another session.
	if !look(chain.Query{NewestFirst: true, Last: atEnd}) || !look(chain.Query{NewestFirst: true, Since: best.Add(time.Microsecond)}) || shape.IsTrace(latest) {
		return ""
	}
	return latest
}
