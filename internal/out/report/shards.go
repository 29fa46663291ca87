package report

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/dsmlog/dsm/verdict"
)

// stripWidth is that of the view box in which a shard is drawn.
const stripWidth = 1000.0

// shardRow is the verdict on a shard or, with no ID, on the files around them.
type shardRow struct {
	*verdict.Shard
	Findings []finding
}

type finding struct {
	verdict.Finding
	// Link is the anchor of its row in a timeline, if it has one.
	Link string
}

// Place says where in the files a finding is.
func (f finding) Place() string {
	if f.Line == 0 {
		return f.File
	}
	return fmt.Sprintf("%s, line %d", f.File, f.Line)
}

// Strip draws what does not stand, and each finding, along a shard.
func (r *shardRow) Strip() (boxes []box) {
	size := r.Total
	for _, f := range r.Findings {
		if f.Seq != nil {
			size = max(size, *f.Seq+1)
		}
	}
	draw := func(from, to uint64, css string) {
		const thinnest = 4.0
		width := max(stripWidth*float64(to-from)/float64(size), thinnest)
		x := tenths(min(stripWidth*float64(from)/float64(size), stripWidth-width))
		if last := len(boxes) - 1; from < to && (last < 0 || boxes[last] != box{X: x, Width: tenths(width), CSS: css}) {
			boxes = append(boxes, box{X: x, Width: tenths(width), CSS: css})
		}
	}
	draw(0, size, "stands")
	var next uint64
	for _, standing := range r.Standing {
		draw(next, standing.First, "fallen")
		next = standing.Last + 1
	}
	draw(next, size, "fallen")
	for _, f := range r.Findings {
		if f.Seq != nil {
			draw(*f.Seq, *f.Seq+1, "fault")
		}
	}
	return boxes
}

// StillStands says in words what the strip shows.
func (r *shardRow) StillStands() string {
	if len(r.Standing) == 0 {
		return "No entry is verified."
	}
	return "Still verified: " + ranges(r.Standing) + "."
}

// faults returns what fails, the files first. It gives each finding that has a
// place a row in the timeline of its nearest listed entry.
func (p *page) faults() (rows []*shardRow) {
	if v := p.Verdict; len(v.Findings) > 0 {
		rows = append(rows, &shardRow{Shard: new(verdict.Shard)})
		for _, f := range v.Findings {
			rows[0].Findings = append(rows[0].Findings, finding{Finding: f})
		}
	}
	listed := map[string][]*step{}
	for _, s := range p.listed.steps {
		listed[s.Shard] = append(listed[s.Shard], s)
	}
	for _, shard := range p.Verdict.AllShards() {
		if shard.Status == verdict.OK {
			continue
		}
		row, steps := &shardRow{Shard: shard}, listed[shard.ID]
		slices.SortFunc(steps, func(a, b *step) int { return cmp.Compare(a.Seq, b.Seq) })
		breaks := map[uint64]*step{}
		for _, f := range shard.Findings {
			shown := finding{Finding: f}
			if near := nearest(steps, f.Seq); near != nil {
				if breaks[*f.Seq] == nil {
					breaks[*f.Seq] = &step{entry: entry{Shard: shard.ID, Seq: *f.Seq, Time: near.Time}, Title: f.Message, Break: true, order: near.order}
					line := p.timelines[keyOf(near)]
					line.Steps = append(line.Steps, breaks[*f.Seq])
				}
				shown.Link = breaks[*f.Seq].Anchor()
			}
			row.Findings = append(row.Findings, shown)
		}
		rows = append(rows, row)
	}
	return rows
}

// nearest returns the step at or just before a place, or else the one that
// resumes after it. It is nil if the page lists neither.
func nearest(steps []*step, seq *uint64) *step {
	const reach = 20
	if seq == nil {
		return nil
	}
	after := sort.Search(len(steps), func(i int) bool { return steps[i].Seq > *seq })
	switch {
	case after > 0 && *seq-steps[after-1].Seq <= reach:
		return steps[after-1]
	case after < len(steps) && steps[after].afterHole:
		return steps[after]
	}
	return nil
}

// notes returns what the verdict mentions without failing.
func (p *page) notes() (notes []string) {
	for _, note := range p.Verdict.Notes {
		notes = append(notes, note.Message)
	}
	for _, shard := range p.Shards {
		for _, note := range shard.Notes {
			notes = append(notes, shard.ID+": "+note.Message)
		}
	}
	return notes
}
