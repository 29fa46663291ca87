package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// maxLooks bounds how often a failed check is repeated because the journal moved under it.
const maxLooks = 5

// VerifyOptions says what to verify, and whom to trust.
type VerifyOptions struct {
	// Shards are the shards to verify, or all if empty. The journal always is.
	Shards []string
	// Keys is the verifier's trust. One of them must be the repository's first
	// key or a successor of it. With none, the repository is taken at its word.
	Keys     []keys.Public
	Progress func(done, total uint64)
	// VisitJournal has Visit see the journal too, after the shards.
	VisitJournal bool
	// Visit sees each readable record, in order, before the verdict on it is
	// known. Ask verdict.Shard.Stands afterwards.
	Visit func(*objects.Record) error
	// NeedsBody is as in a [Query], for the records that Visit sees.
	NeedsBody func(raw []byte) bool
	// Withheld, if set, sees instead of Visit the entries that a bundle was not made for.
	Withheld func(*objects.Record) error
	// Against is a checkpoint that the repository must extend.
	Against *Kept
	// Outside, if set, must be met by a stored checkpoint, or its policy by Against.
	// The policy's witnesses that have a URL are asked what they have seen since.
	Outside Outside
	// EveryAnchor checks each file of anchors/, and not only the latest.
	EveryAnchor bool
	// SkipAttachments leaves blobs unread, which the verdict then says.
	SkipAttachments bool
}

// Verify checks hashes, links, signatures, authority, pins, the journal's claims
// and attachments. Damage is in the report; an error means that no verdict was reached.
func (s *Verifier) Verify(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	report, err := s.Judge(ctx, options)
	if err == nil {
		err = s.judgeAsMirror(report)
	}
	if err == nil && len(report.Shards) == 0 && !slices.Contains(options.Shards, journal.Shard) {
		report.Fail(verdict.Unpinned, verdict.Finding{Code: "nothing_to_verify",
			Message: "the repository holds no shard, so there is nothing to verify", Hint: "record something with: dsm append SHARD CONTENT"})
	}
	return report, err
}

// Judge is [Store.Verify] for the engine's own use: it asks nothing of a mirror's proofs, and passes an empty repository.
func (s *Verifier) Judge(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	return (&verification{s: s, options: options}).run(ctx)
}

// JudgeEach checks the chain of one shard after another, and shows visit why each fails, or
// nil. It fails itself if the journal does. total is the number of entries, for progress.
func (s *Verifier) JudgeEach(ctx context.Context, progress func(done, total uint64), total uint64, visit func(shard string, failure error) error) (err error) {
	v := &verification{s: s, options: VerifyOptions{Progress: progress}, total: total}
	if v.journal, err = s.replaySteadily(); err != nil {
		return err
	}
	names, err := s.names(v.journal.State)
	err = cmp.Or(v.journal.err(), err)
	for i := 0; i < len(names) && err == nil; i++ {
		c, failure := v.shard(ctx, names[i])
		if failure == nil {
			failure = asError(c.result)
		}
		err = visit(names[i], failure)
	}
	return err
}

type verification struct {
	s           *Verifier
	options     VerifyOptions
	recalled    recollection
	journal     *replayed
	done, total uint64
	// blobs holds what is wrong with each blob that was read, if anything.
	blobs map[objects.ID]error
}

func (v *verification) run(ctx context.Context) (_ *verdict.Report, err error) {
	// The mark and the anchors come first, so that none is newer than the journal.
	v.recalled = v.s.recollect(v.options.Shards...)
	anchors, _, err := v.s.listAnchors()
	if err != nil {
		return nil, err
	}
	if v.journal, err = v.s.replaySteadily(); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(slices.Values(v.options.Shards)))
	if len(names) == 0 {
		if names, err = v.s.names(v.journal.State); err != nil {
			return nil, err
		}
		names = v.recalled.withShards(names)
	}
	for _, name := range names {
		if err := objects.CheckShardName(name); err != nil {
			return nil, err
		}
		if v.options.Progress != nil {
			line, _ := pin.Last(v.s.FS, name) // only an estimate
			v.total += line.Size
		}
	}
	var shards []*verdict.Shard
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == journal.Shard }) {
		c, err := v.shard(ctx, name)
		switch {
		case err == nil:
			if err := v.judgeContents(ctx, c); err != nil {
				return nil, err
			}
			shards = append(shards, c.result)
		case c == nil || !errors.Is(err, fault.ErrNotFound):
			return nil, err
		case len(v.options.Shards) > 0:
			r := verdict.NewShard(name, verdict.TrustRepository)
			r.Fail(verdict.Unpinned, verdict.Finding{Code: "shard_not_found", Message: err.Error(), Hint: fault.Hint(err)})
			shards = append(shards, r)
		}
	}
	if v.options.VisitJournal || slices.Contains(v.options.Shards, journal.Shard) {
		if err := v.visitJournal(); err != nil {
			return nil, err
		}
	}
	report, err := v.anchoredReport(ctx, shards, anchors)
	if err != nil {
		return nil, err
	}
	// Last, since a journal that is only behind the mark still serves to judge the rest.
	err = v.s.holdToMark(v.journal.check, v.journal.State, v.recalled.tips[journal.Shard])
	report.Status, report.Repository = report.Status.Worse(report.Journal.Status), v.s.memory.dir
	return report, err
}

// visitJournal shows Visit the records that were replayed.
func (v *verification) visitJournal() error {
	if v.options.Visit == nil {
		return nil
	}
	c := v.journal.check
	sc := scope{shard: journal.Shard, seqRange: seqRange{0, c.next}, pin: pin.Line{Size: c.next, Tip: c.tip}}
	for r, err := range v.s.readScope(sc, new(Query)) {
		if err == nil {
			err = v.options.Visit(r)
		} else if errors.Is(err, fault.ErrDamaged) && v.journal.err() != nil {
			continue
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// shard checks one shard. If that fails and the journal has moved meanwhile, a
// new key, an erasure or a truncation may explain it, so it looks again.
func (v *verification) shard(ctx context.Context, name string) (*check, error) {
	var visited uint64
	done := v.done
	for looks := 1; ; looks++ {
		hooks := Hooks{NeedsBody: v.options.NeedsBody, Gather: true}
		if v.done = done; v.options.Progress != nil {
			hooks.Progress = func(entries uint64) {
				v.done += entries
				v.options.Progress(v.done, max(v.done, v.total))
			}
		}
		if v.options.Visit != nil {
			hooks.Visit = func(r *objects.Record) error {
				if r.Seq < visited {
					return nil
				}
				visited = r.Seq + 1
				return v.options.Visit(r)
			}
		}
		c, exists, err := v.s.checkMarkedShard(ctx, v.journal.State, name, hooks, v.recalled.tips[name])
		if err != nil {
			return nil, err
		} else if !exists {
			return c, noSuchShard(name)
		}
		if c.result.Status == verdict.OK || looks == maxLooks {
			return c, nil
		}
		stamps, err := v.s.journalStamps()
		if err != nil || v.journal.current(stamps) {
			return c, err
		}
		if v.journal, err = v.s.replaySteadily(); err != nil {
			return nil, err
		}
	}
}

// checkShard checks a whole shard, against a state that has its history. It
// reports whether anything speaks of such a shard at all.
func (s *View) checkShard(ctx context.Context, state *journal.State, shard string, hooks Hooks) (c *check, exists bool, err error) {
	held := Holding{ShowsErased: s.showsErased}
	if held.Unrecorded, err = s.lostErasures(state, shard); err == nil {
		held.Gone, err = s.prunedAway(state.Shard(shard))
	}
	if err == nil && !held.Gone {
		held.Part, err = s.keptPart(state.Shard(shard))
	}
	if err != nil {
		return nil, false, err
	}
	return s.checkWhole(ctx, state, shard, held, hooks)
}

// judgeBounds fails a pinned shard that the journal does not know, and entries past a seal,
// whoever signed them. A crash cannot cause the first, since the record comes before the
// pin's first entry.
func judgeBounds(c *check, known journal.ShardState) {
	if c.shard != journal.Shard && c.pin.Size > 0 && known.First.IsZero() {
		c.result.Fail(verdict.Tampered, verdict.Finding{Code: "shard_not_journaled", Hint: hintFor("shard_not_journaled", c.shard),
			Message: "the journal does not record this shard's creation: the journal was rolled back, or the shard was put here by hand"})
	}
	if known.Phase.Reached(journal.Sealed) && c.next > known.Final {
		late := seqRange{known.Final, c.next}
		c.result.Standing = without(c.result.Standing, late)
		c.result.Tampered, c.result.Verified = c.result.Tampered+c.result.Verified-count(c.result.Standing), count(c.result.Standing)
		c.failAt(verdict.Tampered, "past_seal", known.Final, c.lastFile(), describe(late)+" came after the shard was sealed")
	}
}

func addHistory(r *verdict.Shard, known journal.ShardState, history *journal.History) {
	r.Truncations, r.Unanchored = len(history.Cuts), r.Total-min(known.Anchored, r.Total)
	if r.Lifecycle = string(known.Phase); r.Pruned {
		r.Erased = count(history.Erased)
	}
	for _, cut := range history.Cuts {
		r.Cuts = append(r.Cuts, cut.Cut)
	}
	for _, recovery := range history.Recoveries {
		r.Note(verdict.Finding{Code: "recovered", Seq: new(recovery.Size), File: recovery.File,
			Message: fmt.Sprintf("%d bytes of an unfinished write were set aside after %d entries", recovery.Bytes, recovery.Size)})
	}
	if known.Pending.Type != "" {
		r.Note(verdict.Finding{Code: "pending", Hint: "dsm reconcile --shard " + r.ID,
			Message: fmt.Sprintf("the %s in journal entry %d is not finished; dsm reconcile, run in the home, finishes it", known.Pending.Type, known.Pending.Seq)})
	}
	erased := history.Erased
	if r.PrunedRest > 0 {
		erased = without(slices.Clone(erased), seqRange{r.Total, unbounded})
	}
	if ordered := count(erased); ordered > r.Erased && r.Status == verdict.OK {
		if known.Pending.Type == "" {
			r.Note(verdict.Finding{Code: "erasure_not_applied", Hint: unappliedErasureHint,
				Message: fmt.Sprintf("the bytes of %d of the erased bodies are still stored here; no reader gives them out", ordered-r.Erased)})
		}
		r.Erased = ordered
	}
}

// noteLeftovers names the packs that stock tools would read and dsm does not.
func (s *Files) noteLeftovers(r *verdict.Shard) error {
	l, err := s.listPacks(r.ID)
	if err != nil {
		return err
	}
	for _, p := range l.leftover {
		r.Note(verdict.Finding{Code: "leftover_pack", File: p.path(), Hint: "dsm gc",
			Message: "this pack is not part of the chain and was not checked: a larger one holds its entries"})
	}
	return nil
}
