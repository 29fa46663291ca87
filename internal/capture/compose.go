package capture

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/activity"
	"github.com/dsmlog/dsm/internal/jsonx"
	"github.com/dsmlog/dsm/internal/redact"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/objects"
)

// maxInline is the size past which a value is attached. One such value and as
// much metadata fit a body, even in base64.
const maxInline = objects.MaxBody / 4

// Labels say whose event it is.
type Labels struct {
	SessionID, Source string
	// Metadata is a JSON object, or nil.
	Metadata []byte
}

// Action is something that an agent is about to do.
type Action struct {
	Labels
	Name string
	// Args is JSON as it was captured, with its secrets, or nil.
	Args []byte
	// Key lets [Recorder.Answer] find the intent from another process. It is
	// stored as a hash, so it must hold no secret.
	Key string
}

// Result is how an action ended.
type Result struct {
	Outcome string
	// Value and Metadata are JSON as it was captured, or nil.
	Value, Metadata []byte

	// The rest comes from [Stream.End]. The streams are redacted already.
	streams, stored Object
	blobs           []objects.Blob
	redacted        int
}

// Composer turns what was captured into events that the store accepts and that
// hold no secret. It fails only if an attachment cannot be stored.
type Composer struct {
	Store    *store.Store
	Redactor redact.Redactor
}

// Intent returns the event that comes before an action.
func (c Composer) Intent(a Action) (store.Event, error) {
	d := draft{Composer: c}
	d.Content = []byte(Object{}.With("action", d.value("action", Quote(a.Name))).With("args", d.value("args", a.Args)))
	event, err := d.finish(activity.TypeIntent, a.Labels)
	event.Metadata = []byte(Object(event.Metadata).With("call", a.hashedKey()))
	return event, err
}

// hashedKey returns the JSON that an intent keeps of the key, or nil.
func (a Action) hashedKey() []byte {
	if a.Key == "" {
		return nil
	}
	sum := objects.Sum([]byte(a.Key))
	return fmt.Appendf(nil, `"%x"`, sum[:12])
}

// Result returns the event that answers an intent.
func (c Composer) Result(intent objects.ID, sessionID, source string, r Result) (store.Event, error) {
	d := draft{Composer: c, redacted: r.redacted, stored: r.stored}
	d.Links, d.Blobs = []objects.ID{intent}, r.blobs
	value := d.value("result", r.Value)
	_ = jsonx.Members(r.streams, func(name, text []byte) { value = Object(value).With(string(name), text) })
	d.Content = activity.Result{Outcome: r.Outcome, Value: value}.Content()
	return d.finish(activity.TypeResult, Labels{sessionID, source, r.Metadata})
}

// Event returns an event of any other type.
func (c Composer) Event(kind string, labels Labels, content []byte) (store.Event, error) {
	d := draft{Composer: c}
	if d.Content = d.value("content", content); d.base64 {
		d.Encoding, d.stored = objects.Base64, nil
	}
	return d.finish(kind, labels)
}

// Unparsed returns the event that keeps data exactly, but for its secrets.
func (c Composer) Unparsed(labels Labels, data []byte) (store.Event, error) {
	d := draft{Composer: c}
	switch data, d.redacted = c.Redactor.Apply(data); {
	case len(data) > maxInline/4: // quoting may take six times the room
		d.attach("content", data)
	case utf8.Valid(data):
		d.Content = jsonx.Quote(nil, data)
	default:
		d.Body = store.Bytes(data)
	}
	return d.finish("unparsed", labels)
}

// draft is an event being put together.
type draft struct {
	Composer
	store.Event
	redacted int
	// stored says which values are not in their place as JSON.
	stored Object
	base64 bool
	err    error
}

// value returns the JSON that stands for a captured value.
func (d *draft) value(name string, captured []byte) []byte {
	if captured == nil {
		return []byte("null")
	}
	clean, n := d.Redactor.Apply(captured)
	d.redacted += n
	switch {
	case len(clean) > maxInline:
		d.attach(name, clean)
		return []byte("null")
	case !isMemberValue(clean):
		d.stored, d.base64 = d.stored.WithText(name, objects.Base64), true
		return append(base64.StdEncoding.AppendEncode([]byte{'"'}, clean), '"')
	}
	return clean
}

func (d *draft) attach(name string, data []byte) {
	blob, err := d.Store.PutBlob(name, bytes.NewReader(data))
	d.Blobs, d.stored, d.err = append(d.Blobs, blob), d.stored.WithText(name, "attachment"), cmp.Or(d.err, err)
}

// isMemberValue reports whether the store takes data as the value of a member.
func isMemberValue(data []byte) bool {
	compact, err := jsonx.Compact(nil, data)
	if err == nil && bytes.Count(compact, []byte("["))+bytes.Count(compact, []byte("{")) >= jsonx.MaxDepth {
		_, err = jsonx.Compact(nil, Object{}.With("", compact))
	}
	return err == nil
}

func (d *draft) finish(kind string, labels Labels) (store.Event, error) {
	var metadata Object
	if len(labels.Metadata) > 0 {
		if value := bytes.TrimSpace(d.value("metadata", labels.Metadata)); value[0] == '{' {
			metadata = value
		} else {
			metadata = metadata.With("metadata", value)
		}
	}
	label := func(name, text string) string {
		fit := d.Label(text)
		if fit != text {
			metadata = metadata.With(name, d.value(name, Quote(text)))
		}
		return fit
	}
	d.Type, d.SessionID, d.Source = label("type", kind), label("session_id", labels.SessionID), label("source", labels.Source)
	if d.redacted > 0 {
		metadata = metadata.With("redacted", strconv.AppendInt(nil, int64(d.redacted), 10))
	}
	d.Metadata = []byte(metadata.With("stored", d.stored))
	return d.Event, d.err
}

// Label returns text, or its hash if it is too long for a label, is not UTF-8
// or holds a secret.
func (c Composer) Label(text string) string {
	if _, secrets := c.Redactor.Apply([]byte(text)); secrets == 0 && objects.CheckLabel("", text) == nil {
		return text
	}
	return objects.Sum([]byte(text)).String()
}
