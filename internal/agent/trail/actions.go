package trail

import (
	"strings"

	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// State is how an action stands. Its latest result decides.
type State uint8

// The states.
const (
	Orphaned State = iota // it has no result
	Succeeded
	Paused
	Cancelled
	Unknown
	Denied
	Failed
)

// StateOf returns the state that an outcome leaves, with "" for no result.
func StateOf(outcome string) State {
	switch {
	case outcome == "":
		return Orphaned
	case outcome == shape.OK:
		return Succeeded
	case outcome == shape.Paused:
		return Paused
	case outcome == shape.Cancelled:
		return Cancelled
	case outcome == shape.Denied:
		return Denied
	case shape.Failed(outcome):
		return Failed
	}
	return Unknown
}

// Actions pairs records that come oldest first, for a reader who has only one pass. A
// result may follow a final one, so it keeps a T for each intent to the end: make that small.
type Actions[T any] struct {
	// All has one for each intent that was begun, in order.
	All []T
	// places is by history, and then by the start of an intent's ID.
	places map[string]map[[16]byte]uint32
}

// Begin takes an intent, and what to keep of it.
func (a *Actions[T]) Begin(intent *objects.Record, kept T) {
	history := HistoryOf(intent.Shard)
	if a.places == nil {
		a.places = map[string]map[[16]byte]uint32{}
	}
	if a.places[history] == nil {
		a.places[history] = map[[16]byte]uint32{}
	}
	a.places[history][[16]byte(intent.ID[:])] = uint32(len(a.All))
	a.All = append(a.All, kept)
}

// Answered returns what is kept of the intent that a record answers, or nil. It is good
// until the next Begin.
func (a *Actions[T]) Answered(r *objects.Record) *T {
	if intent, ok := shape.IntentOf(r); ok {
		return a.of(r.Shard, intent)
	}
	return nil
}

// Owner is Answered that also takes a file change, which belongs to the intent that caused it.
func (a *Actions[T]) Owner(r *objects.Record) *T {
	if intent, ok := shape.CauseOf(r); ok {
		return a.of(r.Shard, intent)
	}
	return a.Answered(r)
}

func (a *Actions[T]) of(shard string, intent objects.ID) *T {
	if at, begun := a.places[HistoryOf(shard)][[16]byte(intent[:])]; begun {
		return &a.All[at]
	}
	return nil
}

// HistoryOf returns a shard's name, or for a successor of the default shard that one's.
func HistoryOf(shard string) string {
	if n, ok := strings.CutPrefix(shard, view.SessionShard+"-"); ok && strings.Trim(n, "0123456789") == "" {
		return view.SessionShard
	}
	return shard
}
