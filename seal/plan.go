package seal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func (sel *EraseOptions) query(s *store.Store, source *view.View) (*chain.Query, error) {
	filtered := !sel.Before.IsZero() || sel.Session != "" || sel.Grep != ""
	switch {
	case len(sel.Revs) > 0 && !filtered && sel.Shard == "":
		return nil, nil
	case len(sel.Revs) > 0 || !filtered || sel.Shard == "":
		return nil, fault.Invalid("name the entries to erase, or else one shard and a time, session or text").
			WithHint("give each as a REV, give --subject, or give --shard with --before, --session or --grep")
	}
	session, labelled := chain.Query{Session: sel.Session}, chain.Query{Session: sel.Grep}
	err := errors.Join(verify.Alias(s, &session), verify.Alias(s, &labelled), verify.Gather(&verify.Reader{View: source}, &session))
	q := new(chain.Query)
	if !view.HoldsAddress(sel.Session) {
		*q = session
	}
	if !sel.Before.IsZero() {
		q.Until = sel.Before.Add(-time.Nanosecond)
	}
	// The body tells what a pseudonym stands for even if the key was lost.
	q.Match = func(r *objects.Record) bool {
		return (session.InSession(&r.Entry) || view.IsPseudonymOf(r, r.SessionID, "session_id", sel.Session)) &&
			(sel.Grep == "" || bodyHolds(r, sel.Grep) || r.SessionID != sel.Grep && labelled.InSession(&r.Entry))
	}
	return q, err
}

// planner finds the bodies that are still there. It changes nothing.
type planner struct {
	s      *view.View
	state  *journal.State
	query  *chain.Query
	shards map[string]*store.Erasure
	blobs  map[objects.ID]bool
	// labelled counts the entries with the searched text in a label.
	labelled int

	options EraseOptions
	// subject is nil unless the options have one.
	subject *subject
	// inWords has the entries with a subject only within a longer word.
	inWords places
	// archives are those in which pruned shards are searched. guards are by archive, or nil for the rest.
	archives map[string]*archive.Archive
	guards   map[*view.View]*store.Guard
	// first has, by shard, the results that cannot go in one step with their intents. They
	// go before, since nothing would lead to them if a crash came between.
	first                 map[string][]verdict.Range
	remaining, unsearched places
	// spared has the shards in whose quarantine a held session keeps a copy.
	spared map[string]bool
	// refusal is why the first entry that is kept may not go.
	refusal error
}

func newPlanner(s *store.Store, options EraseOptions) (p *planner, err error) {
	p = &planner{
		options: options, s: s.Reader().Unveiled(), blobs: map[objects.ID]bool{}, shards: map[string]*store.Erasure{},
		guards: map[*view.View]*store.Guard{}, archives: map[string]*archive.Archive{}, first: map[string][]verdict.Range{}, spared: map[string]bool{},
	}
	if len(options.Subjects) == 0 {
		return p, nil
	} else if len(options.Revs) > 0 || options.Shard+options.Session+options.Grep != "" || !options.Before.IsZero() {
		return nil, fault.Invalid("a subject is looked for everywhere, so it goes with no entry, shard or filter").
			WithHint("quote a text that has spaces, and give --subject once for each")
	}
	p.subject, err = newSubject(options.Subjects)
	return p, err
}

func (p *planner) close() {
	for _, a := range p.archives {
		disk.Close(a)
	}
}

// plan searches a pruned shard in its archive.
func (p *planner) plan(ctx context.Context, s *store.Store) error {
	sealed, err := sealedWith(s, p.options.Archives)
	if err != nil {
		return err
	}
	if p.state, err = soundState(s); err != nil {
		return err
	} else if p.subject != nil {
		return p.takeSubject(ctx, sealed)
	}
	source := p.s
	if l, _ := find(sealed, p.options.Shard); l.Pruned {
		if source, err = p.openArchive(ctx, l); err != nil {
			return err
		}
	}
	if p.query, err = p.options.query(s, source); err != nil {
		return err
	} else if p.query == nil {
		return p.takeRevs(p.options.Revs)
	}
	return p.takeMatches(ctx, source, p.options, p.query)
}

func (p *planner) openArchive(ctx context.Context, l archive.Lifecycle) (*view.View, error) {
	a, err := openSound(ctx, l)
	if err != nil {
		return nil, err
	}
	p.archives[l.Shard] = a
	return a.Store.Reader().View, nil
}

// erasures returns each shard's, by name, with the quarantined files that it would change.
func (p *planner) erasures() (all []*store.Erasure, err error) {
	for _, name := range slices.Sorted(maps.Keys(p.shards)) {
		e := p.shards[name]
		if e.Quarantined, err = p.s.Files.ScrubQuarantine(name, e.Copies, false); err != nil {
			return nil, err
		}
		if p.spared[name] {
			p.remaining.add(Place{Kind: InKeptQuarantine, Shard: name})
		}
		// With no entry to go, only the quarantine can be what a hold keeps.
		if held := p.state.Permits(name, new(journal.Clearance)); held == nil {
			all = append(all, e)
		} else if len(e.Quarantined) > 0 {
			p.remaining.add(Place{Kind: InKeptQuarantine, Shard: name})
		}
	}
	return all, nil
}

func (p *planner) shard(name string) (*store.Erasure, error) {
	if objects.Reserved(name) {
		return nil, fault.Refused("nothing can be erased from the reserved shard %q, where a missing body could undo a revocation", name)
	}
	if e := p.shards[name]; e != nil {
		return e, nil
	}
	e := store.NewErasure(p.state, name, chain.NewCopies(p.query, p.blobs))
	if a := p.archives[name]; a != nil {
		e.Archive = a.Store.Reader().View
	}
	if p.guards[e.Archive] == nil {
		guard, err := store.NewGuard(p.s, e.Archive, p.state)
		if err != nil {
			return nil, err
		}
		guard.Override, p.guards[e.Archive] = p.options.OverrideRetention, guard
	}
	e.Override, p.shards[name] = p.options.OverrideRetention, e
	e.Copies.Spares = func(entry *objects.Entry) bool {
		held := p.guards[e.Archive].Holds(entry)
		p.spared[name] = p.spared[name] || held
		return held
	}
	return e, nil
}

// take expects each shard's records in order.
func (p *planner) take(r *objects.Record) error {
	e, err := p.shard(r.Shard)
	if err != nil {
		return err
	}
	// The journal has the last word. Asking here too keeps a refused erasure from being half done.
	if !r.Erased {
		if refusal := p.guards[e.Archive].Keeps(&r.Entry); refusal != nil {
			p.refusal = cmp.Or(p.refusal, refusal)
			p.remaining.addEntry(InKeptEntry, r.Shard, r.Seq)
			return nil
		}
	}
	if e.Copies.Note(r); !r.Erased {
		e.Entries = seqs.Extend(e.Entries, verdict.Range{First: r.Seq, Last: r.Seq})
	}
	return nil
}

func (p *planner) takeRevs(revs []string) error {
	var records []*objects.Record
	for _, rev := range revs {
		r, err := p.resolve(rev)
		if err != nil {
			return err
		}
		records = append(records, chain.Detach(r))
	}
	order := func(a, b *objects.Record) int {
		return cmp.Or(strings.Compare(a.Shard, b.Shard), cmp.Compare(a.Seq, b.Seq))
	}
	slices.SortFunc(records, order)
	for _, r := range slices.CompactFunc(records, func(a, b *objects.Record) bool { return order(a, b) == 0 }) {
		if err := p.take(r); err != nil {
			return err
		}
	}
	return nil
}

// resolve also takes SHARD@SEQ of a pruned shard, whose erasure a restore will apply.
func (p *planner) resolve(rev string) (*objects.Record, error) {
	r, err := p.s.Resolve(rev)
	err = new(view.Doubts).Note(r, err) // a body must go whoever signed it
	shard, number, _ := strings.Cut(rev, "@")
	seq, notSeq := strconv.ParseUint(number, 10, 63)
	if known := p.state.Shard(shard); errors.Is(err, fault.ErrNotFound) && notSeq == nil && known.Pruned && seq < known.Final {
		return &objects.Record{Entry: objects.Entry{Shard: shard, Seq: seq}, Erased: p.state.History(shard).IsErased(seq)}, nil
	}
	return r, err
}

func (p *planner) takeMatches(ctx context.Context, source *view.View, sel EraseOptions, q *chain.Query) error {
	if _, err := p.shard(sel.Shard); err != nil {
		return err
	}

	sc, err := source.ScopeOf(p.state, sel.Shard)
	if err != nil {
		return err
	}
	wider := *q
	if sel.Grep != "" {
		wider.Match = func(r *objects.Record) bool { return labelHolds(&r.Entry, sel.Grep) || q.Match(r) }
	}
	// No index is asked: a wrong one would leave a body behind unnoticed.
	for r, err := range source.ReadRanges(sc, chain.Whole(sc.Span), &wider) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if sel.Grep != "" && labelHolds(&r.Entry, sel.Grep) {
			if p.labelled++; !q.Match(r) {
				continue
			}
		}
		if source != p.s { // an archive's own journal may be older
			r.Erased = p.state.History(r.Shard).IsErased(r.Seq)
		}
		if err := p.take(r); err != nil {
			return err
		}
	}
	return nil
}

// sortBlobs returns the attachments that nothing else uses, and those that something does.
func (p *planner) sortBlobs() (unused, kept []objects.ID, err error) {
	if len(p.blobs) == 0 {
		return nil, nil, nil
	}
	unused, err = p.s.UnusedBlobs(p.state, chain.SortedIDs(p.blobs), func(r *objects.Record) bool {
		e := p.shards[r.Shard]
		return e != nil && seqs.Has(e.Entries, r.Seq) || p.state.History(r.Shard).IsErased(r.Seq)
	})
	if errors.Is(err, fault.ErrDamaged) { // any may be in use
		err = nil
	}
	for _, id := range unused {
		delete(p.blobs, id)
	}
	return unused, chain.SortedIDs(p.blobs), err
}
