package store

import (
	"bytes"
	"context"
	"iter"
	"sync"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// CopyShard writes a shard as far as it is pinned, with a pin and a ref. It drops the bodies
// that chosen withholds and those that are erased, and notes in blobs what the others attach.
// The block with the pinned entry goes whole, since a repack may have dropped the signature at the pin.
func (s *Files) CopyShard(ctx context.Context, state *journal.State, shard string, pinned pin.Line, chosen Query, blobs map[objects.ID]bool, write FileWriter) (journal.Mark, error) {
	var mu sync.Mutex
	history, size := state.History(shard), max(pinned.Size, state.Shard(shard).Reached.Size)
	doomed := func(seq uint64, entry, body []byte) bool {
		var r objects.Record
		if r.Entry.Parse(entry) != nil || chosen.Withholds(&r.Entry) || history.IsErased(seq) {
			return true
		}
		if bytes.Contains(body, []byte(`"blobs"`)) && r.Body.Parse(body) == nil {
			mu.Lock()
			defer mu.Unlock()
			for _, blob := range r.Blobs {
				blobs[blob.ID] = true
			}
		}
		return false
	}
	pieces := parallel.Map(s.walk(shard, seqRange{0, size}, size), func(pc piece) int { return int(pc.size) }, func(pc piece) piece {
		pc.want.to = unbounded
		return pc.without(doomed)
	})
	end, err := s.copyPacks(ctx, shard, pieces, write)
	if err == nil {
		err = writeMarks(shard, end, pinned.Time, write.Bytes)
	}
	return end, err
}

func (s *Files) copyPacks(ctx context.Context, shard string, pieces iter.Seq[piece], write FileWriter) (end journal.Mark, err error) {
	frames := func(yield func(*frame) bool) {
		decoder := &decoding{shard: shard, keepLines: true, index: true}
		for f := range decoder.frames(pieces) {
			if f.err == nil && (f.damage != "" || f.first != end.Size) {
				f.err = fault.Damaged("%s changed while it was being copied", f.file)
			}
			if f.err == nil {
				end, f.err = journal.Mark{Size: f.end(), Tip: f.links[len(f.links)-1].id}, ctx.Err()
			}
			if !yield(f) || f.err != nil {
				return
			}
		}
	}
	p, data := closedPack{shard: shard}, []byte(nil)
	size := func(b *rewritten) int { return len(b.Lines) + len(b.stored) }
	for b := range parallel.Map(regroup(frames, s.FrameLimit), size, (*rewritten).encode) {
		if b.err != nil {
			return end, b.err
		}
		if p.end, data = b.notes.span.End, append(data, b.stored...); len(data) >= 2*s.PackLimit {
			if err := write.Bytes(p.path(), data); err != nil {
				return end, err
			}
			p.first, data = p.end, data[:0]
		}
	}
	if len(data) > 0 {
		err = write.Bytes(p.path(), data)
	}
	return end, err
}
