package store

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
)

// footing is all that a commit is built on. One that was encoded on a footing is
// good wherever the tail has the same.
type footing struct {
	shard    string
	identity objects.ID
	at       journal.Mark
	run      keyRun
	// key signs the drafts that have none of their own.
	key *keys.Private
}

// keyRun names the key that signed the tip, and where that signature's range starts.
type keyRun struct {
	key   string
	first uint64
}

func (t *Tail) footing(key *keys.Private) footing {
	return footing{t.Shard, t.identity, t.At, t.run, key}
}

// encoded is a commit as it will be stored.
type encoded struct {
	from, to footing
	ids      []objects.ID
	blocks   [][]byte
	// notes is set for a commit that is large enough to stay as it is in a closed pack.
	notes []chain.IndexNotes
}

// encode chains drafts to a footing, and touches no file. Only the chaining is
// serial: blocks are signed and compressed on all cores meanwhile.
func (s *Store) encode(from footing, drafts []draft) *encoded {
	c := &encoded{from: from, to: from, ids: make([]objects.ID, len(drafts))}
	total, limit := sizeOf(drafts), s.files.FrameLimit
	large := total >= limit/2
	seal := func(b *chained) []byte {
		defer b.recycle()
		if b.key != nil {
			last := b.end.at.Size - 1
			signature := b.key.Sign(journal.CommitMessage(b.end.identity, from.shard, b.end.run.first, last, b.end.at.Tip))
			b.Signatures = []pack.Signature{{First: b.end.run.first, Last: last, Bytes: [keys.SignatureSize]byte(signature)}}
		}
		if large {
			return b.EncodeAfter(nil, b.before)
		}
		return b.Encode(nil, false)
	}
	// Equal blocks leave no small remainder.
	blocks := c.chain(drafts, s.files.Now(), total/((total+limit-1)/limit), large)
	for block := range parallel.Map(blocks, func(b *chained) int { return b.size }, seal) {
		c.blocks = append(c.blocks, block)
	}
	return c
}

// chained is a block that waits to be signed by key, and compressed.
type chained struct {
	pack.Contents
	// before are the pieces that go before its Lines, if it has a very large body.
	before [][]byte
	key    *keys.Private
	end    footing
	// size is about that of its lines.
	size int
}

// spareBlocks keep the buffers for lines, which are then still in the processor's cache.
var spareBlocks = sync.Pool{New: func() any { return new(chained) }}

func (b *chained) recycle() {
	*b = chained{Contents: pack.Contents{Lines: b.Lines[:0]}}
	spareBlocks.Put(b)
}

const largestCopied = 1 << 20

// addBody copies all but a very large body.
func (b *chained) addBody(body []byte) {
	if b.Lines = append(b.Lines, '\n'); len(body) > largestCopied {
		b.before, b.Lines = append(b.before, b.Lines, body), nil
	} else {
		b.Lines = append(b.Lines, body...)
	}
	b.Lines = append(b.Lines, '\n')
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

// chain yields the blocks of the commit, and moves c.to to its end.
func (c *encoded) chain(drafts []draft, now time.Time, blockSize int, indexed bool) iter.Seq[*chained] {
	return func(yield func(*chained) bool) {
		to := &c.to
		for i := 0; i < len(drafts); {
			b := spareBlocks.Get().(*chained)
			b.First, b.key = to.at.Size, cmp.Or(drafts[i].key, to.key)
			if b.Count, b.size = firstBlock(drafts[i:], blockSize); b.size <= largestCopied {
				b.Lines = slices.Grow(b.Lines, b.size+64)
			}
			if b.key != nil {
				if public := b.key.Public().String(); to.run.key != public {
					to.run = keyRun{public, to.at.Size}
				}
			}
			var notes chain.IndexNotes
			if indexed {
				notes.Digests = make([]objects.ID, 0, 2*b.Count+1)
			}
			for end := i + b.Count; i < end; i++ {
				e := drafts[i].entry
				if e.Shard, e.Seq, e.Prev, e.Key = to.shard, to.at.Size, to.at.Tip, to.run.key; e.Time.IsZero() {
					e.Time = now
				}
				for link, n := range drafts[i].back {
					if n > 0 {
						e.Links[link] = c.ids[i-n]
					}
				}
				start := len(b.Lines)
				b.Lines = e.AppendJSON(b.Lines)
				to.at = journal.Mark{Size: to.at.Size + 1, Tip: objects.Sum(b.Lines[start:])}
				b.addBody(drafts[i].body)
				if c.ids[i] = to.at.Tip; indexed {
					notes.Add(to.at.Tip, &e, drafts[i].body)
				}
			}
			if indexed {
				c.notes = append(c.notes, notes)
			}
			if to.identity.IsZero() { // the journal's first entry is the identity
				to.identity = c.ids[0]
			}
			if b.end = *to; !yield(b) {
				return
			}
		}
	}
}
