package trail

import (
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// How far a Pairer looks ahead of an intent.
const (
	windowRecords = 4096
	windowBytes   = 8 << 20
)

// Step is an entry in its place in a trail.
type Step struct {
	Entry *objects.Record `json:"entry"`
	// Results are those of an intent, in order.
	Results []*objects.Record `json:"results,omitempty"`
}

// AppendJSON appends what encoding/json makes of a step, without checking its
// records' JSON again.
func (s Step) AppendJSON(dst []byte) []byte {
	dst = s.Entry.AppendJSON(append(dst, `{"entry":`...))
	if len(s.Results) > 0 {
		dst = append(dst, `,"results":[`...)
		for _, r := range s.Results {
			dst = append(r.AppendJSON(dst), ',')
		}
		dst[len(dst)-1] = ']'
	}
	return append(dst, '}')
}

// Pairer turns one shard's records, oldest first, into steps in the same order,
// with each result moved up to its intent. It holds a bounded window, so that an
// orphan does not hold up the rest. A result from beyond the window is a step of
// its own, which a caller can collect for a second pass.
type Pairer struct {
	emit           func(Step) error
	queue          []*waiting
	intents        map[objects.ID]*waiting
	records, bytes int
}

type waiting struct {
	Step
	bytes int
}

// NewPairer returns a pairer that hands each step to emit.
func NewPairer(emit func(Step) error) *Pairer {
	return &Pairer{emit: emit, intents: map[objects.ID]*waiting{}}
}

// Add takes the next record, and keeps it for a while.
func (p *Pairer) Add(r *objects.Record) error {
	var w *waiting
	if intent, ok := shape.IntentOf(r); ok {
		w = p.intents[intent]
	}
	if w != nil {
		w.Results = append(w.Results, r)
	} else {
		w = &waiting{Step: Step{Entry: r}}
		if p.queue = append(p.queue, w); r.Type == shape.TypeIntent {
			p.intents[r.ID] = w
		}
	}
	size := len(r.Content) + len(r.Metadata) + len(r.Original)
	w.bytes, p.bytes, p.records = w.bytes+size, p.bytes+size, p.records+1
	return p.shrink(windowRecords, windowBytes)
}

// Flush emits the steps that are still held.
func (p *Pairer) Flush() error { return p.shrink(0, 0) }

func (p *Pairer) shrink(records, bytes int) error {
	for p.records > records || p.bytes > bytes {
		w := p.queue[0]
		p.queue[0], p.queue = nil, p.queue[1:]
		p.records, p.bytes = p.records-1-len(w.Results), p.bytes-w.bytes
		delete(p.intents, w.Entry.ID)
		if err := p.emit(w.Step); err != nil {
			return err
		}
	}
	return nil
}
