package record

import (
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// LossEvent is a recorder's [store.Options.OnLoss]: the gap for entries that were
// recorded and then lost to a rollback.
func LossEvent(loss store.Loss) (store.Event, error) {
	gap := shape.Gap{Lost: int(loss.Entries), First: loss.Since, Last: loss.Until, Reasons: []string{loss.Reason}}
	body, err := store.Marshal(gap, nil)
	return store.Event{Type: shape.TypeGap, Source: "dsm", Body: body}, err
}
