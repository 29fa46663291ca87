package keys

import "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"

// Batch checks many signatures at once, several times faster than one by one.
// The zero Batch is ready, and is not safe for concurrent use.
type Batch struct {
	claims []claim
	// Trails have few signers, so the last key's tables are kept.
	key      Public
	expanded *ed25519.ExpandedPublicKey
}

type claim struct {
	key                *ed25519.ExpandedPublicKey
	message, signature []byte
}

// Add queues a signature. The slices must stay unchanged until Verify.
func (b *Batch) Add(key Public, message, signature []byte) {
	if b.expanded == nil || key != b.key {
		b.key = key
		b.expanded, _ = ed25519.NewExpandedPublicKey(key[:]) // nil, and so invalid, if not a point
	}
	b.claims = append(b.claims, claim{b.expanded, message, signature})
}

// Verify reports on each queued signature, in order, and empties the batch.
func (b *Batch) Verify() []bool {
	claims := b.claims
	b.claims = b.claims[:0]
	switch len(claims) {
	case 0:
		return nil
	case 1:
		c := claims[0]
		return []bool{c.key != nil && ed25519.VerifyExpandedWithOptions(c.key, c.message, c.signature, rule)}
	}
	verifier := ed25519.NewBatchVerifierWithCapacity(len(claims))
	for _, c := range claims {
		verifier.AddExpandedWithOptions(c.key, c.message, c.signature, rule)
	}
	_, valid := verifier.Verify(nil)
	return valid
}
