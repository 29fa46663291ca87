package journal

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// History is all that the journal has said of a shard, which a verifier holds
// the shard to. That of a clone or a snapshot may be abridged: it then lacks the
// claims that a later head has settled, and the tombstone's blobs.
type History struct {
	// Claims are in order of size.
	Claims     []Claim    `json:",omitempty"`
	Cuts       []Cut      `json:",omitempty"`
	Recoveries []Recovery `json:",omitempty"`
	// Erased is in order, and its ranges do not touch.
	Erased []verdict.Range `json:",omitempty"`
	// Tombstone is nil until the shard is sealed.
	Tombstone *Tombstone `json:",omitempty"`
	Archives  []string   `json:",omitempty"`
	// Heads counts the heads ever recorded. The last is the record HeadAt, of HeadSize entries.
	Heads, HeadAt, HeadSize uint64 `json:",omitzero"`
}

// abridged returns a copy that does not grow with the checkpoints. Whoever signed the
// last head held the shard to the claims under it, and the head's tip fixes those entries.
func (h *History) abridged() *History {
	if h == nil {
		return nil
	}
	short := *h
	short.Claims, short.Cuts, short.Erased = nil, slices.Clone(h.Cuts), slices.Clone(h.Erased)
	short.Recoveries, short.Archives = slices.Clip(h.Recoveries), slices.Clip(h.Archives)
	for _, c := range h.Claims {
		if c.Record >= h.HeadAt || c.Size > h.HeadSize || c.Vouches || c.Type == new(Seal).Type() {
			short.Claims = append(short.Claims, c)
		}
	}
	if h.Tombstone != nil {
		short.Tombstone = new(*h.Tombstone)
		short.Tombstone.Blobs = nil
	}
	return &short
}

// Claim is a record's word that a shard has a certain prefix.
type Claim struct {
	Mark
	// Root is the prefix's Merkle root, if the record gives one.
	Root objects.ID `json:",omitzero"`
	// Vouches means that the claim stands in for the prefix's last signature.
	Vouches bool `json:",omitzero"`
	// Record and Type name the journal entry.
	Record uint64
	Type   string
}

// Cut is a truncation, and what it left.
type Cut struct {
	verdict.Cut
	Left Mark
	// Erased is what History.Erased said of the entries that were cut.
	Erased []verdict.Range
	// Record is the journal entry.
	Record uint64
}

// History returns a shard's history. A verdict needs that of a state from [NewState].
func (s *State) History(shard string) *History {
	if s.Forgetful {
		panic("journal: this state keeps no history")
	}
	if s.folded(shard).Name != shard {
		return new(History)
	}
	return cmp.Or(s.shards.history(strings.ToLower(shard)), new(History))
}

// IsErased reports whether an admin has ordered an entry's body destroyed.
func (h *History) IsErased(seq uint64) bool { return seqs.Has(h.Erased, seq) }

// MarkAt returns the prefix of the given size, if a record names it.
func (h *History) MarkAt(size uint64) (Mark, bool) {
	i, found := slices.BinarySearchFunc(h.Claims, size, func(c Claim, size uint64) int { return cmp.Compare(c.Size, size) })
	if !found {
		return Mark{}, false
	}
	return h.Claims[i].Mark, true
}

func claim(shard *ShardState, history *History, c Claim) {
	if c.Size == 0 {
		return
	}
	if c.Size >= shard.Reached.Size {
		shard.Reached = c.Mark
	}
	i, _ := slices.BinarySearchFunc(history.Claims, c.Size+1, func(c Claim, size uint64) int { return cmp.Compare(c.Size, size) })
	history.Claims = slices.Insert(history.Claims, i, c)
}

// cutTo forgets what was said of entries from size on, whose seqs will be used
// again. It returns those of them that were erased.
func (h *History) cutTo(size uint64) (erased []verdict.Range) {
	erased = seqs.Subtract(h.Erased, seqs.Without(slices.Clone(h.Erased), seqs.Span{From: size, To: seqs.Unbounded}))
	h.Claims = slices.DeleteFunc(h.Claims, func(c Claim) bool { return c.Size > size })
	h.Erased = seqs.Subtract(h.Erased, erased)
	return erased
}
