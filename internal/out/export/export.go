// Package export writes a verified shard as JSON Lines or CSV.
package export

import (
	"context"
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/objects"
)

// JSONL writes a line for each entry, as `dsm log --json --reverse` does.
func JSONL(ctx context.Context, r verify.Source, shard string, w io.Writer) (verify.Visited, error) {
	var line []byte
	return verify.Each(ctx, r, shard, func(record *objects.Record) error {
		line = append(record.AppendJSON(line[:0]), '\n')
		_, err := w.Write(line)
		return err
	})
}

// CSV writes a header and a row for each entry. Content and metadata are JSON.
func CSV(ctx context.Context, r verify.Source, shard string, w io.Writer) (verify.Visited, error) {
	out := csv.NewWriter(w)
	err := out.Write([]string{"seq", "id", "timestamp", "type", "session_id", "source", "links", "content", "encoding", "metadata", "blobs", "erased"})
	if err != nil {
		return verify.Visited{}, err
	}
	n, err := verify.Each(ctx, r, shard, func(record *objects.Record) error { return out.Write(row(record)) })
	if err != nil {
		return n, err
	}
	out.Flush()
	return n, out.Error()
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
