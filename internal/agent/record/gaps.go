package record

import (
	"errors"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Gaps keeps count of the events that one shard has lost, until a gap entry says so.
// It serves a writer that tells its client of a failure, and so spools nothing. One goroutine
// uses it at a time.
type Gaps struct{ backlog backlog }

// NewGaps returns the gaps of a shard of the repository in dir.
func NewGaps(dir, shard string) *Gaps {
	g := new(Gaps)
	g.backlog.locate(dir, shard, "")
	return g
}

// Write reports any gap that is due, and then calls write. If that fails through no
// fault of the caller's, an event of the type is noted as lost to the session.
func (g *Gaps) Write(s *store.Store, kind string, session *string, write func() error) (err error) {
	if g.backlog.due() {
		err = g.backlog.deliver(repository{s}, time.Second, onlyTheGap)
	}
	if err == nil || errors.Is(err, errSpool) {
		err = write()
	}
	if err != nil && !errors.Is(err, fault.ErrInvalid) && !errors.Is(err, fault.ErrNotFound) && !errors.Is(err, fault.ErrRefused) {
		g.backlog.file(shape.Loss(time.Now().UTC().Truncate(time.Microsecond), *session, lossReason(kind, err)))
	}
	return err
}

func lossReason(kind string, cause error) string { return fmt.Sprintf("%.64s: %s", kind, cause) }

func lossOf(ops []*operation, cause error) (gap shape.Gap) {
	for _, op := range ops {
		gap.Join(shape.Loss(op.Time, op.Session, lossReason(op.kind(), cause)))
	}
	return gap
}

// file keeps a gap in the spool, or failing that in memory.
func (b *backlog) file(gap shape.Gap) {
	if b.queue == nil || b.queue.Lose(gap) != nil {
		b.unfiled.Join(gap)
	}
}

// reportGap appends the entry for what a listing and this process know to be lost. A
// shard that will never take it hands it to the default shard.
func (b *backlog) reportGap(s destination, l spool.Listing) error {
	gap := l.Gap()
	if gap.Join(b.unfiled); gap.Lost > 0 {
		body, err := store.Marshal(gap, nil)
		if err != nil {
			return err
		}
		op := appending(&plan.Entry{Event: store.Event{Type: shape.TypeGap, Source: "dsm", Body: body}})
		op.Time, op.Tried = gap.Last, true
		if _, isSent := s.(sender); isSent { // the same gap has the same key
			op.Nonce, op.Late = op.Entry.Digest(), true
		}
		if err := s.commit(b.shard, []*operation{op}); err != nil {
			return err
		}
		if op.Refused != nil {
			if err := b.handOver(gap); err != nil {
				return err
			}
		}
	}
	if b.unfiled = (shape.Gap{}); l.HasNotes() {
		return ofSpool(b.queue.Forget(l))
	}
	return nil
}

func (b *backlog) handOver(gap shape.Gap) error {
	if b.shard == view.SessionShard {
		return ofSpool(errors.New("the gap has no shard to go to"))
	}
	queue, err := spool.Open(b.dir, view.SessionShard, "")
	if err == nil {
		err = queue.Lose(gap)
	}
	return ofSpool(err)
}

// refused counts as lost the operations that the store will never take.
func (b *backlog) refused(ops []*operation) {
	var gap shape.Gap
	for _, op := range ops {
		if op.Refused != nil {
			op.failure = op.Refused
			gap.Join(lossOf([]*operation{op}, op.Refused))
		}
	}
	// Its own shard may be closed, and then has no recorder to report it.
	if gap.Lost > 0 && b.handOver(gap) != nil {
		b.file(gap)
	}
}

// LossEvent is a recorder's [store.Options.OnLoss]: the gap for entries that were
// recorded and then lost to a rollback.
func LossEvent(loss store.Loss) (store.Event, error) {
	gap := shape.Gap{Lost: int(loss.Entries), First: loss.Since, Last: loss.Until, Reasons: []string{loss.Reason}}
	body, err := store.Marshal(gap, nil)
	return store.Event{Type: shape.TypeGap, Source: "dsm", Body: body}, err
}

// Losses sums up the gaps among a shard's entries from the seq From on.
type Losses struct {
	Gaps int    `json:"gaps"`
	Lost int    `json:"lost"`
	From uint64 `json:"from_seq"`
}

// Add counts a gap entry.
func (l *Losses) Add(gap *objects.Record) { l.Gaps, l.Lost = l.Gaps+1, l.Lost+shape.GapOf(gap).Lost }

// LossesOf reads a shard from a seq on. It passes over damage, which is for a verdict to tell.
func LossesOf(r verify.Source, shard string, from uint64) (Losses, error) {
	l := Losses{From: from}
	for entry, err := range r.Log(shard, chain.Query{From: from, Types: []string{shape.TypeGap}}) {
		if err == nil {
			l.Add(entry)
		} else if !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrNotFound) {
			return l, err
		}
	}
	return l, nil
}
