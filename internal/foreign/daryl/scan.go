package daryl

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// entry is what a worker found out about one line.
type entry struct {
	line int64
	// These are JSON as Python spells it, and nil if the line is no entry.
	hash, prev, id []byte
	time           time.Time
	defect         *defect
	// oddVersion means that the version is not the one Daryl writes.
	oddVersion bool
	*mapped
}

// detail says how much a scan works out beyond checking each line.
type detail uint8

const (
	withSums    detail = 1 << iota // checksum each batch, to read it again
	withTargets                    // map the entries that others may link to
	withRecords                    // map every entry
	unchecked                      // leave the hashes to a second reading
)

// scan checks batches on every core and passes them to use in order. A batch
// is valid until use returns. Nothing of the scan is running once it returns.
func (s *shard) scan(ctx context.Context, batches iter.Seq2[*batch, error], want detail, use func(*batch) error) error {
	var readErr error
	read := func(yield func(*batch) bool) {
		for b, err := range batches {
			if readErr = err; err != nil || !yield(b) {
				return
			}
		}
	}
	examine := func(b *batch) *batch {
		s.examine(b, want)
		return b
	}
	for b := range parallel.Map(read, func(b *batch) int { return len(b.data) }, examine) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := use(b); err != nil {
			return err
		}
		b.release()
	}
	return readErr
}

// examine fills in a batch's entries.
func (s *shard) examine(b *batch, want detail) {
	p := b.parser
	if b.overlong {
		message := fmt.Sprintf("the line is longer than the limit of %d MiB, and nothing after it was read", maxLine>>20)
		b.entries = append(b.entries, entry{line: b.line + 1, defect: &defect{verdict.Unsupported, "past_limit", message}})
	}
	if b.atEnd {
		b.torn = tornLength(p, b.data)
	}
	whole := batch{place: b.place, data: b.data[:len(b.data)-b.torn]}
	if want&withSums != 0 {
		b.sum = objects.Sum(whole.data)
	}
	for number, line := range whole.lines() {
		switch err := p.parse(line); {
		case err != nil:
			b.entries = append(b.entries, entry{line: number, defect: malformed(line, err)})
		case len(s.siblings) == 0 || !slices.Contains(s.siblings, string(p.text(fieldShard))):
			b.entries = append(b.entries, s.describe(p, b, number, line, want))
		}
	}
}

// describe returns the entry for the line that p has just parsed.
func (s *shard) describe(p *parser, b *batch, number int64, line []byte, want detail) entry {
	e := entry{
		line: number, time: p.time.instant(), oddVersion: string(p.fields[fieldVersion]) != `"v2.0"`,
		hash: b.keep(p.fields[fieldHash]), prev: b.keep(p.fields[fieldPrevHash]), id: b.keep(p.fields[fieldID]),
	}
	if want&unchecked == 0 {
		e.defect = p.check(line, s.id)
	}
	if want&withRecords != 0 || want&withTargets != 0 && p.mayBeTarget() {
		e.mapped = p.mapEntry(line, s.id)
	}
	return e
}

func (b *batch) keep(value []byte) []byte {
	b.kept = append(b.kept, value...)
	return b.kept[len(b.kept)-len(value):]
}

// tornLength returns the length of what an interrupted append left at the end
// of data: the start of an object, or the zeros of blocks that were never
// written. Any other text without a newline is a line like the rest.
func tornLength(p *parser, data []byte) int {
	tail := data[bytes.LastIndexAny(data, "\r\n")+1:]
	written := bytes.TrimRight(tail, "\x00")
	if len(written) == 0 {
		return len(tail)
	}
	if _, err := p.outer.Members(written); written[0] == '{' && errors.Is(err, canon.ErrTruncated) {
		return len(tail)
	}
	return 0
}
