package source

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/trust"
)

// OfSigner returns the storage to confirm a signed document against: dataDir, or else the
// repository at hand if the document names its origin. Any other is the verifier's own,
// and says nothing of the document.
func OfSigner(document []byte, dataDir string, options store.Options) (_ trust.Storage, release func() error, _ error) {
	if dataDir != "" {
		return Read(dataDir, options)
	}
	s, err := Open("", options)
	if err != nil {
		return nil, func() error { return nil }, nil
	}
	if identity, err := s.Reader().Identity(); err != nil || identity.Origin != trust.Origin(document) {
		return nil, s.Close, nil
	}
	return s, s.Close, nil
}

// OwnPins are those of the repository at hand, and never those of --data-dir, which is the signer's.
func OwnPins(options store.Options) (trust.Pins, error) {
	own, err := Open("", options)
	if err != nil {
		return trust.Pins{}, nil
	}
	defer own.Close()
	return trust.PinsOf(own)
}
