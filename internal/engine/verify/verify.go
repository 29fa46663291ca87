package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Options says what to verify, and whom to trust.
type Options struct {
	// Shards are the shards to verify, or all if empty. The journal always is.
	Shards []string
	// From lets the entries before it go unread, for a caller that knows which ID must be
	// there. The report then says nothing of them, and is not one to show.
	From uint64
	// Keys is the verifier's trust. One of them must be the repository's first
	// key or a successor of it. With none, the repository is taken at its word.
	Keys     []keys.Public
	Progress func(done, total uint64)
	// VisitJournal has Visit see the journal too, after the shards.
	VisitJournal bool
	// Visit sees each readable record, in order and a shard before its successors, before
	// the verdict on it is known. Ask verdict.Shard.Stands afterwards.
	Visit func(*objects.Record) error
	// NeedsBody is as in a [chain.Query], for the records that Visit sees.
	NeedsBody func(raw []byte) bool
	// Against is a checkpoint that the repository must extend.
	Against *KeptCheckpoint
	// Outside, if set, must be met by a stored checkpoint, or its policy by Against.
	// The policy's witnesses that have a URL are asked what they have seen since.
	Outside Believed
	// EveryAnchor checks each file of anchors/, and not only the latest.
	EveryAnchor bool
	// SkipAttachments leaves blobs unread, which the verdict then says.
	SkipAttachments bool
}

// Verify checks hashes, links, signatures, authority, pins, the journal's claims
// and attachments. Damage is in the report; an error means that no verdict was reached.
func (rd *Reader) Verify(ctx context.Context, options Options) (*verdict.Report, error) {
	report, err := rd.Judge(ctx, options)
	if err == nil {
		err = rd.judgeAsMirror(report)
	}
	if err == nil && len(report.Shards) == 0 && !slices.Contains(options.Shards, journal.Shard) {
		report.Fail(verdict.Unpinned, verdict.Finding{Code: "nothing_to_verify",
			Message: "the repository holds no shard, so there is nothing to verify", Hint: "record something with: dsm append SHARD CONTENT"})
	}
	return report, err
}

// Judge is [store.Store.Verify] for the engine's own use: it asks nothing of a mirror's proofs, and passes an empty repository.
func (rd *Reader) Judge(ctx context.Context, options Options) (*verdict.Report, error) {
	return (&verification{s: rd, options: options}).run(ctx)
}

// JudgeEach checks the chain of one shard after another, and shows visit why each fails, or
// nil. It fails itself if the journal does. total is the number of entries, for progress.
func (rd *Reader) JudgeEach(ctx context.Context, progress func(done, total uint64), total uint64, visit func(shard string, failure error) error) (err error) {
	v := &verification{s: rd, options: Options{Progress: progress}, total: total}
	if v.journal, err = rd.ReplaySteadily(); err != nil {
		return err
	}
	names, err := view.Names(rd.Files, v.journal.State)
	err = cmp.Or(v.journal.Err(), err)
	for i := 0; i < len(names) && err == nil; i++ {
		c, failure := v.shard(ctx, names[i])
		if failure == nil {
			failure = chain.AsError(c.Result)
		}
		err = visit(names[i], failure)
	}
	return err
}

type verification struct {
	s           *Reader
	options     Options
	recalled    view.Recollection
	journal     *view.Replayed
	done, total uint64
	// blobs holds what is wrong with each blob that was read, if anything.
	blobs map[objects.ID]error
}

func (v *verification) run(ctx context.Context) (_ *verdict.Report, err error) {
	// The mark and the anchors come first, so that none is newer than the journal.
	v.recalled = v.s.Recollect(v.options.Shards...)
	anchors, err := v.s.ListAnchors()
	if err != nil {
		return nil, err
	}
	if v.journal, err = v.s.ReplaySteadily(); err != nil {
		return nil, err
	}
	names := slices.Compact(slices.Sorted(slices.Values(v.options.Shards)))
	if len(names) == 0 {
		if names, err = view.Names(v.s.Files, v.journal.State); err != nil {
			return nil, err
		}
		names = v.recalled.WithShards(names)
	}
	for _, name := range names {
		if err := objects.CheckShardName(name); err != nil {
			return nil, err
		}
		if v.options.Progress != nil {
			line, _ := pin.Last(v.s.Files.FS, name) // only an estimate
			v.total += line.Size
		}
	}
	slices.SortFunc(names, view.CompareShards)
	var shards []*verdict.Shard
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == journal.Shard }) {
		c, err := v.shard(ctx, name)
		switch {
		case err == nil:
			if err := v.judgeContents(ctx, c); err != nil {
				return nil, err
			}
			shards = append(shards, c.Result)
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
	err = v.s.HoldToMark(v.journal.Check, v.journal.State, v.recalled.Tips[journal.Shard])
	report.Status, report.Repository = report.Status.Worse(report.Journal.Status), v.s.Memory.Dir
	return report, err
}

// visitJournal shows Visit the records that were replayed.
func (v *verification) visitJournal() error {
	if v.options.Visit == nil {
		return nil
	}
	c := v.journal.Check
	sc := view.Scope{Shard: journal.Shard, Span: seqs.Span{From: 0, To: c.Next}, Pin: pin.Line{Size: c.Next, Tip: c.Tip}}
	for r, err := range v.s.ReadScope(sc, new(chain.Query)) {
		if err == nil {
			err = v.options.Visit(r)
		} else if errors.Is(err, fault.ErrDamaged) && v.journal.Err() != nil {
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
func (v *verification) shard(ctx context.Context, name string) (*chain.Check, error) {
	var visited uint64
	done := v.done
	for looks := 1; ; looks++ {
		hooks := chain.Hooks{From: v.options.From, NeedsBody: v.options.NeedsBody, Gather: true}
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
		c, exists, err := v.s.CheckMarkedShard(ctx, v.journal.State, name, hooks, v.recalled.Tips[name])
		if err != nil {
			return nil, err
		} else if !exists {
			return c, view.NoSuchShard(name)
		}
		if c.Result.Status == verdict.OK || looks == view.MaxLooks {
			return c, nil
		}
		stamps, err := view.JournalStamps(v.s.Files)
		if err != nil || v.journal.Current(stamps) {
			return c, err
		}
		if v.journal, err = v.s.ReplaySteadily(); err != nil {
			return nil, err
		}
	}
}

// report puts the shards' verdicts under the journal's and the verifier's trust.
func (v *verification) report(shards []*verdict.Shard) *verdict.Report {
	own := v.journal.Check.Result
	chain.AddHistory(own, v.journal.Shard(journal.Shard), v.journal.History(journal.Shard))
	trust, distrust := view.TrustIn(v.journal.State, v.options.Keys)
	if len(v.options.Keys) == 0 { // a key that was given says more than the mark
		distrust = v.recalled.Swap
	}
	report := verdict.New(trust, limitsOf(trust, len(v.recalled.Tips) > 0))
	report.Origin, report.Journal = v.journal.Identity.Origin, own
	report.Identity, report.Lineage = v.journal.Identity.ID, v.journal.Lineage()
	for _, h := range v.journal.Holds {
		hold := verdict.Hold{Name: h.Name, Shard: h.Shard, Since: h.Since, Reason: h.Reason}
		if len(h.Sessions) > 0 {
			hold.Session = h.Sessions[0]
		}
		report.Holds = append(report.Holds, hold)
	}
	if trust == verdict.TrustRepository && len(v.recalled.Tips) > 0 { // the mark knows this identity, and so its first key
		report.Unchecked = []verdict.Subject{}
	}
	if v.options.SkipAttachments {
		report.Unchecked = append(report.Unchecked, verdict.Attachments)
	}
	for _, key := range v.options.Keys {
		if _, known := v.journal.Key(key); !known && distrust == nil {
			report.Notes = append(report.Notes, verdict.Finding{Code: "unused_key", Message: fmt.Sprintf("the repository does not know the key %s", key)})
		}
	}
	journalStatus := own.Status
	if slices.Contains(v.options.Shards, journal.Shard) {
		shards = append(shards, own)
	}
	for _, r := range shards {
		if journalStatus != verdict.OK && r != own {
			r.Fail(journalStatus, verdict.Finding{Code: "journal_failed", Hint: "dsm verify --shard " + journal.Shard,
				Message: "the journal does not verify, so this shard's keys and history are in doubt"})
		}
	}
	for _, r := range slices.Compact(append(slices.Clone(shards), own)) {
		if r.Trust = trust; distrust != nil {
			r.Fail(verdict.Untrusted, *distrust)
			r.Verified, r.Standing = 0, []verdict.Range{}
		}
	}
	report.Status = own.Status
	for _, r := range shards {
		report.Add(r)
	}
	return report
}

func limitsOf(trust verdict.Trust, marked bool) string {
	const always = "This shows integrity, never that the content is true or complete. "
	rollback := "Whoever can write the directory could have rolled it back, and a key's holder could have rewritten it: "
	if marked {
		rollback = "It was held to what this user last wrote to it. Whoever can also change this user's mark could have rolled it back or rewritten it: "
	}
	rollback += "only a mirror, a receipt, a kept checkpoint or a witness shows that."
	switch trust {
	case verdict.TrustPinned:
		return always + rollback
	case verdict.TrustUnsigned:
		return always + "The repository is not signed, so whoever can write the directory could have rewritten it."
	}
	if marked {
		return always + rollback
	}
	return always + "The signer was taken from the repository: pass --key to rule out a re-signed copy. " + rollback
}

// KeyOf returns what the journal says of a key, with no status if nothing, and
// whether one of the given keys leads to it.
func (rd *Reader) KeyOf(public keys.Public, given []keys.Public) (key journal.Key, trusted bool, err error) {
	proven, err := rd.Journal()
	if err != nil {
		return key, false, err
	}
	key, known := proven.Key(public)
	trust, _ := view.TrustIn(proven.State, given)
	return key, known && trust == verdict.TrustPinned, nil
}
