package verify

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// judgeContents adds to a shard's verdict what its standing entries say.
func (v *verification) judgeContents(ctx context.Context, c *chain.Check) error {
	r := c.Result
	for _, g := range c.Contents.Gaps {
		if r.Stands(g.Seq) {
			r.LostEvents += g.Lost
		}
	}
	history := v.journal.History(c.Shard)
	attached := slices.DeleteFunc(c.Contents.Attachments, func(a chain.Attachment) bool { return !r.Stands(a.Seq) || history.IsErased(a.Seq) })
	if v.options.SkipAttachments {
		return nil
	}
	if err := v.hashBlobs(ctx, attached); err != nil {
		return err
	}
	for _, a := range attached {
		if v.blobs[a.ID] == nil {
			r.Attachments++
		} else if err := v.failAttachment(r, a); err != nil {
			return err
		}
	}
	return nil
}

// hashBlobs reads, on all cores, the blobs that this verification has not read yet.
func (v *verification) hashBlobs(ctx context.Context, attached []chain.Attachment) error {
	if v.blobs == nil {
		v.blobs = map[objects.ID]error{}
	}
	unread := func(yield func(objects.ID) bool) {
		for _, a := range attached {
			if _, seen := v.blobs[a.ID]; !seen {
				if v.blobs[a.ID] = nil; !yield(a.ID) {
					return
				}
			}
		}
	}
	type outcome struct {
		id  objects.ID
		err error
	}
	const decoderBytes = 1 << 20
	for o := range parallel.Map(unread, func(objects.ID) int { return decoderBytes }, func(id objects.ID) outcome {
		_, err := v.s.CheckBlob(id)
		return outcome{id, err}
	}) {
		if o.err != nil && !errors.Is(o.err, fault.ErrDamaged) && !errors.Is(o.err, fault.ErrNotFound) {
			return o.err
		}
		if v.blobs[o.id] = o.err; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

// failAttachment withdraws an entry whose blob is missing or damaged.
func (v *verification) failAttachment(r *verdict.Shard, a chain.Attachment) error {
	problem, code := v.blobs[a.ID], "blob_damaged"
	if errors.Is(problem, fault.ErrNotFound) {
		if excused, err := v.removedSince(r, a); err != nil || excused {
			return err
		}
		code = "blob_missing"
	}
	if r.Stands(a.Seq) {
		r.Standing = seqs.Without(r.Standing, seqs.Span{From: a.Seq, To: a.Seq + 1})
		r.Verified, r.Tampered = r.Verified-1, r.Tampered+1
	}
	r.Fail(verdict.Tampered, verdict.Finding{Code: code, Seq: &a.Seq, File: objects.BlobPath(a.ID),
		Message: fmt.Sprintf("entry %d attaches %q, but %v", a.Seq, a.Name, problem),
		Hint:    "store the file again with: dsm hash-object -w FILE, or put its loss on record with: dsm erase REV --reason TEXT"})
	return nil
}

// removedSince looks again at a missing blob. An erasure, a truncation or a prune may
// have removed it since its entry was read, and a restore may have brought it back.
func (v *verification) removedSince(r *verdict.Shard, a chain.Attachment) (bool, error) {
	stamps, err := view.JournalStamps(v.s.Files)
	if err != nil {
		return false, err
	}
	now := v.journal
	if !now.Current(stamps) {
		if now, err = v.s.FullJournal(); err != nil {
			return false, err
		}
	}
	history, kept := now.History(r.ID), uint64(math.MaxUint64)
	for _, cut := range history.Cuts[min(r.Truncations, len(history.Cuts)):] {
		kept = min(kept, cut.NewSize)
	}
	if gone, err := v.s.PrunedAway(now.Shard(r.ID)); err != nil || gone || a.Seq >= kept || history.IsErased(a.Seq) {
		return true, err
	}
	_, err = v.s.CheckBlob(a.ID)
	return err == nil, nil
}
