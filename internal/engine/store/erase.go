package store

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Selection picks bodies: by Revs, or in Shard by all of the filters that are set.
type Selection struct {
	Revs  []string
	Shard string
	// Before is not included.
	Before        time.Time
	Session, Grep string
	// Archive, if set, is a verified archive in which to search the pruned Shard.
	Archive *Store
}

func (sel *Selection) query(s *Store) (*chain.Query, error) {
	filtered := !sel.Before.IsZero() || sel.Session != "" || sel.Grep != ""
	switch {
	case len(sel.Revs) > 0 && !filtered && sel.Shard == "":
		return nil, nil
	case len(sel.Revs) > 0 || !filtered || sel.Shard == "":
		return nil, fault.Invalid("name the entries to erase, or else one shard and a time, session or text").
			WithHint("give each as a REV, or give --shard with --before, --session or --grep")
	}
	q := new(chain.Query)
	if !view.HoldsAddress(sel.Session) {
		q.Session = sel.Session
	}
	if !sel.Before.IsZero() {
		q.Until = sel.Before.Add(-time.Nanosecond)
	}
	// The body tells what a pseudonym stands for even if the key was lost.
	session, labelled := chain.Query{Session: sel.Session}, chain.Query{Session: sel.Grep}
	q.Match = func(r *objects.Record) bool {
		return (session.InSession(&r.Entry) || view.IsPseudonymOf(r, r.SessionID, "session_id", sel.Session)) &&
			(sel.Grep == "" || bodyHolds(r, sel.Grep) || r.SessionID != sel.Grep && labelled.InSession(&r.Entry))
	}
	return q, errors.Join(verify.Alias(s, &session), verify.Alias(s, &labelled))
}

// ErasurePlan is what an erasure destroys.
type ErasurePlan struct {
	Shards []*ShardErasure
	// Blobs are the attachments that nothing else uses, and Kept those that something does.
	Blobs, Kept []objects.ID
	// sought is the text that a reason must not give away.
	sought []string
	// labelled counts the entries with the searched text in a label, and left is what damage kept.
	labelled int
	left     error
}

// ShardErasure is one shard's part of an [ErasurePlan].
type ShardErasure struct {
	Shard   string
	Entries []verdict.Range
	// Quarantined names the files of cut or torn data that lose something.
	Quarantined []string
	// Records are the journal's, once the plan is carried out.
	Records []objects.ID
	// Truncations guards the seqs, which a later truncation would give to other entries.
	Truncations int
	Copies      *chain.Copies
}

// Count returns the number of bodies.
func (e *ShardErasure) Count() uint64 { return seqs.Count(e.Entries) }

// PlanErasure finds the bodies that are still there. It changes nothing.
func (s *Store) PlanErasure(ctx context.Context, sel Selection) (plan *ErasurePlan, err error) {
	plan = &ErasurePlan{sought: []string{sel.Grep}}
	if view.HoldsAddress(sel.Session) {
		plan.sought = append(plan.sought, sel.Session)
	}
	query, err := sel.query(s)
	if err != nil {
		return nil, err
	}
	j, err := s.reader.FullJournal()
	if err == nil {
		err = j.Err()
	}
	if err != nil {
		return nil, err
	}
	p := &planner{s: s.reader.Unveiled(), state: j.State, query: query, shards: map[string]*ShardErasure{}, blobs: map[objects.ID]bool{}}
	if query == nil {
		err = p.takeRevs(sel.Revs)
	} else {
		err = p.takeMatches(ctx, sel, query)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(p.shards)) {
		e := p.shards[name]
		if e.Quarantined, err = s.files.ScrubQuarantine(name, e.Copies, false); err != nil {
			return nil, err
		}
		plan.Shards = append(plan.Shards, e)
	}
	plan.labelled = p.labelled
	return plan, p.sortBlobs(plan)
}

type planner struct {
	s        *view.View
	state    *journal.State
	query    *chain.Query
	shards   map[string]*ShardErasure
	blobs    map[objects.ID]bool
	labelled int
}

func (p *planner) shard(name string) (*ShardErasure, error) {
	if objects.Reserved(name) {
		return nil, fault.Refused("nothing can be erased from the reserved shard %q, where a missing body could undo a revocation", name)
	}
	if p.shards[name] == nil {
		p.shards[name] = &ShardErasure{Shard: name, Truncations: p.state.Shard(name).Truncations, Copies: chain.NewCopies(p.query, p.blobs)}
	}
	return p.shards[name], nil
}

// take expects each shard's records in order.
func (p *planner) take(r *objects.Record) error {
	e, err := p.shard(r.Shard)
	if err != nil {
		return err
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

func (p *planner) takeMatches(ctx context.Context, sel Selection, q *chain.Query) error {
	if _, err := p.shard(sel.Shard); err != nil {
		return err
	}
	source := p.s
	if sel.Archive != nil {
		source = sel.Archive.reader.View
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
		if sel.Archive != nil { // its own journal may be older
			r.Erased = p.state.History(r.Shard).IsErased(r.Seq)
		}
		if err := p.take(r); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) sortBlobs(plan *ErasurePlan) (err error) {
	if len(p.blobs) == 0 {
		return nil
	}
	plan.Blobs, err = p.s.UnusedBlobs(p.state, chain.SortedIDs(p.blobs), func(r *objects.Record) bool {
		e := p.shards[r.Shard]
		return e != nil && seqs.Has(e.Entries, r.Seq) || p.state.History(r.Shard).IsErased(r.Seq)
	})
	if errors.Is(err, fault.ErrDamaged) { // any may be in use
		err = nil
	}
	for _, id := range plan.Blobs {
		delete(p.blobs, id)
	}
	plan.Kept = chain.SortedIDs(p.blobs)
	return err
}

// Erase carries out a plan, on the record. After a failure, plan and erase again.
// It goes on past what it must leave, and then returns a [Remainder].
func (s *Store) Erase(ctx context.Context, plan *ErasurePlan, reason string) error {
	if strings.TrimSpace(reason) == "" {
		return fault.Invalid("an erasure needs a reason, which stays on record").WithHint("add --reason TEXT")
	}
	if err := CheckReason(reason); err != nil {
		return err
	}
	if slices.ContainsFunc(plan.sought, func(text string) bool { return reveals(reason, text) }) {
		return fault.Invalid("the reason holds the text that is being erased, and a reason can never be erased").
			WithHint("give one without it, such as a ticket's number")
	}
	for _, e := range plan.Shards {
		for step := range erasureSteps(e.Entries) {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := s.eraseStep(plan, e, step, reason); err != nil {
				return err
			}
		}
	}
	if _, err := s.RemoveOwedBlobs(); errors.Is(err, fault.ErrDamaged) {
		plan.left = errors.Join(plan.left, err)
	} else if err != nil {
		return err
	}
	return plan.Remains()
}

// erasureSteps splits entries into runs of at most EraseSpan seqs. It yields one
// step even for none, to finish or scrub what an earlier erasure left.
func erasureSteps(entries []verdict.Range) iter.Seq[[]verdict.Range] {
	return func(yield func([]verdict.Range) bool) {
		var step []verdict.Range
		for _, r := range entries {
			for r.First <= r.Last {
				if len(step) > 0 && r.First >= step[0].First+chain.EraseSpan {
					if !yield(step) {
						return
					}
					step = nil
				}
				step = append(step, r)
				part := &step[len(step)-1]
				part.Last = min(r.Last, step[0].First+chain.EraseSpan-1)
				r.First = part.Last + 1
			}
		}
		yield(step)
	}
}

func (s *Store) eraseStep(plan *ErasurePlan, e *ShardErasure, entries []verdict.Range, reason string) error {
	return s.AsAdmin(Exclusive, e.Shard, "erasure", func(a AdminTail) error {
		if a.State.Shard(e.Shard).Truncations != e.Truncations {
			return fault.Refused("shard %q was truncated meanwhile", e.Shard).WithHint("run the erasure again")
		}
		// A rewrite that crashed may have left a copy.
		if err := s.SweepTemp(); err != nil {
			return err
		}
		// Recovering the shard may have put a torn write into quarantine since the plan.
		files, err := s.files.ScrubQuarantine(e.Shard, e.Copies, false)
		if err != nil || len(entries) == 0 && len(files) == 0 {
			return err
		}
		e.Quarantined = slices.Compact(slices.Sorted(slices.Values(append(files, e.Quarantined...))))
		if n := len(entries); n > 0 && a.PackSize > 0 && entries[n-1].Last >= a.PackFirst {
			if err := a.ClosePack(); err != nil {
				return err
			}
		}
		a.Close()
		record := &journal.Erasure{Shard: e.Shard, Mark: a.At, Entries: append([]verdict.Range{}, entries...), Reason: reason}
		id, err := s.RecordOne(a.Key, record)
		if err != nil {
			return err
		}
		e.Records = append(e.Records, id)
		state, err := s.WritersJournal(s.reader.FullJournal)
		if err != nil {
			return err
		}
		s.rememberErasure(state, record, id)
		left, err := s.Destroy(state, record, e.Copies)
		if err != nil {
			return err
		}
		_, err = s.RecordOne(a.Key, &journal.Done{Shard: e.Shard, Intent: state.Shard(e.Shard).Pending.Seq})
		plan.left = cmp.Or(plan.left, left)
		return err
	})
}

// A reason gives searched text away as a whole word from minWord characters on,
// and from minSecret on wherever it stands.
const (
	minWord   = 4
	minSecret = 16
)

func reveals(reason, text string) bool {
	reason, text = strings.ToLower(reason), strings.ToLower(strings.TrimSpace(text))
	length := utf8.RuneCountInString(text)
	if length < minWord || length >= minSecret {
		return length >= minSecret && strings.Contains(reason, text)
	}
	first, _ := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	for at := range reason {
		if rest, found := strings.CutPrefix(reason[at:], text); found {
			before, _ := utf8.DecodeLastRuneInString(reason[:at])
			after, _ := utf8.DecodeRuneInString(rest)
			if !oneWord(before, first) && !oneWord(last, after) {
				return true
			}
		}
	}
	return false
}

// oneWord reports whether two neighbours belong to one word. Scripts that put no
// space between words give no sign of that.
func oneWord(a, b rune) bool {
	spaced := func(r rune) bool {
		return (unicode.IsLetter(r) || unicode.IsDigit(r)) && !unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai)
	}
	return spaced(a) && spaced(b)
}

func labelHolds(e *objects.Entry, text string) bool {
	return strings.Contains(e.SessionID, text) || strings.Contains(e.Source, text) || strings.Contains(e.Type, text)
}

// Remainder is the error of an erasure that did all it could, and left something.
type Remainder struct{ error }

func (r Remainder) Unwrap() error { return r.error }

// Remains returns a [Remainder] if the plan leaves something that should go, or else nil.
func (plan *ErasurePlan) Remains() error {
	left := plan.left
	if n := plan.labelled; n > 0 {
		left = errors.Join(left, fault.Refused("the text stays in a label (session, source or type) of %d of the entries, and a label cannot be erased", n).
			WithHint("list them with: dsm log --session TEXT, or --source TEXT; and from now on give labels that name no one"))
	}
	if left == nil {
		return nil
	}
	return Remainder{left}
}
