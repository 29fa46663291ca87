package upkeep

import (
	"math"
	"slices"

	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/pack"
)

// Blocks are compressed apart, so text that recurs across them, as in a conversation that is
// sent whole at each turn, is stored again in each. Joining them mends that, but a reader
// decodes a whole block for any one entry. This file finds the joins that are worth it.

const (
	// joinedFrames is how many full blocks' lines one joined block may hold.
	joinedFrames = 96
	// leanEntry is a stored size at which an entry is mostly hashes, which no join shrinks.
	leanEntry = 256
	// rewriteCost is how much dearer a block counts if it has yet to be made. What is
	// made stays the cheapest, so a second gc finds nothing to do.
	rewriteCost = 1.25
)

// sampled is a block, with a sample of the text in it.
type sampled struct {
	chain.Join
	samples map[uint64]struct{}
}

// findJoins returns the joins that pay in a pack. With spareLast its last block stays
// as it is, for the writers and readers that look only at a shard's tip.
func findJoins(files *chain.Files, p chain.PackName, spareLast bool) ([]chain.Join, error) {
	if uint64(p.Bytes) < leanEntry*(p.End-p.First) {
		return nil, nil
	}
	plan := planner{full: files.FrameLimit, limit: min(joinedFrames*files.FrameLimit, pack.MaxJoined), lastIn: map[uint64]int{}}
	type result struct {
		sampled
		err error
	}
	sample := func(pc chain.Piece) (r result) {
		if r.err = pc.Err; r.err != nil || pc.Damage != "" {
			return r
		}
		r.Join = chain.Join{Span: seqs.Span{From: pc.Block.First, To: pc.Block.End()}, Size: pc.Block.PlainSize}
		if r.Size < plan.limit {
			lines, _ := pc.Block.Lines(nil) // a rewrite refuses a block that cannot be decoded
			r.samples = samplesOf(lines)
		}
		return r
	}
	for r := range parallel.Map(files.WalkFile(p.Path(), p, p.End), chain.Piece.PlainSize, sample) {
		if r.Size == 0 { // an error, or damage, which is for a verdict to report
			return nil, r.err
		} else if !spareLast || r.To < p.End {
			plan.add(r.sampled)
		}
	}
	return plan.joins(), nil
}

// samplesOf hashes each run of 64 bytes and keeps one hash in 256. The choice goes by
// the hash, so the same text gives the same samples wherever it lies.
func samplesOf(lines []byte) map[uint64]struct{} {
	const golden = 0x9e3779b97f4a7c15
	samples := map[uint64]struct{}{}
	var hash uint64
	for _, c := range lines {
		if hash = hash<<1 + (uint64(c)+1)*golden; hash>>56 == 0 {
			samples[hash] = struct{}{}
		}
	}
	return samples
}

// planner finds the cheapest way to cut a run of blocks into joins. A block costs its distinct
// samples, which stand for its stored size, times the fourth root of its plain size. So
// blocks that are 16 times as large must take under half the room.
type planner struct {
	// full is the plain size of an ordinary block, and limit of the largest.
	full, limit int
	// lastIn has, for each sample, how many blocks had been added with the last that holds it.
	lastIn map[uint64]int
	steps  []step
}

// step is what is known of the blocks on either side of one.
type step struct {
	chain.Join
	// distinct counts the samples of this block and all later ones.
	distinct int
	// before is the least cost of all earlier blocks, and upTo of those and this one. For
	// that, its join begins with the block at start.
	before, upTo float64
	start        int
}

func (p *planner) add(b sampled) {
	last := len(p.steps)
	next := step{Join: b.Join, upTo: math.Inf(1)}
	if last > 0 {
		next.before = p.steps[last-1].upTo
	}
	p.steps = append(p.steps, next)
	// A sample is new to every run that starts after the last block which held it.
	newFrom := make([]int, last+1)
	for sample := range b.samples {
		newFrom[p.lastIn[sample]]++
		p.lastIn[sample] = last + 1
	}
	fresh, size := len(b.samples), 0
	for start := last; start >= 0; start-- {
		s := &p.steps[start]
		if size += s.Size; size > p.limit && start < last {
			break
		}
		s.distinct += fresh
		fresh -= newFrom[start]
		cost := float64(s.distinct) * math.Pow(float64(max(size, p.full)), 0.25)
		if start < last {
			cost *= rewriteCost
		}
		if best := &p.steps[last]; s.before+cost < best.upTo {
			best.upTo, best.start = s.before+cost, start
		}
	}
}

func (p *planner) joins() (joins []chain.Join) {
	for end := len(p.steps); end > 0; end = p.steps[end-1].start {
		if run := p.steps[p.steps[end-1].start:end]; len(run) > 1 {
			join := chain.Join{Span: seqs.Span{From: run[0].From, To: run[len(run)-1].To}}
			for _, s := range run {
				join.Size += s.Size
			}
			joins = append(joins, join)
		}
	}
	slices.Reverse(joins)
	return joins
}
