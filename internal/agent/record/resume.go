package record

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// handleMember is the member of a paused result's metadata that holds its handle.
const handleMember = "handle"

// Pause records that a call goes on later, perhaps in another process and another
// session, which can find it by the handle. That must hold no secret.
func (c *Call) Pause(value []byte, handle string) {
	c.End(Result{Outcome: shape.Paused, Value: value, Metadata: jsonx.Object{}.WithText(handleMember, handle)})
}

// Earlier is a call that was read back from the trail.
type Earlier struct {
	*Call
	Intent *objects.Record
	// Later are the entries that link to the intent, oldest first.
	Later []*objects.Record
}

// RestsUnder reports whether nothing has happened to the call since it paused under a handle.
func (e *Earlier) RestsUnder(handle string) bool {
	return len(e.Later) > 0 && jsonx.Text(e.Later[len(e.Later)-1].Metadata, handleMember) == handle
}

// PausedUnder yields the calls that once paused under a handle, newest first. Where
// there is a gate, none may resume: the grounds for its decision are not known here.
func (r *Recorder) PausedUnder(handle string) iter.Seq[*Earlier] {
	return func(yield func(*Earlier) bool) {
		s, stages := r.upToDate()
		pauses := chain.Query{
			NewestFirst: true, Types: []string{shape.TypeResult},
			NeedsBody: func(raw []byte) bool { return bytes.Contains(raw, []byte(handle)) },
			Match:     func(result *objects.Record) bool { return jsonx.Text(result.Metadata, handleMember) == handle },
		}
		for _, stage := range slices.Backward(stages) {
			for pause := range r.readable(s, stage.Shard, pauses) {
				if intent, ok := shape.IntentOf(pause); !ok {
					continue
				} else if earlier := r.readBack(s, stages, intent); earlier != nil && !yield(earlier) {
					return
				}
			}
		}
	}
}

// upToDate returns the repository, with what waited for it, and the shards to read.
// If it cannot be opened there are none, and the next write warns.
func (r *Recorder) upToDate() (*store.Store, []view.Stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _ = r.attempt(briefWait, everything, nil); r.store == nil {
		return nil, nil
	}
	stages, _ := r.store.Reader().Succession(r.options.Shard)
	return r.store, stages
}

// readBack returns the call whose intent is in one of the stages, or nil.
func (r *Recorder) readBack(s *store.Store, stages []view.Stage, id objects.ID) *Earlier {
	for i, stage := range slices.Backward(stages) {
		intent, err := s.Reader().ResolveIn(stage.Shard, id.String())
		if err == nil {
			return r.readOn(s, stages[i:], intent)
		}
		r.warnUnread(err)
	}
	return nil
}

func (r *Recorder) readOn(s *store.Store, stages []view.Stage, intent *objects.Record) *Earlier {
	id := intent.ID
	e := &Earlier{Intent: chain.Detach(intent)}
	e.Call = &Call{
		recorder: r, labels: Labels{SessionID: e.Intent.SessionID, Source: e.Intent.Source}, secrets: r.options.Redactor,
		intent: plan.Ref{ID: id, Shard: stages[0].Shard}, stands: func() bool { return !r.Gated() },
	}
	// A person may have settled it with no session, so all that follows is read.
	linked := chain.Query{
		From: intent.Seq + 1, NeedsBody: func([]byte) bool { return false },
		Match: func(later *objects.Record) bool { return len(later.Links) > 0 && later.Links[0] == id },
	}
	for _, stage := range stages {
		for later := range r.readable(s, stage.Shard, linked) {
			if err := chain.ParseBody(later); err == nil {
				e.Later = append(e.Later, chain.Detach(later))
			}
		}
		linked.From = 0
	}
	return e
}

// readable yields what can be read of a query's records.
func (r *Recorder) readable(s *store.Store, shard string, q chain.Query) iter.Seq[*objects.Record] {
	return func(yield func(*objects.Record) bool) {
		for record, err := range s.Log(shard, q) {
			if err != nil {
				r.warnUnread(err)
			} else if !yield(record) {
				return
			}
		}
	}
}

func (r *Recorder) warnUnread(err error) {
	if !errors.Is(err, fault.ErrNotFound) {
		r.options.Warn(fmt.Errorf("looking for a paused call: %w", err))
	}
}
