package record

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"hash/maphash"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// maxInline is the size past which a value is attached. One such value and as
// much metadata fit a body, even in base64.
const maxInline = objects.MaxBody / 4

// Composer turns what was captured into events that the store accepts and that
// hold no secret.
type Composer struct {
	Store    *store.Store
	Redactor redact.Redactor
	// Inline never attaches a value, so the store refuses one that is too large.
	Inline bool
	// Evidence is stored already, and goes with the entry that a session's writer commits.
	Evidence []objects.Blob
	// fit, if set, has the labels that were found to need no hash.
	fit *fitLabels
}

// fitLabels remembers a few labels, each in the place of an earlier one. It is safe for concurrent use.
type fitLabels [64]atomic.Pointer[string]

var labelSeed = maphash.MakeSeed()

func (f *fitLabels) place(text string) *atomic.Pointer[string] {
	return &f[maphash.String(labelSeed, text)%uint64(len(f))]
}

func (f *fitLabels) has(text string) bool {
	if f == nil {
		return false
	}
	known := f.place(text).Load()
	return known != nil && *known == text
}

// forCall returns the redactor for all that belongs to a call.
func (c Composer) forCall(a Action) redact.Redactor {
	if a.project != nil {
		c.Redactor = a.project()
	}
	return c.Redactor.Learn([]byte(a.Name), a.Metadata).ForCall(a.Dir, a.Args)
}

func (c Composer) intent(secrets redact.Redactor, a Action) *plan.Entry {
	d := draft{Composer: c, secrets: c.Redactor} // no argument can make the action's name a secret
	action := d.text("action", a.Name)
	d.secrets = secrets
	d.Content = []byte(jsonx.Object{}.With("action", action).With("args", d.value("args", a.Args)))
	return d.finish(shape.TypeIntent, a.Labels).Noting(plan.CallMember, hashKey(a.Key))
}

// hashKey returns what an entry keeps of a key, or "".
func hashKey(key string) string {
	if key == "" {
		return ""
	}
	sum := objects.Sum([]byte(key))
	return hex.EncodeToString(sum[:12])
}

func (c Composer) result(secrets redact.Redactor, call Labels, r Result) *plan.Entry {
	return c.learning(secrets, [][]byte{r.Value, r.Metadata}, func(d *draft) *plan.Entry {
		d.stored = r.stored
		d.Attach(r.attachments...)
		value := d.value("result", r.Value)
		_ = jsonx.Members(r.streams, func(name, text []byte) { value = jsonx.Object(value).With(string(name), text) })
		d.Content = shape.Result{Outcome: r.Outcome, Value: value}.Content()
		d.Redacted += r.redacted
		return d.finish(shape.TypeResult, Labels{call.SessionID, call.Source, r.Metadata})
	})
}

func (c Composer) event(secrets redact.Redactor, kind string, labels Labels, content []byte) *plan.Entry {
	return c.learning(secrets, [][]byte{content, labels.Metadata}, func(d *draft) *plan.Entry {
		if d.Content = d.value("content", content); d.base64 {
			d.Encoding, d.stored = objects.Base64, nil
		}
		return d.finish(kind, labels)
	})
}

func (c Composer) unparsed(labels Labels, captured []byte) *plan.Entry {
	return c.learning(c.Redactor, [][]byte{captured, labels.Metadata}, func(d *draft) *plan.Entry {
		var data []byte
		switch data, d.Redacted = d.secrets.Apply(captured); {
		case len(data) > maxInline/4: // quoting may take six times the room
			d.attachValue("content", data)
		case utf8.Valid(data):
			d.Content = jsonx.Quote(nil, data)
		default:
			d.Body = store.Bytes(data)
		}
		return d.finish(shape.TypeUnparsed, labels)
	})
}

// learning composes an entry from parts. If one held a secret it does so again,
// to remove that value wherever else it stands.
func (c Composer) learning(secrets redact.Redactor, parts [][]byte, compose func(*draft) *plan.Entry) *plan.Entry {
	d := &draft{Composer: c, secrets: secrets}
	if e := compose(d); d.Redacted == 0 {
		return e
	}
	return compose(&draft{Composer: c, secrets: secrets.Learn(parts...)})
}

// draft is an entry being put together.
type draft struct {
	Composer
	plan.Entry
	// secrets applies to values. Labels keep to the composer's own redactor, so
	// that a session has one label in all its entries.
	secrets redact.Redactor
	// stored says which values are not in their place as JSON.
	stored jsonx.Object
	base64 bool
}

// value returns the JSON that stands for a captured value.
func (d *draft) value(name string, captured []byte) []byte {
	return d.valueBy(d.secrets, name, captured)
}

// text is value for a name or a label, which is never the content of a secret file.
func (d *draft) text(name, text string) []byte {
	return d.valueBy(d.Redactor, name, jsonx.Verbatim(text))
}

func (d *draft) valueBy(redactor redact.Redactor, name string, captured []byte) []byte {
	if captured == nil {
		return []byte("null")
	}
	clean, n := redactor.Apply(captured)
	d.Redacted += n
	switch {
	case len(clean) > maxInline && !d.Inline:
		d.attachValue(name, clean)
		return []byte("null")
	case !jsonx.IsMemberValue(clean):
		d.stored, d.base64 = d.stored.WithText(name, objects.Base64), true
		return append(base64.StdEncoding.AppendEncode([]byte{'"'}, clean), '"')
	}
	return clean
}

func (d *draft) attachValue(name string, data []byte) {
	d.Attach(plan.NewAttachment(name, data))
	d.stored = d.stored.WithText(name, "attachment")
}

func (d *draft) finish(kind string, labels Labels) *plan.Entry {
	var metadata jsonx.Object
	if len(labels.Metadata) > 0 {
		if value := bytes.TrimSpace(d.value("metadata", labels.Metadata)); value[0] == '{' {
			metadata = value
		} else {
			metadata = metadata.With("metadata", value)
		}
	}
	label := func(name, text string) string {
		fit := d.Label(text)
		if fit != text || view.HoldsAddress(text) {
			if jsonx.Member(metadata, name) != nil {
				name = view.ShadowedLabel + name
			}
			metadata = metadata.With(name, d.text(name, text))
		}
		return fit
	}
	d.Type, d.SessionID, d.Source = label("type", kind), label("session_id", labels.SessionID), label("source", labels.Source)
	if d.Redacted > 0 {
		metadata = redact.Counted(metadata, d.Redacted)
	}
	d.Metadata = []byte(metadata.With("stored", d.stored))
	finished := d.Entry
	return &finished
}

// Label returns text, or its hash if it is too long for a label, is not UTF-8
// or holds a secret. One with an e-mail address is hashed later, with [store.Store.Pseudonym].
func (c Composer) Label(text string) string {
	if c.fit.has(text) {
		return text
	}
	if _, secrets := c.Redactor.Apply([]byte(text)); secrets == 0 && objects.CheckLabel("", text) == nil {
		if c.fit != nil {
			c.fit.place(text).Store(new(strings.Clone(text)))
		}
		return text
	}
	return objects.Sum([]byte(text)).String()
}

// entryCost is the work of composing even a small entry, in bytes redacted.
const entryCost = 8 << 10

// ifDue returns an entry that is composed only if it turns out to be needed.
func ifDue(labels Labels, captured int, compose func() *plan.Entry) *plan.Entry {
	return &plan.Entry{Compose: compose, Captured: captured + entryCost,
		Addressed: view.HoldsAddress(labels.SessionID) || view.HoldsAddress(labels.Source)}
}
