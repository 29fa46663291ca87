package index

import (
	"cmp"
	"context"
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
	count    uint32
	answers  trail.Answers
	rows     rowWriter
	summary  summary
	sessions map[string]int
	lengths  encoder
	paths    pathList

	nameRows, wordRows dictionaryWriter
	splitter           words.Splitter
}

// build reads a stretch into a part in memory. It fails on damage, and notes unverified entries in the part.
func (x *Index) build(ctx context.Context, st *view.Stretch, withWords bool) (*part, error) {
	b := &builder{
		part:    &part{stretch: st, sealer: x.sealer(), stamp: st.Stamp, signers: map[string]uint64{}, hasWords: withWords},
		answers: trail.Answers{}, rows: rowWriter{traits: map[trail.Traits]int{}, texts: map[string]int{}},
		sessions: map[string]int{}, nameRows: dictionaryWriter{}, wordRows: dictionaryWriter{},
	}
	for r, err := range b.doubts.Marked(x.scan(st, chain.Query{NewestFirst: true})) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		b.add(r)
	}
	b.summary.answers = map[digest]string{}
	for intent, outcome := range b.answers {
		b.summary.answers[b.sealer.digest(intent[:])] = outcome
	}
	b.sections = [][]byte{sectionSummary: b.summary.encode(), sectionRows: b.rows.encode(), sectionTexts: b.lengths, sectionPaths: b.paths.encode()}
	b.names = b.nameRows.appendTo(b.part)
	b.words = b.wordRows.appendTo(b.part)
	b.whole = b.doubts.Count == 0 && st.From+uint64(b.count) == st.To
	return b.part, nil
}

func (b *builder) add(r *objects.Record) {
	next := row{Fact: b.answers.FactOf(r), written: r.Time.UnixMicro()}
	if r.Type == shape.TypeIntent {
		next.id = b.sealer.digest(r.ID[:])
	}
	b.rows.add(&next)
	if _, known := b.signers[r.Key]; !known {
		b.signers[strings.Clone(r.Key)] = r.Seq
	}
	if r.SessionID != "" {
		b.see(r.SessionID, next.Time.UnixMicro())
	}
	if trace := shape.Joins(r); trace != "" {
		b.summary.joins = append(b.summary.joins, join{strings.Clone(trace), strings.Clone(r.SessionID)})
	}
	b.paths.see(r)
	for _, name := range namesOf(r) {
		b.nameRows.add([]byte(name), b.count)
	}
	if b.hasWords {
		b.addText(r)
	}
	b.count++
}

func (b *builder) see(session string, micros int64) {
	if at, known := b.sessions[session]; known {
		b.summary.sessions[at].micros = max(b.summary.sessions[at].micros, micros)
		return
	}
	session = strings.Clone(session)
	b.sessions[session], b.summary.sessions = len(b.summary.sessions), append(b.summary.sessions, lastSeen{session, micros})
}

func (b *builder) addText(r *objects.Record) {
	text := Searched(r)
	if text == nil {
		b.lengths.uint(0)
		return
	}
	var length uint64
	b.splitter.Each(b.splitter.Unescaped(text), func(word []byte) {
		length++
		b.wordRows.add(word, b.count)
	})
	b.texts, b.length = b.texts+1, b.length+length
	b.lengths.uint(length + 1)
	b.lengths.digest(b.sealer.gist(r, text))
}
