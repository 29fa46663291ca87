package chain

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// signed is the entries of a frame that one signature reaches.
type signed struct {
	seqs.Span
	// first is where the signature's own range starts, which may be in an earlier block.
	first uint64
	Valid bool
}

// linkOnward hashes the entries from the frame's end to the signature that covers its
// last record. lines start at the frame's end.
func (d *Decoding) linkOnward(f *Frame, lines []byte) {
	last, end := f.Records[len(f.Records)-1].Seq, f.Block.End()
	for _, s := range f.Block.Signatures {
		if s.Last >= last {
			end = s.Last + 1
			break
		}
	}
	f.chain = slices.Grow(f.chain, int(end-min(end, f.End())))
	var e objects.Entry
	for seq := f.End(); seq < end; seq++ {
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

// RunBefore returns the entries, from floor on, that links tie to the one before end,
// and that name its key.
func (f *Frame) RunBefore(end, floor uint64) seqs.Span {
	last := f.chain[end-1-f.First]
	if last.defects&malformed != 0 {
		return seqs.Span{From: end, To: end}
	}
	from := end - 1
	for ; from > max(floor, f.First); from-- {
		before := &f.chain[from-1-f.First]
		if f.chain[from-f.First].defects&unlinked != 0 || before.defects&malformed != 0 || before.key != last.key {
			break
		}
	}
	return seqs.Span{From: from, To: end}
}

// queueCovering is queueSignatures for a reader, who needs only those that cover a record.
func (d *Decoding) queueCovering(f *Frame, batch *keys.Batch, answers []*bool) []*bool {
	if len(f.Records) == 0 {
		return answers
	}
	f.Signed = make([]signed, 0, min(len(f.Block.Signatures), len(f.Records)))
	records, floor := f.Records, f.First
	for i := 0; i < len(f.Block.Signatures) && len(records) > 0; i++ {
		s := &f.Block.Signatures[i]
		if records[0].Seq <= s.Last {
			last := f.chain[s.Last-f.First]
			f.Signed = append(f.Signed, signed{Span: f.RunBefore(s.Last+1, max(s.First, floor)), first: s.First})
			if key, err := keys.ParsePublic(last.key); err == nil {
				batch.Add(key, journal.CommitMessage(d.identity, d.shard, s.First, s.Last, last.id), s.Bytes[:])
				answers = append(answers, &f.Signed[len(f.Signed)-1].Valid)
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
func (f *Frame) vouchesFor(earlier *Frame) bool {
	if len(f.Signed) == 0 || f.Signed[0].From != f.First || f.Signed[0].To == f.First || f.Damage+earlier.Damage != "" ||
		len(earlier.links) == 0 || earlier.End() != f.First || f.Signed[0].first > earlier.First {
		return false
	}
	last := earlier.links[len(earlier.links)-1]
	return last.id == f.prev && last.key == f.links[0].key && earlier.RunBefore(earlier.End(), 0).From == earlier.First
}

// IDBefore returns the hash of the entry before end, if the frame has that.
func (f *Frame) IDBefore(end uint64) (objects.ID, bool) {
	if end <= f.First || end > f.First+uint64(len(f.chain)) {
		return objects.ID{}, false
	}
	return f.chain[end-1-f.First].id, true
}

// Intact returns the records whose hashes and links hold, and the first reason why
// others are left out. neighbour is the frame that was read before.
func (f *Frame) Intact(shard string, pinned pin.Line, neighbour *Frame, isErased func(shard string, seq uint64) (bool, error)) (records []*objects.Record, damage error) {
	if f.Damage != "" {
		return nil, damaged(shard, f.File, seqs.Describe(f.Want)+" cannot be read: "+f.Damage)
	}
	var bad []uint64
	reject := func(seq uint64, problem string) {
		if bad = append(bad, seq); damage == nil {
			damage = damaged(shard, f.File, fmt.Sprintf("entry %d %s", seq, problem))
		}
	}
	sound := neighbour != nil && neighbour.Damage == ""
	if sound && neighbour.End() == f.First && f.links[0].defects&malformed == 0 && f.prev != neighbour.links[len(neighbour.links)-1].id {
		damage = damaged(shard, f.File, fmt.Sprintf("entry %d does not follow entry %d", f.First, f.First-1))
	}
	for i, l := range f.links {
		switch seq := f.First + uint64(i); {
		case l.defects&^(unlinked|bodyAbsent) != 0:
			reject(seq, "or its body does not match its hash")
		case i+1 < len(f.links) && f.links[i+1].defects&unlinked != 0,
			sound && neighbour.First == seq+1 && !neighbour.prev.IsZero() && neighbour.prev != l.id:
			reject(seq, "is not the one that the next entry names")
		case seq+1 == pinned.Size && l.id != pinned.Tip:
			reject(seq, "is not the one that the pin names")
		case l.defects&bodyAbsent != 0 && !l.withheld:
			if erased, err := isErased(shard, seq); err != nil {
				return nil, err
			} else if !erased {
				reject(seq, "has lost its body, and no admin has recorded its erasure")
			}
		}
	}
	return slices.DeleteFunc(f.Records, func(r *objects.Record) bool { return slices.Contains(bad, r.Seq) }), damage
}

// SignedRun is entries, without their bodies, up to the next signature.
type SignedRun struct {
	Seq uint64     `json:"seq"`
	ID  objects.ID `json:"id"`
	// Entries are the exact bytes that were hashed.
	Entries []string `json:"entries"`
	// These three are absent if nothing signs the run.
	Key       keys.Public `json:"key,omitzero"`
	Message   string      `json:"message,omitempty"`
	Signature string      `json:"signature,omitempty"`
}

// SignedRunAt reads the entry at seq and those after it in its block, up to a valid signature.
func (files *Files) SignedRunAt(identity journal.Identity, shard string, seq uint64) (*SignedRun, error) {
	d := &Decoding{shard: shard, identity: identity.ID, keepLines: true}
	for pc := range files.Fetch(shard, Whole(seqs.Span{From: seq, To: seq + 1}), false) {
		pc.Want.To = seqs.Unbounded
		f := d.DecodeAll([]Piece{pc})[0]
		if f.Err != nil {
			return nil, f.Err
		} else if f.Damage != "" {
			break
		}
		run, rest := &SignedRun{Seq: seq, ID: f.links[0].id}, f.lines
		for at := f.Block.First; at < f.End() && run.Signature == ""; at++ {
			var entry []byte
			entry, rest = cutLine(rest)
			if _, rest = cutLine(rest); at < seq {
				continue
			}
			l := f.links[at-seq]
			if l.defects&(malformed|unlinked) != 0 {
				break
			}
			run.Entries = append(run.Entries, string(entry))
			for i, signature := range f.signatures {
				if signature.Last == at && f.valid[i] {
					run.Key, _ = keys.ParsePublic(l.key) // it has verified
					run.Message = string(journal.CommitMessage(identity.ID, shard, signature.First, at, l.id))
					run.Signature = hex.EncodeToString(signature.Bytes[:])
				}
			}
			if !identity.Signed {
				break
			}
		}
		return run, nil
	}
	return nil, fault.Damaged("entry %d of shard %q cannot be read", seq, shard)
}
