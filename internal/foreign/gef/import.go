package gef

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// importMark starts the metadata of an imported record.
const importMark = `{"format":"gef",`

// Imported is the outcome of an import.
type Imported struct {
	Shard string `json:"shard"`
	// Added and Present count the records that were new, and those that were not.
	Added   uint64 `json:"added"`
	Present uint64 `json:"already_present"`
	// Source is the verdict on the ledger.
	Source *Report `json:"source"`
}

// Import verifies a ledger and stores its records, each at the seq that is its
// sequence. It adds only those that the shard lacks. The shard "" is named
// after the agent.
func Import(ctx context.Context, s *store.Store, path, shard string, o Options) (Imported, error) {
	im := importer{store: s, Imported: Imported{Shard: shard}}
	// The records come from a copy of the bytes that were verified, whatever
	// happens to the file in between.
	err := disk.Spool(func(verified io.Writer) (err error) {
		if im.Source, err = verifyPath(ctx, path, o, verified); err == nil && !im.Source.Valid {
			return fault.Damaged("%s is not valid, so nothing was imported: %s", path, im.Source.Violations[0]).
				WithHint("see why with: dsm verify %s", text.Shell(path))
		}
		return err
	}, func(verified io.Reader) error {
		if im.Shard == "" {
			if im.Shard = shardFor(im.Source.whole.Agents[0]); store.CheckShardIn(im.store.Dir(), im.Shard) != nil {
				im.Shard = "gef-" + strings.TrimRight(im.Shard, ".")
			}
		}
		if err := objects.CheckShardName(im.Shard); err != nil {
			return err
		}
		if err := scan(ctx, verified, (*chunk).parse, im.read); err != nil {
			return err
		}
		im.batch[len(im.batch)-1].Original += string(im.gap)
		return im.commit(len(im.batch))
	})
	return im.Imported, err
}

func shardFor(agent string) string {
	name := strings.TrimLeft(strings.Map(func(r rune) rune {
		if objects.CheckShardName("a"+string(r)) != nil {
			return '-'
		}
		return r
	}, agent), "._-")
	return cmp.Or(name[:min(len(name), 64)], "gef")
}

type importer struct {
	Imported
	store *store.Store
	// batch holds the events from seq Added+Present on. The last one awaits its
	// line ending, which gap collects.
	batch []store.Event
	gap   []byte
	// trailing is the white space after the last record that was committed.
	trailing string
}

func (im *importer) read(c *chunk) error {
	for i := range c.records {
		r := &c.records[i]
		lead := append(im.gap, r.gap...)
		if len(im.batch) > 0 {
			end := bytes.IndexByte(lead, '\n') + 1
			im.batch[len(im.batch)-1].Original += string(lead[:end])
			lead = lead[end:]
		}
		im.batch, im.gap = append(im.batch, r.event(lead)), nil
	}
	if im.gap = append(im.gap, c.tail...); len(im.gap) > maxLine {
		return fault.Invalid("the blank lines before line %d are past the limit of %d MiB", c.firstLine, maxLine>>20)
	}
	if len(im.batch) < 2 {
		return nil
	}
	return im.commit(len(im.batch) - 1)
}

func (r *record) event(lead []byte) store.Event {
	content, err := jsonx.Compact(nil, r.payload)
	if err != nil { // Python's NaN
		content = jsonx.Quote(nil, r.payload)
	}
	session := string(r.session)
	if session == "" {
		session = jsonx.Text(r.payload, "session_id")
	}
	metadata := fmt.Appendf(nil, `%s"record_id":%s,"signer_public_key":"%s"}`, importMark, jsonx.Quote(nil, r.id), r.signer)
	return store.Event{
		Type: strings.ToLower(r.kind), SessionID: shape.AsLabel(session), Source: shape.AsLabel(string(r.agent)), Time: r.time,
		Body: objects.Body{Content: content, Metadata: metadata, Aka: hex.EncodeToString(r.hash[:]), Original: string(lead) + string(r.text)},
	}
}

// commit stores those of the first n events that the shard lacks. It looks under
// the shard's lock, so that imports which overlap store each record once.
func (im *importer) commit(n int) error {
	events := im.batch[:n]
	trailing := trailingSpace(events[n-1].Original)
	added, err := im.store.Transact(im.Shard, func(store.Position) ([]store.Event, error) { return im.missing(events) })
	if err != nil {
		return err
	}
	im.Added, im.Present = im.Added+uint64(len(added)), im.Present+uint64(n-len(added))
	im.batch, im.trailing = append([]store.Event(nil), im.batch[n:]...), trailing
	return nil
}

func (im *importer) missing(events []store.Event) ([]store.Event, error) {
	first := im.Added + im.Present
	end := first + uint64(len(events))
	var last *objects.Record
	// One entry on either side: the one to follow, and one that shows a cut ledger.
	for stored, err := range im.store.Log(im.Shard, chain.Query{From: max(first, 1) - 1, To: end + 1}) {
		switch {
		case first == 0 && last == nil && errors.Is(err, fault.ErrNotFound):
			return events, nil
		case err != nil:
			return nil, err
		case stored.Seq >= end:
			if end == im.Source.OriginalCount && isImported(stored) {
				return nil, fault.Refused("the ledger has %d records, but more were imported into shard %s: it was cut short, or is an older copy", end, im.Shard)
			}
			return nil, nil
		case stored.Seq >= first && !holds(stored, &events[stored.Seq-first]):
			return nil, fault.Refused("entry %d of shard %s is not record %d of this ledger", stored.Seq, im.Shard, stored.Seq).
				WithHint("import into a new shard with --shard NAME")
		}
		last = stored
	}
	if last == nil {
		if first > 0 {
			return nil, fault.Refused("shard %s was truncated during the import", im.Shard).WithHint("run the import again")
		}
		return events, nil
	}
	present, trailing := last.Seq+1-first, im.trailing
	if present > 0 {
		trailing = trailingSpace(events[present-1].Original)
	}
	if events = events[present:]; len(events) > 0 && !last.Erased {
		events[0].Original = rejoin(trailingSpace(last.Original), trailing+events[0].Original)
	}
	return events, nil
}

// holds reports whether an entry is the import of a record. Erasure leaves only
// the labels to compare.
func holds(stored *objects.Record, e *store.Event) bool {
	if stored.Erased {
		return stored.Type == e.Type && stored.Source == e.Source && stored.Time.Equal(e.Time.Truncate(time.Microsecond))
	}
	return stored.Aka == e.Aka && isImported(stored)
}

func isImported(r *objects.Record) bool {
	return r.Original != "" && bytes.HasPrefix(r.Metadata, []byte(importMark))
}

func trailingSpace(text string) string { return text[len(strings.TrimRight(text, whiteSpace)):] }

// rejoin returns the original that follows stored, the white space on which an
// earlier import ended. next is all that now follows that import's last record.
func rejoin(stored, next string) string {
	if rest, grown := strings.CutPrefix(next, stored); grown {
		return rest
	}
	if strings.Contains(stored, "\n") { // saved again, with other line endings
		return strings.TrimLeft(next, whiteSpace)
	}
	return next
}
