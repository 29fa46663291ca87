package trail

import (
	"cmp"
	"context"
	"errors"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
)

// Replay verifies a shard, then plays it, or one session of it, as a
// [Conversation]. A shard that fails is not played. With shard "" it plays the
// default shard and its successors as one.
func Replay(ctx context.Context, r verify.Source, shard, session string, trusted []keys.Public, play func(Step) error) error {
	shards, err := Played(r, shard)
	if err != nil {
		return err
	}
	outline := Outline{Session: chain.Query{Session: session}}
	if err := verify.Gather(r, &outline.Session); err != nil {
		return err
	}
	watch, err := verify.Watch(r, shards...)
	if err != nil {
		return err
	}
	var absent error
	for _, shard := range shards {
		report, err := r.Verify(ctx, verify.Options{Shards: []string{shard}, Keys: trusted, Visit: outline.Add})
		if err == nil {
			if err = verify.Failure(report, shard); errors.Is(err, fault.ErrDamaged) && verify.Readable(report) {
				err = nil
			}
		}
		if errors.Is(err, fault.ErrNotFound) {
			absent = cmp.Or(absent, err)
		} else if err != nil {
			return err
		}
	}
	if len(outline.steps) == 0 && session != "" {
		return cmp.Or(absent, NoSession(session))
	} else if len(outline.steps) == 0 {
		return absent
	}
	if err = outline.Conversation(r).Play(ctx, play); errors.Is(err, ErrChanged) {
		return watch.Explain(err)
	}
	return err
}

// Played returns the shards that [Replay] plays, the oldest first.
func Played(r verify.Source, shard string) ([]string, error) {
	if shard != "" {
		return []string{shard}, nil
	}
	return verify.SessionShards(r)
}
