package store

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// This file owns one rule: a reader believes an entry only if links lead from it to a
// valid signature in its block, by a key that the journal lets sign it.

// ErrUnverified is in the error that comes with a record whose Unverified is set.
// That error is of class ErrDamaged too.
var ErrUnverified = errors.New("not verified")

// verified returns a record with the error that keeps a careless caller from using it.
func verified(r *objects.Record) (*objects.Record, error) {
	if r == nil || r.Unverified == "" {
		return r, nil
	}
	return r, fault.Damaged("shard %q: entry %d is %w: %s", r.Shard, r.Seq, ErrUnverified, r.Unverified).
		WithHint("see what still stands with: dsm verify --shard %s", r.Shard)
}

// Records is what [Store.Log] yields.
type Records = iter.Seq2[*objects.Record, error]

// Doubts lets a caller read on past unverified records, and keeps count of them.
type Doubts struct {
	Count int
	first error
}

// Note takes what a reader gave, and returns the error unless that is only for the mark.
func (d *Doubts) Note(r *objects.Record, err error) error {
	if err == nil || r == nil || r.Unverified == "" {
		return err
	}
	d.Count, d.first = d.Count+1, cmp.Or(d.first, err)
	return nil
}

// Marked yields unverified records as it does others, for a caller that shows the mark.
func (d *Doubts) Marked(records Records) Records {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range records {
			if !yield(r, d.Note(r, err)) {
				return
			}
		}
	}
}

// Withheld leaves unverified records out.
func (d *Doubts) Withheld(records Records) Records {
	return func(yield func(*objects.Record, error) bool) {
		for r, err := range d.Marked(records) {
			if (r == nil || r.Unverified == "") && !yield(r, err) {
				return
			}
		}
	}
}

// Err returns one error for all the unverified records, or nil if there was none.
func (d *Doubts) Err() error {
	if d.Count > 1 {
		return fmt.Errorf("%w (and %d more)", d.first, d.Count-1)
	}
	return d.first
}

// signed is the entries of a frame that one signature reaches.
type signed struct {
	seqRange
	// first is where the signature's own range starts, which may be in an earlier block.
	first uint64
	valid bool
}

// linkOnward hashes the entries from the frame's end to the signature that covers its
// last record. lines start at the frame's end.
func (d *decoding) linkOnward(f *frame, lines []byte) {
	last, end := f.records[len(f.records)-1].Seq, f.block.End()
	for _, s := range f.block.Signatures {
		if s.Last >= last {
			end = s.Last + 1
			break
		}
	}
	f.chain = slices.Grow(f.chain, int(end-min(end, f.end())))
	var e objects.Entry
	for seq := f.end(); seq < end; seq++ {
		var entry []byte
		entry, lines = cutLine(lines)
		_, lines = cutLine(lines)
		l := link{id: objects.Sum(entry)}
		if e.Parse(entry) != nil || e.Seq != seq || e.Shard != d.shard {
			l.defects = malformed
		} else if l.key = e.Key; e.Prev != f.chain[len(f.chain)-1].id {
			l.defects = unlinked
		}
		f.chain = append(f.chain, l)
	}
}

// runBefore returns the entries, from floor on, that links tie to the one before end,
// and that name its key.
func (f *frame) runBefore(end, floor uint64) seqRange {
	last := f.chain[end-1-f.first]
	if last.defects&malformed != 0 {
		return seqRange{end, end}
	}
	from := end - 1
	for ; from > max(floor, f.first); from-- {
		before := &f.chain[from-1-f.first]
		if f.chain[from-f.first].defects&unlinked != 0 || before.defects&malformed != 0 || before.key != last.key {
			break
		}
	}
	return seqRange{from, end}
}

// queueCovering is queueSignatures for a reader, who needs only those that cover a record.
func (d *decoding) queueCovering(f *frame, batch *keys.Batch, answers []*bool) []*bool {
	if len(f.records) == 0 {
		return answers
	}
	f.signed = make([]signed, 0, min(len(f.block.Signatures), len(f.records)))
	records, floor := f.records, f.first
	for i := 0; i < len(f.block.Signatures) && len(records) > 0; i++ {
		s := &f.block.Signatures[i]
		if records[0].Seq <= s.Last {
			last := f.chain[s.Last-f.first]
			f.signed = append(f.signed, signed{seqRange: f.runBefore(s.Last+1, max(s.First, floor)), first: s.First})
			if key, err := keys.ParsePublic(last.key); err == nil {
				batch.Add(key, journal.CommitMessage(d.identity, d.shard, s.First, s.Last, last.id), s.Bytes[:])
				answers = append(answers, &f.signed[len(f.signed)-1].valid)
			}
			for len(records) > 0 && records[0].Seq <= s.Last {
				records = records[1:]
			}
		}
		floor = s.Last + 1
	}
	return answers
}

// vouchesFor reports whether the signature that reaches a frame's first entry also
// reaches all of the frame that comes before it in the shard.
func (f *frame) vouchesFor(earlier *frame) bool {
	if len(f.signed) == 0 || f.signed[0].from != f.first || f.signed[0].to == f.first || f.damage+earlier.damage != "" ||
		len(earlier.links) == 0 || earlier.end() != f.first || f.signed[0].first > earlier.first {
		return false
	}
	last := earlier.links[len(earlier.links)-1]
	return last.id == f.prev && last.key == f.links[0].key && earlier.runBefore(earlier.end(), 0).from == earlier.first
}

// grounds is what a read holds one shard's entries to.
type grounds struct {
	s       *View
	journal *replayed
	// atStart is the shard as the journal had it when the read began, and shard as it has it now.
	atStart, shard journal.ShardState
	// key was asked about last. It counts below limit, and beyond says why not further.
	key    string
	limit  uint64
	beyond error
}

// checking returns a scope whose records are held to their signatures.
func (s *View) checking(known *replayed, sc scope) scope {
	shard := known.Shard(sc.shard)
	sc.grounds = &grounds{s: s, journal: known, atStart: shard, shard: shard}
	return sc
}

// decodingOf returns how to decode a scope for a query.
func (s *View) decodingOf(sc scope, q *Query) *decoding {
	var identity objects.ID
	if sc.grounds != nil && sc.shard != journal.Shard && sc.grounds.journal.Identity.Signed {
		identity = sc.grounds.journal.Identity.ID
	}
	return s.reading(sc.shard, q, sc.grounds != nil, identity)
}

// refresh reports whether the journal has moved since it was read, and reads it again if so.
func (g *grounds) refresh() (bool, error) {
	stamps, err := g.s.journalStamps()
	if err != nil || g.journal.current(stamps) {
		return false, err
	}
	known, err := g.s.provenJournal()
	if err == nil {
		g.journal, g.shard, g.key = known, known.Shard(g.atStart.Name), ""
	}
	return true, err
}

// mark sets Unverified on those of a frame's records that fail.
func (g *grounds) mark(f *frame) error {
	for looks := 1; len(f.records) > 0; looks++ {
		failed, err := g.judge(f)
		if err != nil || !failed || looks == maxLooks {
			return err
		}
		// The key may be newer than the journal that was read.
		if moved, err := g.refresh(); err != nil || !moved {
			return err
		}
		if err := g.overtaken(); err != nil {
			return err
		}
	}
	return nil
}

func (g *grounds) judge(f *frame) (failed bool, err error) {
	if g.shard.Name == journal.Shard {
		return g.judgeJournal(f)
	}
	sound, contradicted, signatures := g.journal.err() == nil, g.contradicted(f), f.signed
	var vouched seqRange
	for _, r := range f.records {
		for len(signatures) > 0 && signatures[0].to <= r.Seq {
			signatures = signatures[1:]
		}
		reached := len(signatures) > 0 && signatures[0].from <= r.Seq
		switch r.Unverified = ""; {
		case !sound:
			r.Unverified = "the journal does not verify, so its signer is in doubt"
		case !g.journal.Identity.Signed && r.Key != "":
			r.Unverified = "it names a key, in an unsigned repository"
		case g.journal.Identity.Signed && r.Seq >= g.authority(r.Key):
			r.Unverified = g.beyond.Error()
		case g.journal.Identity.Signed && reached && !signatures[0].valid:
			r.Unverified = "its signature is not valid"
		case r.Seq < contradicted:
			r.Unverified = "the journal records another entry here"
		case g.journal.Identity.Signed && !reached:
			if r.Seq >= vouched.to {
				if vouched, err = g.vouchedAfter(f, r.Seq); err != nil {
					return false, err
				}
			}
			if r.Seq < vouched.from {
				r.Unverified = "no signature covers it"
			}
		}
		failed = failed || r.Unverified != ""
	}
	return failed, nil
}

func (g *grounds) authority(key string) (limit uint64) {
	if key == "" {
		g.key, g.limit, g.beyond = "", 0, errors.New("it names no key, in a signed repository")
	} else if key != g.key {
		public, _ := keys.ParsePublic(key)
		g.key = key
		g.limit, g.beyond = g.journal.Authority(public, g.shard.Name)
	}
	return g.limit
}

// contradicted returns the seq below which a frame is not what the journal recorded.
func (g *grounds) contradicted(f *frame) (end uint64) {
	for _, claim := range [...]journal.Mark{{Size: 1, Tip: g.shard.First}, g.shard.Reached} {
		if id, held := f.idBefore(claim.Size); held && !claim.Tip.IsZero() && id != claim.Tip {
			end = max(end, claim.Size)
		}
	}
	return end
}

func (f *frame) idBefore(end uint64) (objects.ID, bool) {
	if end <= f.first || end > f.first+uint64(len(f.chain)) {
		return objects.ID{}, false
	}
	return f.chain[end-1-f.first].id, true
}

// vouchedAfter returns the first run that ends after seq and that a truncation left
// without its signature, for which the record then stands in.
func (g *grounds) vouchedAfter(f *frame, seq uint64) (seqRange, error) {
	vouches := func(left journal.Mark) bool {
		id, held := f.idBefore(left.Size)
		return held && id == left.Tip && left.Size > seq
	}
	if vouches(g.shard.Vouched) {
		if run := f.runBefore(g.shard.Vouched.Size, 0); run.from <= seq || g.shard.Truncations == 1 {
			return run, nil
		}
	}
	if g.shard.Truncations > 1 {
		known, err := g.s.fullJournal()
		if err != nil {
			return seqRange{}, err
		}
		for _, claim := range known.History(g.shard.Name).Claims {
			if claim.Vouches && vouches(claim.Mark) {
				return f.runBefore(claim.Size, 0), nil
			}
		}
	}
	return seqRange{unbounded, unbounded}, nil
}

// judgeJournal asks a replay, since who may sign a record depends on all before it.
func (g *grounds) judgeJournal(f *frame) (failed bool, err error) {
	if g.journal.ids == nil {
		known, err := g.s.fullJournal()
		if err != nil {
			return false, err
		}
		g.journal = known
	}
	c, ids := g.journal.check, g.journal.ids
	for _, r := range f.records {
		if r.Unverified = ""; !c.result.Stands(r.Seq) || uint64(len(ids)) == c.next && ids[r.Seq] != r.ID {
			r.Unverified, failed = "it is not among the journal's records that stand", true
		}
	}
	return failed, nil
}
