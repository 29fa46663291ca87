// Package export writes a verified shard as JSON Lines or CSV, at once or as a feed.
package export

import (
	"bytes"
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// Format is how an entry becomes a row.
type Format string

// CSV holds content and metadata as JSON. Any other format is the lines of `dsm log --json`.
const CSV Format = "csv"

func (f Format) header() []byte {
	if f != CSV {
		return nil
	}
	return []byte("seq,id,timestamp,type,session_id,source,links,content,encoding,metadata,blobs,erased\n")
}

// encoder's result is good until it is called again.
func (f Format) encoder() func(*objects.Record) []byte {
	if f != CSV {
		var line []byte
		return func(r *objects.Record) []byte {
			line = append(r.AppendJSON(line[:0]), '\n')
			return line
		}
	}
	var line bytes.Buffer
	out := csv.NewWriter(&line)
	return func(r *objects.Record) []byte {
		line.Reset()
		_ = out.Write(row(r)) // to memory
		out.Flush()
		return line.Bytes()
	}
}

// Options say which entries to write, and how.
type Options struct {
	Format       Format
	Since, Until time.Time
	// After names an entry. It and those before it are left out, and only it is verified.
	After string
}

// Write verifies a shard and writes its entries. The output is void if it fails.
func Write(ctx context.Context, r verify.Source, shard string, options Options, w io.Writer) (n verify.Visited, _ error) {
	start, err := markAt(r, shard, options.After)
	if err != nil {
		return n, err
	} else if _, err := w.Write(options.Format.header()); err != nil {
		return n, err
	}
	chosen, encode := chain.Query{From: start.Size, Since: options.Since, Until: options.Until}, options.Format.encoder()
	_, err = verify.EachFrom(ctx, r, shard, max(start.Size, 1)-1, func(record *objects.Record) error {
		if !chosen.Matches(record) {
			return nil
		}
		n.Add(record)
		_, err := w.Write(encode(record))
		return err
	})
	return n, err
}

// markAt returns a shard's entries up to the one that rev names, or none for "".
func markAt(r verify.Source, shard, rev string) (journal.Mark, error) {
	if rev == "" {
		return journal.Mark{}, nil
	}
	record, err := r.Resolve(rev)
	if err != nil {
		return journal.Mark{}, err
	} else if record.Shard != shard {
		return journal.Mark{}, fault.Invalid("%.80q is in the shard %q, and not in %q", rev, record.Shard, shard)
	}
	return journal.Mark{Size: record.Seq + 1, Tip: record.ID}, nil
}

func row(r *objects.Record) []string {
	var links, blobs []string
	for _, id := range r.Links {
		links = append(links, id.String())
	}
	for _, blob := range r.Blobs {
		blobs = append(blobs, blob.ID.String())
	}
	erased := strconv.FormatBool(r.Erased)
	if r.Withheld {
		erased = "withheld"
	}
	return []string{
		strconv.FormatUint(r.Seq, 10), r.ID.String(), r.Time.UTC().Format(time.RFC3339Nano),
		asText(r.Type), asText(r.SessionID), asText(r.Source), strings.Join(links, " "),
		asText(string(r.Content)), asText(r.Encoding), asText(string(r.Metadata)), strings.Join(blobs, " "), erased,
	}
}

// asText puts an apostrophe before a cell that a spreadsheet would run as a
// formula or turn into a number or date. A cell that starts with one gets
// another, so dropping the first always gives the text back.
func asText(cell string) string {
	start := strings.TrimLeftFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	formula := len(start) < len(cell) || strings.IndexAny(start, "=+-@'＝＋－＠") == 0
	number := strings.Trim(cell, "0123456789.,:/+-eE% ") == "" && strings.ContainsAny(cell, "0123456789")
	if formula || number {
		return "'" + cell
	}
	return cell
}
