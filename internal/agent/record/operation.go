package record

import (
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// operation is one of the planner's, with what becomes of it on its way there.
type operation struct {
	plan.Operation
	// Nonce is set on one that goes to a collector.
	Nonce plan.Digest `json:"nonce,omitzero"`

	// stops says that the action does not run unless this is written.
	stops bool
	// failure is why it was not written, and spooled whether it waits all the same.
	failure error
	spooled bool

	// waiting is the action on which a collector is to decide, and ruling what it has decided.
	waiting *Action
	ruling  *ruling
	// sending is set while it is on its way there.
	sending *sending

	// key and unless are as for [Prepared.Keyed] and [Prepared.Unless].
	key, unless string
	unlessTag   plan.Tag
	// found is the entry that an earlier request made of it.
	found *objects.Record
}

func newOperation(op plan.Operation) *operation { return &operation{Operation: op} }

// planned returns the operations as the planner takes them.
func planned(ops []*operation) []*plan.Operation {
	inner := make([]*plan.Operation, len(ops))
	for i, op := range ops {
		inner[i] = &op.Operation
	}
	return inner
}

// kind names the operation in a warning.
func (op *operation) kind() string {
	switch {
	case op.Outcome != "":
		return shape.TypeResult
	case op.Entry == nil:
		return shape.TypeIntent
	}
	return op.Entry.Type
}

// ref returns the name of an operation's intent, or if it has none of its entry.
// It is zero if that is neither written nor spooled.
func (op *operation) ref() plan.Ref {
	at, e := op.Written, op.Entry
	if op.Intent != nil {
		if e = op.Intent; op.Call != nil {
			at = op.Call.At
		}
	}
	switch {
	case op.spooled:
		return op.spooledRef(e)
	case op.failure != nil || at == nil:
		return plan.Ref{}
	}
	return plan.Ref{ID: at.ID, Shard: at.Shard}
}

func (op *operation) spooledRef(e *plan.Entry) plan.Ref {
	if op.Nonce != (plan.Digest{}) {
		return plan.Ref{Time: op.Time.UnixMicro(), Digest: op.Nonce}
	}
	return plan.Ref{Time: op.Time.UnixMicro(), Digest: e.Digest()}
}
