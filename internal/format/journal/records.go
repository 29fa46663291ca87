// Package journal says what the records of the reserved shard _journal mean.
//
// A record is an entry whose type names one of the structs here and whose
// content is that struct. [State] is what replaying them gives. The package
// reads no file and checks no commit signature: its caller feeds it records
// that have been verified.
package journal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	// Shard is the journal's name.
	Shard = "_journal"
	// Format is the version of the stored format.
	Format = 1
	// Algorithm is the only kind of key in format 1.
	Algorithm = "ed25519"
)

// Record is the content of a journal entry.
type Record interface {
	// Type returns the entry's type.
	Type() string
	// apply checks the record against the state and then changes the state. The
	// signer is known to be an active key, or is the zero key if nothing is signed.
	apply(s *State, entry *objects.Record, signer Key) error
}

func newRecord(entryType string) Record {
	for _, r := range []Record{
		new(Genesis), new(Creation), new(Recovery), new(KeyAdd), new(KeyRotate), new(KeyRevoke),
		new(Truncation), new(Erasure), new(Done), new(Head),
		new(Drain), new(Seal), new(Archive), new(Prune), new(Restore),
		new(Hold), new(Release), new(Retention),
	} {
		if r.Type() == entryType {
			return r
		}
	}
	return nil
}

// Mark is a prefix of a shard: its length and its last entry.
type Mark struct {
	Size uint64     `json:"size"`
	Tip  objects.ID `json:"tip,omitzero"`
}

// CommitMessage returns what is signed for the entries first to last of a shard.
func CommitMessage(identity objects.ID, shard string, first, last uint64, tip objects.ID) []byte {
	return fmt.Appendf(make([]byte, 0, 256), "dsm commit v1\n%s\n%s\n%d\n%d\n%s\n", identity.String(), shard, first, last, tip.String())
}

// RotationMessage returns what both keys sign. It holds the cut-offs and the
// place in the journal, so that a thief of the old key cannot reuse the new
// key's signature under a history of their own.
func RotationMessage(identity, previous objects.ID, old, successor keys.Public, cutoffs map[string]Mark) []byte {
	message := fmt.Appendf(nil, "dsm rotation v1\n%s\n%s\n%s\n%s\n", identity, previous, old, successor)
	for _, shard := range slices.Sorted(maps.Keys(cutoffs)) {
		message = fmt.Appendf(message, "%s %d %s\n", shard, cutoffs[shard].Size, cutoffs[shard].Tip)
	}
	return message
}
