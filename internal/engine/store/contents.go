package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// contents is what a verdict needs of bodies, besides their hashes.
type contents struct {
	attachments []attachment
	gaps        []gap
}

type attachment struct {
	objects.Blob
	seq uint64
}

type gap struct{ seq, lost uint64 }

// add parses a body only if that may have something to say.
func (c *contents) add(r *objects.Record) {
	body := &r.Body
	if r.Content == nil && !r.Erased {
		if r.Type != shape.TypeGap && !mayAttach(r.RawBody) {
			return
		}
		if body = new(objects.Body); body.Parse(r.RawBody) != nil {
			return
		}
	}
	for _, blob := range body.Blobs {
		c.attachments = append(c.attachments, attachment{blob, r.Seq})
	}
	if r.Type == shape.TypeGap {
		var content struct {
			Lost uint32 `json:"lost"`
		}
		_ = json.Unmarshal(body.Content, &content) // with no count, at least one was lost
		c.gaps = append(c.gaps, gap{r.Seq, max(uint64(content.Lost), 1)})
	}
}

// mayAttach costs the usual body nothing: the list of blobs follows the metadata,
// so a body that ends with that has none.
func mayAttach(body []byte) bool {
	return !bytes.HasSuffix(body, []byte("}}")) && bytes.Contains(body, []byte(`"blobs"`))
}

func (c *contents) join(other *contents) {
	c.attachments, c.gaps = append(c.attachments, other.attachments...), append(c.gaps, other.gaps...)
}

// judgeContents adds to a shard's verdict what its standing entries say.
func (v *verification) judgeContents(ctx context.Context, c *check) error {
	r := c.result
	for _, g := range c.contents.gaps {
		if r.Stands(g.seq) {
			r.LostEvents += g.lost
		}
	}
	history := v.journal.History(c.shard)
	attached := slices.DeleteFunc(c.contents.attachments, func(a attachment) bool { return !r.Stands(a.seq) || history.IsErased(a.seq) })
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
func (v *verification) hashBlobs(ctx context.Context, attached []attachment) error {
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
		_, err := v.s.checkBlob(id)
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
func (v *verification) failAttachment(r *verdict.Shard, a attachment) error {
	problem, code := v.blobs[a.ID], "blob_damaged"
	if errors.Is(problem, fault.ErrNotFound) {
		if excused, err := v.removedSince(r, a); err != nil || excused {
			return err
		}
		code = "blob_missing"
	}
	if r.Stands(a.seq) {
		r.Standing = without(r.Standing, seqRange{a.seq, a.seq + 1})
		r.Verified, r.Tampered = r.Verified-1, r.Tampered+1
	}
	r.Fail(verdict.Tampered, verdict.Finding{Code: code, Seq: &a.seq, File: objects.BlobPath(a.ID),
		Message: fmt.Sprintf("entry %d attaches %q, but %v", a.seq, a.Name, problem),
		Hint:    "store the file again with: dsm hash-object -w FILE, or put its loss on record with: dsm erase REV --reason TEXT"})
	return nil
}

// removedSince looks again at a missing blob. An erasure, a truncation or a prune may
// have removed it since its entry was read, and a restore may have brought it back.
func (v *verification) removedSince(r *verdict.Shard, a attachment) (bool, error) {
	stamps, err := v.s.journalStamps()
	if err != nil {
		return false, err
	}
	now := v.journal
	if !now.current(stamps) {
		if now, err = v.s.fullJournal(); err != nil {
			return false, err
		}
	}
	history, kept := now.History(r.ID), uint64(math.MaxUint64)
	for _, cut := range history.Cuts[min(r.Truncations, len(history.Cuts)):] {
		kept = min(kept, cut.NewSize)
	}
	if gone, err := v.s.prunedAway(now.Shard(r.ID)); err != nil || gone || a.seq >= kept || history.IsErased(a.seq) {
		return true, err
	}
	_, err = v.s.checkBlob(a.ID)
	return err == nil, nil
}
