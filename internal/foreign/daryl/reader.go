package daryl

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var _ verify.Source = (*Dir)(nil)

// errStop ends a scan whose reader has had enough.
var errStop = errors.New("stopped")

// Shards describes every shard. Daryl keeps no index and its pins can lie, so
// this costs as much as verifying.
func (d *Dir) Shards() ([]view.ShardInfo, error) {
	_, checks, err := d.verify(context.Background(), verify.Options{}, 0)
	infos := []view.ShardInfo{}
	for _, v := range checks {
		c := v.linkage
		info := view.ShardInfo{
			Name: v.id, Entries: c.Total, Tip: c.Tip, First: c.first, Last: c.last,
			Bytes: c.bytes, PinStatus: c.PinStatus, Truncations: c.Truncations,
		}
		if c.Status != verdict.OK {
			info.Problem = c.Findings[0].Message
		}
		infos = append(infos, info)
	}
	return infos, err
}

// Log yields the records of a shard, or of all shards by time if id is "". Each
// is checked against its own hash, and a line that fails ends the log. A broken
// link or a contradicted pin is reported after the last record.
func (d *Dir) Log(id string, q chain.Query) iter.Seq2[*objects.Record, error] {
	return sequence(func(emit emitter) error {
		if id == "" {
			return d.logAll(q, emit)
		}
		s, err := d.shard(id)
		if err != nil {
			return err
		}
		return newCursor(s, q).checkedLog(context.Background(), emit)
	})
}

// emitter takes a record, and returns errStop when it wants no more.
type emitter func(*objects.Record) error

func sequence(produce func(emitter) error) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		err := produce(func(r *objects.Record) error {
			if !yield(r, nil) {
				return errStop
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStop) {
			yield(nil, err)
		}
	}
}

func (d *Dir) logAll(q chain.Query, emit emitter) error {
	shards, err := d.shards()
	if err != nil {
		return err
	}
	each := q
	each.NewestFirst = q.NewestFirst || q.Last > 0
	var logs []iter.Seq2[*objects.Record, error]
	for _, s := range shards {
		logs = append(logs, sequence(func(emit emitter) error { return newCursor(s, each).checkedLog(context.Background(), emit) }))
	}
	return takeLast(q, emit, func(emit emitter) error { return mergeByTime(logs, each.NewestFirst, emit) })
}

// takeLast applies q.Last to a source, which must then run newest first.
func takeLast(q chain.Query, emit emitter, source func(emitter) error) error {
	if q.Last <= 0 {
		return source(emit)
	}
	var held []*objects.Record
	count := 0
	err := source(func(r *objects.Record) error {
		if !q.NewestFirst {
			held = append(held, r)
		} else if err := emit(r); err != nil {
			return err
		}
		if count++; count == q.Last {
			return errStop
		}
		return nil
	})
	if err != nil && !errors.Is(err, errStop) {
		return err
	}
	for _, r := range slices.Backward(held) {
		if err := emit(r); err != nil {
			return err
		}
	}
	return nil
}

// Reader is nil, since Daryl keeps no journal.
func (d *Dir) Reader() *verify.Reader { return nil }
