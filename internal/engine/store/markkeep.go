package store

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
)

// A tail marks each commit until it is busier than one in markInterval, with
// markBurst to spare. Then it marks at that rate, and when it is closed.
const (
	markInterval = 20 * time.Millisecond
	markBurst    = 16
)

// marking is a tail's part in keeping the mark.
type marking struct {
	// cuts and loaded are the shard's truncations and its end when the tail was loaded.
	cuts   int
	loaded journal.Mark
	// marked is the last tip that was put in the mark, and waiting a later one.
	marked, waiting local.Tip
	// spent is the time up to which the allowance of updates is used.
	spent time.Time
}

// remember notes that the tail's tip is durable. The caller holds the shard's lock.
func (t *Tail) remember() {
	if t.s.reader.Memory.Dir == "" {
		return
	}
	now := time.Now()
	t.waiting = local.Tip{Size: t.At.Size, ID: t.At.Tip, Time: now, Cuts: t.cuts}
	if t.spent.Sub(now) > markBurst*markInterval {
		return
	}
	if t.spent.Before(now) {
		t.spent = now
	}
	t.spent = t.spent.Add(markInterval)
	t.markWaiting(t.stillLost)
}

// flushMark marks the tip that waits. It needs no lock on the shard, because it
// drops no tip but its own: one that was truncated meanwhile is excused by the record.
func (t *Tail) flushMark() {
	if t.waiting.Size > 0 {
		t.markWaiting(func(tips []local.Tip) []local.Tip {
			return slices.DeleteFunc(tips, func(tip local.Tip) bool { return tip.ID == t.marked.ID })
		})
	}
}

func (t *Tail) markWaiting(keep func([]local.Tip) []local.Tip) {
	t.s.reader.Memory.Update(t.identity, t.Shard, func(tips []local.Tip) []local.Tip { return append(keep(tips), t.waiting) })
	t.marked, t.waiting = t.waiting, local.Tip{}
}

// stillLost returns the tips that a new one must not replace: those that the
// shard lacks with no excuse, and those that could not be looked up.
func (t *Tail) stillLost(tips []local.Tip) (lost []local.Tip) {
	for _, tip := range tips {
		switch {
		case tip.ID == t.loaded.Tip || tip.ID == t.marked.ID:
		case tip.Lost > 0 && t.marked.Size > 0: // this tail has looked already
			lost = append(lost, tip)
		default:
			gone, err := t.lacks(tip)
			if gone && tip.Lost == 0 {
				tip.Lost = tip.Size - min(t.loaded.Size, tip.Size-1)
			}
			if tip.Cuts = min(tip.Cuts, t.cuts); gone || err != nil { // the journal may have been rolled back too
				lost = append(lost, tip)
			}
		}
	}
	return lost
}

func (t *Tail) lacks(tip local.Tip) (bool, error) {
	if held, err := view.Holds(t.s.files, t.Shard, t.At, tip); err != nil || held || t.cuts <= tip.Cuts {
		return !held && err == nil, err
	}
	history, err := t.s.reader.History(t.Shard)
	return err == nil && !view.Excused(tip, history.Cuts), err
}

// lowerMark replaces a shard's tips once a truncation is on record.
func (s *Store) lowerMark(state *journal.State, r *journal.Truncation) {
	s.reader.Memory.Update(state.Identity.ID, r.Shard, func([]local.Tip) []local.Tip {
		if r.New.Size == 0 {
			return nil
		}
		return []local.Tip{{Size: r.New.Size, ID: r.New.Tip, Time: time.Now(), Cuts: state.Shard(r.Shard).Truncations + 1}}
	})
}

// Loss is entries that this user wrote to a shard, and that are no longer in it.
type Loss struct {
	// Entries is how many they were, at least.
	Entries uint64
	// Until is when the last was written, and Since the time of the entry before them, if that is known.
	Since, Until time.Time
	Reason       string
}

func (s *Store) lossUpTo(shard string, tip local.Tip) Loss {
	loss := Loss{Entries: tip.Lost, Since: tip.Time, Until: tip.Time,
		Reason: fmt.Sprintf("behind_local_mark: the shard was rolled back, and lost what this user had written up to entry %d (%s)", tip.Size-1, tip.ID)}
	if kept := tip.Size - tip.Lost; kept > 0 {
		for r, err := range s.Log(shard, chain.Query{From: kept - 1, To: kept}) {
			if err == nil && r.Time.Before(loss.Since) {
				loss.Since = r.Time
			}
		}
	}
	return loss
}

// reportLoss appends the event for a loss that none has told of yet. The shard's
// lock makes that happen once, however many recorders find it.
func (w *writer) reportLoss() error {
	t := w.tail
	tips := w.s.reader.Memory.Claim(t.identity).Tips(w.shard)
	untold := slices.DeleteFunc(t.stillLost(tips), func(tip local.Tip) bool { return tip.Lost == 0 || tip.Told })
	if len(untold) == 0 {
		return nil
	}
	// A mark that cannot be written would have the loss told at every event.
	if !w.s.reader.Memory.Update(t.identity, w.shard, slices.Clone) {
		return nil
	}
	loss := w.s.lossUpTo(w.shard, slices.MaxFunc(untold, func(a, b local.Tip) int { return cmp.Compare(a.Size, b.Size) }))
	event, err := w.s.Options.OnLoss(loss)
	if err != nil {
		return err
	}
	drafts, err := prepareAll([]Event{event})
	if err == nil {
		_, err = w.commit(drafts)
	}
	if err != nil {
		return err
	}
	w.s.reader.Memory.Update(t.identity, w.shard, func(tips []local.Tip) []local.Tip {
		for i := range tips {
			tips[i].Told = tips[i].Lost > 0
		}
		return tips
	})
	w.s.Notify("%s; see: dsm verify", loss.Reason)
	return nil
}
