package trail

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Replay verifies a shard, then plays it, or one session of it, with each result
// beside its intent. A shard that fails is not played. With shard "" it plays the
// default shard and its successors as one.
func Replay(ctx context.Context, r verify.Source, shard, session string, trusted []keys.Public, play func(Step) error) error {
	shards, err := Played(r, shard)
	if err != nil {
		return err
	}
	chosen := chain.Query{Session: session}
	if err := verify.Alias(r, &chosen); err != nil {
		return err
	}
	watch, err := verify.Watch(r, shards...)
	if err != nil {
		return err
	}
	// The verifying pass notes the results that are too far from their intents
	// for a pairer, so the playing pass can stream.
	late := map[objects.ID][]*objects.Record{}
	verified := newPass(chosen, func(s Step) error {
		if intent, ok := shape.IntentOf(s.Entry); ok {
			late[intent] = append(late[intent], chain.Detach(s.Entry))
		}
		return nil
	})
	var absent error
	for _, shard := range shards {
		report, err := r.Verify(ctx, verify.Options{Shards: []string{shard}, Keys: trusted, Visit: verified.add})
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
	if err := verified.Flush(); err != nil {
		return err
	}
	if len(verified.taken) == 0 && session != "" {
		return cmp.Or(absent, noSession(session))
	} else if len(verified.taken) == 0 {
		return absent
	}

	moved := map[objects.ID]bool{}
	played := newPass(chosen, func(s Step) error {
		if intent, ok := shape.IntentOf(s.Entry); ok && moved[intent] {
			return nil
		}
		if results := late[s.Entry.ID]; results != nil && s.Entry.Type == shape.TypeIntent {
			s.Results, moved[s.Entry.ID] = append(s.Results, results...), true
		}
		return play(s)
	})
	for _, taken := range verified.taken {
		for record, err := range r.Log(taken.shard, chain.Query{From: taken.from, To: taken.to}) {
			if err = cmp.Or(err, ctx.Err()); err == nil {
				err = played.add(record)
			}
			if err != nil {
				return view.Listed(err)
			}
		}
	}
	if !bytes.Equal(played.ids.Sum(nil), verified.ids.Sum(nil)) {
		return watch.Explain(fault.Damaged("the trail changed after it was verified, so what was played cannot be relied on").
			WithHint("see what still stands with: dsm verify"))
	}
	return played.Flush()
}

// Played returns the shards that [Replay] plays, the oldest first.
func Played(r verify.Source, shard string) ([]string, error) {
	if shard != "" {
		return []string{shard}, nil
	}
	return verify.SessionShards(r)
}

// pass pairs the records that belong to a session, or all of them.
type pass struct {
	*Pairer
	chosen chain.Query
	// intents are the session's. Their results need not carry its ID.
	intents map[objects.ID]bool
	// taken and ids describe what was added.
	taken []span
	ids   hash.Hash
}

type span struct {
	shard    string
	from, to uint64
}

func newPass(chosen chain.Query, emit func(Step) error) *pass {
	return &pass{Pairer: NewPairer(emit), chosen: chosen, intents: map[objects.ID]bool{}, ids: sha256.New()}
}

func (p *pass) add(r *objects.Record) error {
	if p.chosen.Session != "" {
		if intent, _ := shape.IntentOf(r); !p.chosen.InSession(&r.Entry) && !p.intents[intent] {
			return nil
		}
		if r = chain.Detach(r); r.Type == shape.TypeIntent {
			p.intents[r.ID] = true
		}
	}
	if n := len(p.taken); n == 0 || p.taken[n-1].shard != r.Shard {
		p.taken = append(p.taken, span{shard: r.Shard, from: r.Seq})
	}
	p.taken[len(p.taken)-1].to = r.Seq + 1
	p.ids.Write(r.ID[:])
	return p.Add(r)
}
