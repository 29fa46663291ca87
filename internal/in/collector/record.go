package collector

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/internal/in/otlp"
	"github.com/dsmlog/dsm/objects"
)

// serveRecord answers dsm's own recorders. An empty body asks only whether one would be taken.
func (v *visit) serveRecord(w http.ResponseWriter, r *http.Request) *otlp.Refusal {
	receipt, err := v.receive(r)
	if err != nil {
		refusal, _ := errors.AsType[*otlp.Refusal](err)
		if refusal = cmp.Or(refusal, refusalOf(err)); refusal == unavailable && !errors.Is(err, unavailable) && !errors.Is(err, batch.ErrUnavailable) {
			v.Failed(err)
		}
		refuseBatch(w, r, refusal)
		return refusal
	}
	receipt.Repository = filepath.Base(v.server.tokens.dir) // its identity
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(receipt) // a client that has gone sends its request again
	return nil
}

func (v *visit) receive(r *http.Request) (*record.Receipt, error) {
	shard := r.Header.Get("Dsm-Shard")
	if shard == "" && r.ContentLength == 0 { // it only asks whose the token is
		return &record.Receipt{Standing: record.Standing{Agent: v.name, Bound: v.Recorder(view.SessionShard).Gated()}, Time: time.Now()}, nil
	} else if err := v.token.permit(shard); err != nil {
		return nil, &otlp.Refusal{Status: http.StatusForbidden, Message: err.Error()}
	}
	body, err := otlp.ReadBody(r, v.server.options.MaxBytes, func(bytes int) error { return v.Reserve(r.Context(), bytes) })
	if err == nil {
		err = cmp.Or(v.Reserve(r.Context(), len(body)), v.recheck()) // its entries are copies
	}
	earlier := func(tag plan.Tag) (*objects.Record, error) { return v.Earlier(shard, tag) }
	if err == nil && len(body) == 0 {
		if _, err = earlier(plan.Tag{}); errors.Is(err, fault.ErrRefused) { // each event is told that the shard is closed
			err = nil
		}
	}
	if err != nil {
		return nil, err
	}
	return v.Recorder(shard).Receive(body, record.Bearer{Token: []byte(v.secret), Earlier: earlier})
}
