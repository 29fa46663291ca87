// Package anchor ties a repository to evidence that its operator does not control.
//
// Whoever holds the files and the key can roll a repository back or sign another
// history, and a plain verification passes. A checkpoint is a few signed lines
// that commit to every shard. Keep one ([Create]), have witnesses cosign it
// ([Witness]) or an authority date it ([Timestamp]), and [Verify] shows any later
// history that departs from it.
//
// Checkpoints, cosignatures and policies follow the C2SP transparency-log
// specifications, and timestamps RFC 3161. No address is built in, and recording
// never waits for any of this.
package anchor

import (
	"context"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/repo"
)

// Checkpoint is a signed head of a repository's journal, and through it of every shard.
type Checkpoint struct{ kept *verify.KeptCheckpoint }

// Create verifies what is new in each shard, journals its head, then signs and
// stores a checkpoint. With nothing new it gives the last again. It takes an admin key.
func Create(ctx context.Context, r *repo.Repo) (*Checkpoint, error) {
	a, err := sign(ctx, (*store.Store)(r))
	if err != nil {
		return nil, err
	}
	return wrap(a.Keep())
}

// ParseCheckpoint reads a kept checkpoint, as a note or as JSON. Its signatures
// are for [Verify] to check.
func ParseCheckpoint(saved []byte) (*Checkpoint, error) { return wrap(verify.ParseKept(saved)) }

func wrap(kept *verify.KeptCheckpoint, err error) (*Checkpoint, error) {
	if err != nil {
		return nil, err
	}
	return &Checkpoint{kept}, nil
}

// Size returns the number of journal entries that the checkpoint covers.
func (c *Checkpoint) Size() uint64 { return c.kept.Checkpoint.Size }

// Note returns the C2SP signed note, with any cosignatures.
func (c *Checkpoint) Note() []byte { return c.kept.Checkpoint.Note() }

// MarshalJSON returns the note with each shard's head, so that a rewrite of the
// journal can still be traced to the shards that differ.
func (c *Checkpoint) MarshalJSON() ([]byte, error) { return c.kept.MarshalJSON() }

// LogKey returns the verifier key that a witness must be given before it cosigns,
// and again after a rotation.
func LogKey(r *repo.Repo) (string, error) {
	s := (*store.Store)(r)
	identity, err := s.Reader().Identity()
	if err != nil {
		return "", err
	}
	key, err := s.CurrentKey()
	return checkpoint.LogKey{Origin: identity.Origin, Public: key}.String(), err
}
