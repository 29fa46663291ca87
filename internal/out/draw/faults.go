package draw

import (
	"fmt"

	"github.com/dsmlog/dsm/verdict"
)

// stripWidth is that of the view box in which a shard is drawn.
const stripWidth = 1000.0

// Fault is the verdict on a shard or, with no ID, on the files around them.
type Fault struct {
	*verdict.Shard
	Findings []Finding
}

// Finding is one defect.
type Finding struct {
	verdict.Finding
	// Href leads to its place among the steps, if the page has that.
	Href string
}

// Place says where in the files a finding is.
func (f Finding) Place() string {
	if f.Line == 0 {
		return f.File
	}
	return fmt.Sprintf("%s, line %d", f.File, f.Line)
}

// Strip draws what does not stand, and each finding, along a shard.
func (r *Fault) Strip() (boxes []Box) {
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
		if last := len(boxes) - 1; from < to && (last < 0 || boxes[last] != Box{X: x, Width: tenths(width), CSS: css}) {
			boxes = append(boxes, Box{X: x, Width: tenths(width), CSS: css})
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
func (r *Fault) StillStands() string {
	if len(r.Standing) == 0 {
		return "No entry is verified."
	}
	return "Still verified: " + Ranges(r.Standing) + "."
}

// faults returns what fails, the files first.
func (p *Assessment) faults() (faults []*Fault) {
	add := func(shard *verdict.Shard, findings []verdict.Finding) {
		fault := &Fault{Shard: shard}
		for _, f := range findings {
			fault.Findings = append(fault.Findings, Finding{Finding: f})
		}
		faults = append(faults, fault)
	}
	if len(p.Verdict.Findings) > 0 && (!p.Private || !p.IsEmpty()) {
		add(new(verdict.Shard), p.Verdict.Findings)
	}
	for _, shard := range p.Verdict.AllShards() {
		if shard.Status != verdict.OK {
			add(shard, shard.Findings)
		}
	}
	return faults
}

// Evidence is the tables of shards and keys.
type Evidence struct {
	Shards []*verdict.Shard
	Keys   []Key
	// Notes are what the verdict mentions without failing.
	Notes []string
}

// EvidenceOf describes some of the verdict's shards.
func (p *Assessment) EvidenceOf(shards []*verdict.Shard) Evidence {
	e := Evidence{Shards: shards, Keys: p.Keys}
	for _, note := range p.Verdict.Notes {
		e.Notes = append(e.Notes, note.Message)
	}
	for _, shard := range shards {
		for _, note := range shard.Notes {
			e.Notes = append(e.Notes, shard.ID+": "+note.Message)
		}
	}
	return e
}
