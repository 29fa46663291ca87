package trust

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/keys"
)

// A pin is an entry of its own, so that erasing a receipt leaves it.
const pinType = "issuer_key"

// pin says that a key was given for an origin. Daryl's receipts have only an issuer.
type pin struct {
	Origin string      `json:"origin,omitempty"`
	Issuer string      `json:"issuer,omitempty"`
	Key    keys.Public `json:"public_key"`
}

func (r *Result) pinOf(key keys.Public) pin {
	if r.Format == ownFormat {
		return pin{Origin: r.Origin, Key: key}
	}
	return pin{Issuer: r.Issuer, Key: key}
}

// Pins are the keys under which a repository has recorded receipts.
type Pins struct {
	list []pin
	// holder is that repository's origin.
	holder string
}

// PinsOf returns the pins of the verifier's own repository.
func PinsOf(own Storage) (pins Pins, err error) {
	for record, err := range own.Log(receivedShard, chain.Query{Types: []string{pinType}}) {
		if errors.Is(err, fault.ErrNotFound) {
			break
		} else if err != nil {
			return Pins{}, err
		}
		if p := (pin{}); !record.Erased && json.Unmarshal(record.Content, &p) == nil && !p.Key.IsZero() {
			pins.list = append(pins.list, p)
		}
	}
	if s := own.Reader(); s != nil && len(pins.list) > 0 {
		identity, err := s.Identity()
		pins.holder = identity.Origin
		return pins, err
	}
	return pins, nil
}

// keysFor returns the keys that are pinned for a document's origin.
func (p Pins) keysFor(r *Result) (found []keys.Public) {
	for _, known := range p.list {
		if known == r.pinOf(known.Key) {
			found = append(found, known.Key)
		}
	}
	return found
}

// toAdd returns the entry that pins the key under which a receipt passed, unless it is pinned.
func (p Pins) toAdd(r *Result) ([]store.Event, error) {
	next := r.pinOf(r.trustedKey)
	if next.Key.IsZero() || slices.Contains(p.list, next) {
		return nil, nil
	}
	body, err := store.Marshal(next, nil)
	return []store.Event{{Type: pinType, Source: "dsm", Body: body}}, err
}
