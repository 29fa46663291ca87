package chain

import (
	"bytes"
	"context"
	"io"
	"iter"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// FileWriter takes the files of a copy, by their paths in a repository.
type FileWriter func(name string, size int64, data io.Reader) error

// Bytes writes a file that is held in memory.
func (write FileWriter) Bytes(name string, data []byte) error {
	return write(name, int64(len(data)), bytes.NewReader(data))
}

// CopyShard writes a shard as far as it is pinned, with a pin and a ref. It drops the bodies
// that chosen withholds and those that are erased, and notes in blobs what the others attach.
// The block with the pinned entry goes whole, since a repack may have dropped the signature at the pin.
func (files *Files) CopyShard(ctx context.Context, state *journal.State, shard string, pinned pin.Line, chosen Query, blobs map[objects.ID]bool, write FileWriter) (journal.Mark, error) {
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
	pieces := parallel.Map(files.Walk(shard, seqs.Span{From: 0, To: size}, size), Piece.PlainSize, func(pc Piece) Piece {
		pc.Want.To = seqs.Unbounded
		return pc.without(doomed)
	})
	end, err := files.copyPacks(ctx, shard, pieces, write)
	if err == nil {
		err = WriteMarks(shard, end, pinned.Time, write.Bytes)
	}
	return end, err
}

func (files *Files) copyPacks(ctx context.Context, shard string, pieces iter.Seq[Piece], write FileWriter) (end journal.Mark, err error) {
	frames := func(yield func(*Frame) bool) {
		decoder := &Decoding{shard: shard, keepLines: true, index: true}
		for f := range decoder.Frames(pieces) {
			if f.Err == nil && (f.Damage != "" || f.First != end.Size) {
				f.Err = fault.Damaged("%s changed while it was being copied", f.File)
			}
			if f.Err == nil {
				end, f.Err = journal.Mark{Size: f.End(), Tip: f.links[len(f.links)-1].id}, ctx.Err()
			}
			if !yield(f) || f.Err != nil {
				return
			}
		}
	}
	p, data := PackName{Shard: shard}, []byte(nil)
	for b := range parallel.Map(regroup(frames, files.FrameLimit, nil), (*rewritten).size, (*rewritten).encode) {
		if b.err != nil {
			return end, b.err
		}
		if p.End, data = b.notes.Span.End, append(data, b.stored...); len(data) >= 2*files.PackLimit {
			if err := write.Bytes(p.Path(), data); err != nil {
				return end, err
			}
			p.First, data = p.End, data[:0]
		}
	}
	if len(data) > 0 {
		err = write.Bytes(p.Path(), data)
	}
	return end, err
}

// WriteMarks writes a copy's pin, of one line, and its ref.
func WriteMarks(shard string, at journal.Mark, when time.Time, write func(name string, data []byte) error) error {
	line := pin.Line{Size: at.Size, Tip: at.Tip, Time: when, Action: "copy"}
	if err := write(pin.Path(shard), line.Encode(nil)); err != nil || at.Size == 0 {
		return err
	}
	return write(RefsDir+"/"+shard, []byte(at.Tip.String()+"\n"))
}

// WriteBlobs gives a copy some blobs, as they are stored.
func (files *Files) WriteBlobs(ids map[objects.ID]bool, write FileWriter) error {
	for _, id := range SortedIDs(ids) {
		file, size, err := disk.OpenSized(files.FS, objects.BlobPath(id))
		if disk.Missing(err) {
			return fault.Damaged("the attachment %s is missing", id).WithHint("find the entry with: dsm fsck")
		} else if err != nil {
			return err
		}
		err = write(objects.BlobPath(id), size, io.NewSectionReader(file, 0, size))
		if disk.Close(file); err != nil {
			return err
		}
	}
	return nil
}

// WriteBlob stores what a reader from objects.OpenBlob gives, which checks the ID.
func (files *Files) WriteBlob(id objects.ID, plain io.Reader) error {
	if err := disk.MakeDir(files.FS, path.Dir(objects.BlobPath(id))); err != nil {
		return err
	}
	return disk.Replace(files.FS, objects.BlobPath(id), func(w io.Writer) error {
		_, err := objects.EncodeBlob(w, plain)
		return err
	})
}

// SortedIDs returns the members of a set in order.
func SortedIDs(set map[objects.ID]bool) []objects.ID {
	return slices.SortedFunc(maps.Keys(set), func(a, b objects.ID) int { return slices.Compare(a[:], b[:]) })
}
