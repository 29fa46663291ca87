package store

import (
	"cmp"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// encoded is a commit as it will be stored.
type encoded struct {
	ids    []objects.ID
	blocks [][]byte
	// notes is set for a commit that is large enough to stay as it is in a closed pack.
	notes []chain.IndexNotes
}

// encode chains drafts to the tail. Only the chaining is serial: blocks are
// signed and compressed on all cores meanwhile.
func (t *Tail) encode(key *keys.Private, drafts []draft) *encoded {
	c := &encoded{ids: make([]objects.ID, len(drafts))}
	total := 0
	for i := range drafts {
		total, drafts[i].key = total+drafts[i].size(), cmp.Or(drafts[i].key, key)
	}
	limit := t.s.files.FrameLimit
	large := total >= limit/2
	seal := func(b chained) []byte {
		if b.key != nil {
			last := b.First + uint64(b.Count) - 1
			signature := b.key.Sign(journal.CommitMessage(b.identity, t.Shard, b.runFirst, last, b.tip))
			b.Signatures = []pack.Signature{{First: b.runFirst, Last: last, Bytes: [keys.SignatureSize]byte(signature)}}
		}
		if large {
			return b.Encode(make([]byte, 0, len(b.Lines)/3), true)
		}
		return b.Encode(make([]byte, 0, len(b.Lines)+160), false)
	}
	// Equal blocks leave no small remainder.
	blocks := t.chain(c, drafts, total/((total+limit-1)/limit), large)
	for block := range parallel.Map(blocks, func(b chained) int { return len(b.Lines) }, seal) {
		c.blocks = append(c.blocks, block)
	}
	return c
}

type chained struct {
	pack.Contents
	identity, tip objects.ID
	key           *keys.Private
	runFirst      uint64
}

// firstBlock returns how many drafts make the next block, and their size. A block has one
// signer. A crash may keep some blocks of a commit, so a draft that links to the one before stays with it.
func firstBlock(drafts []draft, blockSize int) (count, size int) {
	for ; count < len(drafts) && drafts[count].key == drafts[0].key; count++ {
		d := &drafts[count]
		if size >= blockSize && (!slices.Contains(d.back, 1) || size+d.size() > objects.MaxBody) {
			break
		}
		size += d.size()
	}
	return count, size
}

func (t *Tail) chain(c *encoded, drafts []draft, blockSize int, indexed bool) iter.Seq[chained] {
	return func(yield func(chained) bool) {
		now, at, identity := t.s.files.Now(), t.At, t.identity
		for i := 0; i < len(drafts); {
			count, size := firstBlock(drafts[i:], blockSize)
			b := chained{Contents: pack.Contents{First: at.Size, Count: count, Lines: make([]byte, 0, size+64)}, key: drafts[i].key}
			if b.key != nil {
				if public := b.key.Public().String(); t.runKey != public {
					t.runKey, t.runFirst = public, at.Size
				}
			}
			b.runFirst = t.runFirst
			var notes chain.IndexNotes
			if indexed {
				notes.Digests = make([]objects.ID, 0, 2*b.Count+1)
			}
			for end := i + count; i < end; i++ {
				e := &drafts[i].entry
				if e.Shard, e.Seq, e.Prev, e.Key = t.Shard, at.Size, at.Tip, t.runKey; e.Time.IsZero() {
					e.Time = now
				}
				for link, n := range drafts[i].back {
					if n > 0 {
						e.Links[link] = c.ids[i-n]
					}
				}
				start := len(b.Lines)
				b.Lines = e.AppendJSON(b.Lines)
				at = journal.Mark{Size: at.Size + 1, Tip: objects.Sum(b.Lines[start:])}
				b.Lines = append(append(append(b.Lines, '\n'), drafts[i].body...), '\n')
				if c.ids[i] = at.Tip; indexed {
					notes.Add(at.Tip, e, drafts[i].body)
				}
			}
			if indexed {
				c.notes = append(c.notes, notes)
			}
			if identity.IsZero() { // the journal's first entry is the identity
				identity = c.ids[0]
			}
			if b.identity, b.tip = identity, at.Tip; !yield(b) {
				return
			}
		}
	}
}
