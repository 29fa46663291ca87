package store

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Guard holds entries to the journal's holds and least ages.
type Guard struct {
	// Override sets the least ages aside, for an erasure.
	Override bool

	home, source *view.View
	state        *journal.State
	now          time.Time
	labelKey     view.LabelKey
	sessions     []heldSession
}

type heldSession struct {
	hold  journal.Hold
	query *chain.Query
}

// NewGuard returns the guard of a repository. archive, if not nil, has the entries of a pruned shard.
func NewGuard(home, archive *view.View, state *journal.State) (g *Guard, err error) {
	g = &Guard{home: home, source: home, state: state, now: home.Files.Now()}
	if archive != nil {
		g.source = archive
	}
	for _, held := range state.Holds {
		for _, label := range held.Sessions {
			// The traces that join a session are looked for each time, since it may go on.
			for _, v := range slices.Compact([]*view.View{home, g.source}) {
				q := &chain.Query{Session: label}
				if err := verify.Gather(&verify.Reader{View: v}, q); err != nil {
					return nil, err
				}
				g.sessions = append(g.sessions, heldSession{held.Hold, q})
			}
		}
	}
	if len(g.sessions) > 0 {
		g.labelKey, err = view.ReadLabelKey(home.Files)
	}
	return g, err
}

// holdOn returns the hold on an entry's session, or nil. A hold names an address by its pseudonym.
func (g *Guard) holdOn(e *objects.Entry) *journal.Hold {
	for i, held := range g.sessions {
		if held.query.InSession(e) || view.HoldsAddress(e.SessionID) && g.labelKey.Pseudonym(e.SessionID) == held.query.Session {
			return &g.sessions[i].hold
		}
	}
	return nil
}

// Holds reports whether an entry is of a held session.
func (g *Guard) Holds(e *objects.Entry) bool { return g.holdOn(e) != nil }

// Keeps returns why an entry may not be removed, or nil.
func (g *Guard) Keeps(e *objects.Entry) error {
	if hold := g.holdOn(e); hold != nil {
		return hold.Refusal(fmt.Sprintf("the session of %s@%d", e.Shard, e.Seq))
	}
	if len(g.state.Holds)+len(g.state.Retention) == 0 {
		return nil
	}
	return g.state.Permits(e.Shard, g.clearance(e.Shard, e.Time))
}

func (g *Guard) clearance(shard string, newest time.Time) *journal.Clearance {
	if newest.IsZero() {
		return new(journal.Clearance)
	}
	age := journal.Seconds(max(g.now.Sub(newest), 0) / time.Second)
	return &journal.Clearance{Age: &age, Override: g.Override && age < g.state.RetentionOf(shard).Min}
}

// Clear reads the entries that a record is to remove, and returns the clearance that
// the journal asks of it, which may be none. It passes over damage: no erasure rewrites
// a damaged pack, and a truncation keeps it in quarantine.
func (g *Guard) Clear(shard string, entries []verdict.Range) (*journal.Clearance, error) {
	if err := g.state.Permits(shard, new(journal.Clearance)); err != nil || !g.state.NeedsClearance(shard) {
		return nil, err
	}
	newest, err := g.newestOf(shard, entries)
	if err != nil {
		return nil, err
	}
	cleared := g.clearance(shard, newest)
	return cleared, g.state.Permits(shard, cleared)
}

// newestOf refuses entries of a held session.
func (g *Guard) newestOf(shard string, entries []verdict.Range) (newest time.Time, err error) {
	if len(entries) == 0 {
		return newest, nil
	}
	j, err := g.source.FullJournal()
	if err != nil {
		return newest, err
	}
	sc, err := g.source.ScopeOf(j.State, shard)
	if tombstone := j.History(shard).Tombstone; errors.Is(err, fault.ErrNotFound) && tombstone != nil {
		if len(g.sessions) > 0 {
			return newest, g.sessions[0].hold.Refusal(fmt.Sprintf("shard %q is pruned, and may have a session that", shard))
		}
		return tombstone.LastTime, nil
	} else if errors.Is(err, fault.ErrNotFound) {
		return newest, nil
	} else if err != nil {
		return newest, err
	}
	span := seqs.Span{From: min(entries[0].First, sc.To), To: min(entries[len(entries)-1].Last+1, sc.To)}
	q := &chain.Query{NeedsBody: func([]byte) bool { return false }, Match: func(r *objects.Record) bool { return seqs.Has(entries, r.Seq) }}
	for r, err := range g.source.ReadRanges(sc, chain.Whole(span), q) {
		switch {
		case errors.Is(err, fault.ErrDamaged):
		case err != nil:
			return newest, err
		case g.Holds(&r.Entry):
			return newest, g.Keeps(&r.Entry)
		case r.Time.After(newest):
			newest = r.Time
		}
	}
	return newest, nil
}

// Clear is [Guard.Clear] for all of a shard from a seq on, as a prune or a truncation removes it.
func Clear(home *view.View, state *journal.State, shard string, from uint64) (*journal.Clearance, error) {
	g, err := NewGuard(home, nil, state)
	if err != nil {
		return nil, err
	}
	return g.Clear(shard, []verdict.Range{{First: from, Last: seqs.Unbounded - 1}})
}
