package record

import (
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// Composed is an entry with no session and no source, for a writer that commits by itself.
type Composed struct{ entry *plan.Entry }

// Intent also returns the redactor for the rest of the call.
func (c Composer) Intent(a Action) (Composed, redact.Redactor) {
	secrets := c.forCall(a)
	a.Labels = Labels{Metadata: a.Metadata}
	return Composed{c.intent(secrets, a)}, secrets
}

// Result takes the redactor that came with the intent.
func (c Composer) Result(secrets redact.Redactor, result Result) Composed {
	return Composed{c.result(secrets, Labels{}, result)}
}

// Event is for an entry of any other type.
func (c Composer) Event(kind string, metadata, content []byte) Composed {
	return Composed{c.event(c.Redactor, kind, Labels{Metadata: metadata}, content)}
}

// Unparsed is for input that made no sense.
func (c Composer) Unparsed(data []byte) Composed { return Composed{c.unparsed(Labels{}, data)} }

// Store stores the entry's attachments, and returns what is left to be committed.
func (c Composed) Store(s *store.Store) (store.Event, error) {
	return c.entry.Event, c.entry.StoreAttachments(s)
}
