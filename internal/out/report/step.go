package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/draw"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxText is how many bytes of one recorded value a page shows.
	maxText = 2000
	// maxPreview is how many of them name something.
	maxPreview = 200
)

// step is a row of a timeline. Most steps of a long trail lose their row to later ones,
// so a step is drawn only at the end, unless its records are too large to hold.
type step struct {
	*draw.Step
	held []held

	id             objects.ID
	shard, session string
	seq            uint64
	thread         uint32
	class          draw.Class
	// size counts its entries.
	size int
	// afterHole and isGap keep a step listed, so that the page can show where entries are lost.
	afterHole, isGap bool
	// place counts from 1 in a shortlist, and is 0 outside one.
	place int
	// order is the latest time of the shard's entries in this timeline so far,
	// so that sorting by it keeps to seq whatever the clock did. A late step has its own.
	order time.Time

	// Judged is the step of the entry that a policy's decision has as its subject.
	Judged  *step
	subject objects.ID
	memory  *memory
}

type held struct {
	objects.Record
	unseen bool
}

func stepOf(r *objects.Record) *step {
	s := &step{id: r.ID, shard: r.Shard, session: r.SessionID, seq: r.Seq, isGap: r.Type == shape.TypeGap}
	switch r.Type {
	case shape.TypeIntent:
		s.class = draw.Orphaned
	case shape.TypeResult: // of an intent that is not shown
		s.class = draw.ClassOfResult(r)
	case shape.TypeError:
		s.class = draw.Failed
	}
	s.hold(r, false)
	return s
}

func (s *step) answer(result *objects.Record, c draw.Class) {
	s.class = c
	s.hold(result, c == draw.Unseen)
}

func (s *step) hold(r *objects.Record, unseen bool) {
	s.held, s.size = append(s.held, held{*r, unseen}), s.size+1
	if len(r.Content)+len(r.Metadata)+len(r.Original) > 2*maxText || len(s.held) > 2 {
		s.draw()
		return
	}
	own := &s.held[len(s.held)-1] // or it would keep its whole block
	own.RawBody, own.Content, own.Metadata = nil, slices.Clone(r.Content), slices.Clone(r.Metadata)
}

// draw draws what is held.
func (s *step) draw() {
	pen := draw.Pen{Limit: maxText}
	for i := range s.held {
		switch r := &s.held[i]; {
		case s.Step == nil:
			s.Step = pen.Step(&r.Record, trail.GistOf(&r.Record))
		case r.unseen:
			pen.Withhold(s.Step, &r.Record)
		default:
			pen.Answer(s.Step, &r.Record)
		}
	}
	s.held = nil
}

// forget lets go of the content of a step that has lost its row, unless a graph may need it.
func (s *step) forget() {
	if s.memory == nil {
		s.Step, s.held = nil, nil
	}
}

// keeps reports whether the step has a row before any that is only newer.
func (s *step) keeps() bool { return s.class >= draw.Paused || s.isGap || s.afterHole }

// actionOf returns the name under which an intent is counted.
func actionOf(intent *objects.Record) string {
	if name := shape.ParseIntent(intent.Content).Action; name != "" {
		return text.Shorten(name, maxPreview)
	}
	return draw.Title(intent, trail.GistOf(intent))
}

func inOrder(a, b *step) int {
	return cmp.Or(a.order.Compare(b.order), cmp.Compare(a.shard, b.shard), cmp.Compare(a.seq, b.seq))
}
