package scan

import (
	"encoding/hex"
	"strconv"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// row is an entry as a line of JSON in which each member has one type. What is empty,
// unknown or false is left out, since parsing takes most of a reader's time.
type row []byte

// nameColumns says where a fact's name goes, by its type.
var nameColumns = map[string]string{shape.TypeIntent: "action", shape.TypeModelCall: "model", shape.TypeFileChange: "file"}

func (w *row) set(r *objects.Record, f *trail.Fact, agent string) {
	*w = strconv.AppendUint(append((*w)[:0], `{"seq":`...), r.Seq, 10)
	w.text("shard", r.Shard)
	*w = append(hex.AppendEncode(append(w.member("id"), `"v1:`...), r.ID[:]), '"')
	*w = strconv.AppendInt(w.member("time"), f.Time.UnixMicro(), 10)
	w.text("type", f.Type)
	w.text("session", f.Session)
	w.text("source", f.Source)
	w.text("agent", agent)
	w.ids("links", r.Links)
	if f.Name != "" {
		w.text(nameColumns[f.Type], f.Name)
	}
	w.text("outcome", f.Outcome)
	w.flag("failure", f.Fails())
	w.flag("model_call", f.IsCall())
	w.count("input_tokens", f.Usage.InputTokens)
	w.count("output_tokens", f.Usage.OutputTokens)
	w.count("cache_read_tokens", f.Usage.CacheReadTokens)
	w.count("cache_write_tokens", f.Usage.CacheWriteTokens)
	w.json("content", r.Content)
	w.text("encoding", r.Encoding)
	if string(r.Metadata) != "{}" {
		w.json("metadata", r.Metadata)
	}
	var attachments []objects.ID
	for _, blob := range r.Blobs {
		attachments = append(attachments, blob.ID)
	}
	w.ids("attachments", attachments)
	w.flag("erased", f.Erased && !f.Withheld)
	w.flag("withheld", f.Withheld)
	*w = append(*w, "}\n"...)
}

func (w *row) member(name string) []byte {
	return append(append(append(*w, `,"`...), name...), `":`...)
}

func (w *row) text(name, value string) {
	if value != "" {
		*w = jsonx.Quote(w.member(name), value)
	}
}

func (w *row) json(name string, value []byte) {
	if len(value) > 0 {
		*w = jsonx.Quote(w.member(name), value)
	}
}

func (w *row) flag(name string, value bool) {
	if value {
		*w = append(w.member(name), "true"...)
	}
}

func (w *row) count(name string, value *int64) {
	if value != nil {
		*w = strconv.AppendInt(w.member(name), *value, 10)
	}
}

func (w *row) ids(name string, ids []objects.ID) {
	if len(ids) == 0 {
		return
	}
	*w = append(w.member(name), '[')
	for _, id := range ids {
		*w = append(jsonx.Quote(*w, id.String()), ',')
	}
	(*w)[len(*w)-1] = ']'
}
