package journal

import (
	"cmp"
	"slices"

	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// History is all that the journal has said of a shard, which a verifier holds
// the shard to.
type History struct {
	// Claims are in order of size.
	Claims     []Claim
	Cuts       []Cut
	Recoveries []Recovery
	// Erased is in order, and its ranges do not touch.
	Erased []verdict.Range
	// Tombstone is nil until the shard is sealed.
	Tombstone *Tombstone
	Archives  []string
}

// Claim is a record's word that a shard has a certain prefix.
type Claim struct {
	Mark
	// Root is the prefix's Merkle root, if the record gives one.
	Root objects.ID
	// Vouches means that the claim stands in for the prefix's last signature.
	Vouches bool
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
}

// History returns a shard's history. The state must come from [NewState].
func (s *State) History(shard string) *History {
	if s.history == nil {
		panic("journal: this state keeps no history")
	}
	return cmp.Or(s.history[shard], new(History))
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
