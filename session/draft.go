package session

import (
	"cmp"
	"encoding/json"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// draft is what [Details] say of an event, with its secrets still in it.
type draft struct {
	event   store.Event
	secrets redact.Redactor
}

func newDraft(d Details) (draft, error) {
	body, err := store.Marshal(nil, d.Metadata)
	secrets, rulesErr := redact.ForProcess(redact.Rules(d.Redaction))
	body.Blobs = d.Blobs
	return draft{store.Event{Source: d.Source, Body: body}, secrets}, cmp.Or(err, rulesErr, redact.CheckLabels("", "", d.Source))
}

// redacted returns the event without its secrets, and removes those of its values.
func (d draft) redacted(values ...*[]byte) store.Event {
	d.event.Metadata = d.secrets.Together(d.event.Metadata, values...)
	return d.event
}

// marshal checks even a json.RawMessage, which could otherwise add members to
// the object that it is put into.
func marshal(what string, value any) (json.RawMessage, error) {
	text, err := jsonx.Marshal(value)
	if err != nil {
		return nil, fault.Invalid("%s: %w", what, err)
	}
	if len(text) == 0 {
		return nil, nil
	}
	if text, err = jsonx.Compact(nil, text); err != nil {
		return nil, fault.Invalid("%s is %w", what, err)
	}
	return text, nil
}
