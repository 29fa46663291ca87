package report

import (
	"cmp"
	"slices"
	"sort"

	"github.com/dsmlog/dsm/internal/out/draw"
)

// placeFindings gives each finding that has a place a row in the timeline of its nearest listed entry.
func (p *page) placeFindings() {
	if len(p.Faults) == 0 {
		return
	}
	listed := map[string][]*step{}
	for _, s := range p.listed.steps {
		listed[s.shard] = append(listed[s.shard], s)
	}
	for _, fault := range p.Faults {
		steps, breaks := listed[fault.ID], map[uint64]*step{}
		slices.SortFunc(steps, func(a, b *step) int { return cmp.Compare(a.seq, b.seq) })
		for i, f := range fault.Findings {
			near := nearest(steps, f.Seq)
			if near == nil {
				continue
			}
			if breaks[*f.Seq] == nil {
				breaks[*f.Seq] = &step{Step: draw.BreakAt(fault.ID, *f.Seq, f.Message), shard: fault.ID, seq: *f.Seq, order: near.order}
				line := p.timelines[near.thread]
				line.Steps = append(line.Steps, breaks[*f.Seq])
			}
			fault.Findings[i].Href = "#" + breaks[*f.Seq].Anchor()
		}
	}
}

// nearest returns the step at or just before a place, or else the one that
// resumes after it. It is nil if the page lists neither.
func nearest(steps []*step, seq *uint64) *step {
	const reach = 20
	if seq == nil {
		return nil
	}
	after := sort.Search(len(steps), func(i int) bool { return steps[i].seq > *seq })
	switch {
	case after > 0 && *seq-steps[after-1].seq <= reach:
		return steps[after-1]
	case after < len(steps) && steps[after].afterHole:
		return steps[after]
	}
	return nil
}
