package index

import (
	"cmp"
	"context"
	"math"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// builder makes a part from records, newest first. The same records give the same part.
type builder struct {
	*part
	count   uint32
	answers trail.Answers
	rows    rowWriter
	summary summary
	// places has where each session is in sessions.
	sessions []lastSeen
	places   map[string]int
	lengths  encoder
	paths    pathList
	actions  actionRows

	nameRows, wordRows dictionaryWriter
	splitter           words.Splitter
}

type lastSeen struct {
	session string
	micros  int64
}

func (x *Index) newBuilder(st *view.Stretch, withWords bool) *builder {
	return &builder{
		part:    &part{stretch: st, sealer: x.sealer(), stamp: st.Stamp, signers: map[string]uint64{}, hasWords: withWords},
		answers: trail.Answers{}, rows: rowWriter{traits: map[trail.Traits]int{}, texts: map[string]int{}},
		summary: summary{first: math.MaxInt64, last: math.MinInt64},
		places:  map[string]int{}, nameRows: dictionaryWriter{}, wordRows: dictionaryWriter{},
		actions: actionRows{map[objects.ID][]uint32{}, map[string][]uint32{}},
	}
}

// build reads a stretch into a part in memory. It fails on damage, and notes unverified entries in the part.
func (x *Index) build(ctx context.Context, st *view.Stretch, withWords bool) (*part, error) {
	b := x.newBuilder(st, withWords)
	for r, err := range b.doubts.Marked(x.scan(st, chain.Query{NewestFirst: true})) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		b.addTerms(r)
		row := b.count
		b.actions.add(r, b.addRow(r).Name, row)
	}
	b.actions.addTo(b.nameRows)
	b.whole = b.doubts.Count == 0 && st.From+uint64(b.count) == st.To
	return b.finish(), nil
}

// sketchRows bounds a sketch's tables, which take far more room than the bytes that they become.
const sketchRows = 1 << 15

// sketch is build for counting alone, where no part can be kept. Its parts, the newest first,
// have only a summary and rows.
func (x *Index) sketch(ctx context.Context, st *view.Stretch) (parts []*part, _ error) {
	var doubts view.Doubts
	b := x.newBuilder(st, false)
	for r, err := range doubts.Marked(x.scan(st, chain.Query{NewestFirst: true})) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if b.addRow(r); b.count == sketchRows {
			parts, b = append(parts, b.finish()), x.newBuilder(st, false)
		}
	}
	b.doubts = doubts
	return append(parts, b.finish()), nil
}

func (b *builder) finish() *part {
	b.summary.answers = map[digest]string{}
	for intent, outcome := range b.answers {
		b.summary.answers[b.sealer.digest(intent[:])] = outcome
	}
	var seen encoder
	for _, s := range b.sessions {
		seen.text(s.session)
		seen.int(s.micros)
	}
	b.summary.seen = seen
	b.sections = [][]byte{sectionSummary: b.summary.encode(), sectionRows: b.rows.encode(), sectionTexts: b.lengths, sectionPaths: b.paths.encode()}
	b.names = b.nameRows.appendTo(b.part)
	b.words = b.wordRows.appendTo(b.part)
	return b.part
}

// addRow ends the adding of a record.
func (b *builder) addRow(r *objects.Record) *trail.Traits {
	next := row{Fact: b.answers.FactOf(r), written: r.Time.UnixMicro()}
	if r.Type == shape.TypeIntent {
		next.id = b.sealer.digest(r.ID[:])
	}
	b.rows.add(&next)
	if _, known := b.signers[r.Key]; !known {
		b.signers[strings.Clone(r.Key)] = r.Seq
	}
	micros := next.Time.UnixMicro()
	if b.summary.first, b.summary.last = min(b.summary.first, micros), max(b.summary.last, micros); r.SessionID != "" {
		b.see(r.SessionID, micros)
	}
	if trace := shape.Joins(r); trace != "" {
		b.summary.joins = append(b.summary.joins, join{strings.Clone(trace), strings.Clone(r.SessionID)})
	}
	b.count++
	return next.Traits
}

func (b *builder) see(session string, micros int64) {
	if at, known := b.places[session]; known {
		b.sessions[at].micros = max(b.sessions[at].micros, micros)
		return
	}
	b.places[session], b.sessions = len(b.sessions), append(b.sessions, lastSeen{session, micros})
}

func (b *builder) addTerms(r *objects.Record) {
	var names []string
	if change, ok := shape.ParseFileChange(r); ok {
		b.paths.see(r, change)
		names = namesOfChange(change)
	} else {
		names = namesOf(r)
	}
	for _, name := range names {
		b.nameRows.add([]byte(name), b.count)
	}
	if b.hasWords && !b.tooManyWords {
		b.addText(r)
	}
}

// maxNewWords bounds what one text, such as a table of numbers, may add to the dictionary.
// Each word takes a hundred bytes there, which is many times what it takes in the text.
const maxNewWords = 300_000

func (b *builder) addText(r *objects.Record) {
	text := Searched(r)
	if text == nil {
		b.lengths.uint(0)
		return
	}
	var length uint64
	most := len(b.wordRows) + maxNewWords
	b.splitter.EachOfJSON(text, func(word []byte) {
		if length++; len(b.wordRows) <= most {
			b.wordRows.add(word, b.count)
		}
	})
	if len(b.wordRows) > most {
		b.tooManyWords, b.wordRows, b.lengths = true, nil, nil
		return
	}
	b.texts, b.length = b.texts+1, b.length+length
	b.lengths.uint(length + 1)
	b.lengths.digest(b.sealer.gist(r, text))
}
