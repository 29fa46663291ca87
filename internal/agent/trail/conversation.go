package trail

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sort"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// ErrChanged is the error of a [Conversation] that does not find its entries again.
var ErrChanged = fault.Damaged("the trail changed after it was verified, so what was played cannot be relied on").
	WithHint("see what still stands with: dsm verify")

// Step is an entry in its place in a conversation. [GistOf] tells what each record says.
type Step struct {
	Entry *objects.Record `json:"entry"`
	// Results and Changes are an intent's results and file changes, in order.
	Results []*objects.Record `json:"results,omitempty"`
	Changes []*objects.Record `json:"changes,omitempty"`
	// Parent is the entry of the step that this one is under, and Depth counts such steps.
	Parent objects.ID `json:"parent,omitzero"`
	Depth  int        `json:"-"`
	// Session is the entry's, or the one that its trace has been joined to.
	Session string `json:"-"`
}

// AppendJSON appends what encoding/json makes of a step, without checking its
// records' JSON again.
func (s Step) AppendJSON(dst []byte) []byte {
	dst = s.Entry.AppendJSON(append(dst, `{"entry":`...))
	dst = appendRecords(appendRecords(dst, `,"results":[`, s.Results), `,"changes":[`, s.Changes)
	if !s.Parent.IsZero() {
		dst = jsonx.Quote(append(dst, `,"parent":`...), s.Parent.String())
	}
	return append(dst, '}')
}

func appendRecords(dst []byte, opening string, records []*objects.Record) []byte {
	if len(records) == 0 {
		return dst
	}
	dst = append(dst, opening...)
	for _, r := range records {
		dst = append(r.AppendJSON(dst), ',')
	}
	dst[len(dst)-1] = ']'
	return dst
}

// Conversation is the steps of an [Outline]: in the order in which they happened, each
// followed by those under it. Every entry is in one step. It reads bodies only as they
// are asked for, and is safe for concurrent use.
type Conversation struct {
	src     verify.Source
	entries []place
	shards  []stretch
	steps   []sketch
	order   []int32
	// parents has the whole ID of each step that names a node.
	parents map[int32]objects.ID
	homes   map[string]string
}

// Len returns the number of steps.
func (c *Conversation) Len() int { return len(c.order) }

// Find returns, for each place, the index of the step that has its entry or else the last
// entry of its shard before it, and whether it has that very one. The index is -1 if there is neither.
func (c *Conversation) Find(places ...Place) (indexes []int, exact []bool) {
	indexOf := make([]int32, len(c.entries))
	for index, step := range c.order {
		for at := range c.entriesOf(step) {
			indexOf[at] = int32(index)
		}
	}
	indexes, exact = make([]int, len(places)), make([]bool, len(places))
	for i, p := range places {
		indexes[i] = none
		shard := slices.IndexFunc(c.shards, func(s stretch) bool { return s.shard == p.Shard })
		if shard < 0 {
			continue
		}
		first, end := int(c.shards[shard].first), len(c.entries)
		if shard+1 < len(c.shards) {
			end = int(c.shards[shard+1].first)
		}
		if after := sort.Search(end-first, func(n int) bool { return c.entries[first+n].seq > p.Seq }); after > 0 {
			indexes[i], exact[i] = int(indexOf[first+after-1]), c.entries[first+after-1].seq == p.Seq
		}
	}
	return indexes, exact
}

// Window returns up to count steps from an index on. It reads only the blocks that hold them.
func (c *Conversation) Window(ctx context.Context, from, count int) ([]Step, error) {
	from = min(max(from, 0), len(c.order))
	return c.assemble(ctx, c.order[from:from+min(max(count, 0), len(c.order)-from)], map[int32]*objects.Record{})
}

// assemble takes the entries of steps out of held, and reads those that are not there.
func (c *Conversation) assemble(ctx context.Context, chosen []int32, held map[int32]*objects.Record) ([]Step, error) {
	var missing []int32
	for _, step := range chosen {
		for at := range c.entriesOf(step) {
			if held[at] == nil {
				missing = append(missing, at)
			}
		}
	}
	slices.Sort(missing)
	err := c.read(ctx, missing, func(at int32, r *objects.Record) error {
		held[at] = r
		return nil
	})
	if err != nil {
		return nil, err
	}
	steps := make([]Step, len(chosen))
	for i, step := range chosen {
		s := &steps[i]
		s.Parent, s.Depth = c.parents[c.steps[step].parent], int(c.steps[step].depth)
		for at := range c.entriesOf(step) {
			switch r := held[at]; {
			case s.Entry == nil:
				s.Entry, s.Session = r, cmp.Or(c.homes[r.SessionID], r.SessionID)
			case r.Type == shape.TypeResult:
				s.Results = append(s.Results, r)
			default:
				s.Changes = append(s.Changes, r)
			}
			delete(held, at)
		}
	}
	return steps, nil
}

func (c *Conversation) entriesOf(step int32) iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for at := c.steps[step].first; at != none && yield(at); {
			at = c.entries[at].next
		}
	}
}

// read visits the entries at some indexes, which are sorted, and fails unless each is the one that was outlined.
func (c *Conversation) read(ctx context.Context, wanted []int32, visit func(int32, *objects.Record) error) error {
	for _, s := range c.split(wanted) {
		first, last := c.entries[s.wanted[0]].seq, c.entries[s.wanted[len(s.wanted)-1]].seq
		q, sparse := chain.Query{From: first, To: last + 1}, last-first >= uint64(len(s.wanted))
		if sparse {
			seqs := make([]uint64, len(s.wanted))
			for i, at := range s.wanted {
				seqs[i] = c.entries[at].seq
			}
			q = chain.Picking(seqs)
		}
		for r, err := range new(view.Doubts).Marked(c.src.Log(s.shard, q)) {
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return view.Listed(err)
			} else if len(s.wanted) == 0 || [16]byte(r.ID[:]) != c.entries[s.wanted[0]].id {
				return ErrChanged
			} else if sparse { // or it would keep its whole block
				r = chain.Detach(r)
			}
			if err := visit(s.wanted[0], r); err != nil {
				return err
			}
			s.wanted = s.wanted[1:]
		}
		if len(s.wanted) > 0 {
			return ErrChanged
		}
	}
	return nil
}

type share struct {
	shard  string
	wanted []int32
}

// split deals sorted indexes out to their shards.
func (c *Conversation) split(wanted []int32) (shares []share) {
	for i, s := range c.shards {
		n := len(wanted)
		if i+1 < len(c.shards) {
			n, _ = slices.BinarySearch(wanted, c.shards[i+1].first)
		}
		if n > 0 {
			shares, wanted = append(shares, share{s.shard, wanted[:n]}), wanted[n:]
		}
	}
	return shares
}

// A window of [Conversation.Play] weighs about windowSize, and an entry entrySize besides its body.
const (
	windowSize = 2 << 20
	entrySize  = 1 << 10
)

func (c *Conversation) weight(at int32) int { return entrySize + int(c.entries[at].size) }

// Play calls play with each step. It reads the entries through once, two windows ahead,
// and looks up only those that lie further than that from their steps.
func (c *Conversation) Play(ctx context.Context, play func(Step) error) error {
	held, played, rest := map[int32]*objects.Record{}, make([]bool, len(c.entries)), c.order
	var heldSize int
	playWindow := func() error {
		n := 0
		for size := 0; n < len(rest) && size < windowSize; n++ {
			for at := range c.entriesOf(rest[n]) {
				if played[at], size = true, size+c.weight(at); held[at] != nil {
					heldSize -= c.weight(at)
				}
			}
		}
		steps, err := c.assemble(ctx, rest[:n], held)
		for i := 0; i < len(steps) && err == nil; i++ {
			err = play(steps[i])
		}
		rest = rest[n:]
		return err
	}
	all := make([]int32, len(c.entries))
	for i := range all {
		all[i] = int32(i)
	}
	err := c.read(ctx, all, func(at int32, r *objects.Record) error {
		if played[at] {
			return nil
		}
		if held[at], heldSize = r, heldSize+c.weight(at); heldSize < 2*windowSize {
			return nil
		}
		err := playWindow()
		if heldSize > windowSize*3/2 { // their turn is far off
			held, heldSize = map[int32]*objects.Record{}, 0
		}
		return err
	})
	for err == nil && len(rest) > 0 {
		err = playWindow()
	}
	return err
}
