package blame

import (
	"strconv"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// JSON returns a line as "dsm blame --json" prints it. What is not known is null.
func (l Line) JSON() []byte {
	o := jsonx.Object{}.Add("line", strconv.AppendInt(nil, int64(l.Number), 10)).Add("text", jsonx.Quote(nil, l.Text))
	add := func(name, text string) {
		if text == "" {
			o = o.Add(name, []byte("null"))
		} else {
			o = o.Add(name, jsonx.Quote(nil, text))
		}
	}
	id := func(id objects.ID) string {
		if id.IsZero() {
			return ""
		}
		return id.String()
	}
	var a Author
	var at string
	if l.Author != nil {
		a, at = *l.Author, l.Author.Time.UTC().Format(time.RFC3339Nano)
	}
	add("entry", id(a.Entry))
	add("intent", id(a.Intent))
	add("timestamp", at)
	add("session_id", a.Session)
	add("source", a.Source)
	add("model", a.Model)
	add("prompt", a.Prompt)
	return o
}
