package seal_test

import (
	"errors"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

func TestRetentionErasesWhatIsDueAndNotHeld(t *testing.T) {
	const day = 24 * time.Hour
	l := enginetest.NewRig(t)
	r := (*repo.Repo)(l.Store)
	for _, shard := range []string{"s", "unruled"} {
		for i, age := range []time.Duration{100 * day, 99 * day, 50 * day, day} {
			_, err := l.Append(shard, store.Event{Time: time.Now().Add(-age), SessionID: "abcd"[i : i+1], Body: store.Text([]byte("text"))})
			l.Ok(err)
		}
	}
	_, err := seal.SetRetention(r, "s*", new(30*day), new(90*day))
	l.Ok(err)
	_, err = seal.AddHold(t.Context(), r, seal.Hold{Name: "case", Session: "b", Reason: "a letter"})
	l.Ok(err)
	apply := func(dryRun bool, wantErr error, bodies, erased uint64) {
		t.Helper()
		e, err := seal.ApplyRetention(t.Context(), r, nil, dryRun)
		if !errors.Is(err, wantErr) || e.Bodies != bodies || l.Sound("s").Erased != erased || l.Sound("unruled").Erased != 0 {
			t.Fatalf("%+v, %v", e, err)
		}
	}
	apply(true, fault.ErrRefused, 1, 0)
	apply(false, fault.ErrRefused, 1, 1)
	_, err = seal.ReleaseHold(r, "case", "settled")
	l.Ok(err)
	apply(false, nil, 1, 2)
	apply(false, nil, 0, 2)

	if err := enginetest.Erase(l.Store, seal.EraseOptions{Revs: []string{"s@2", "s@3"}}); !errors.Is(err, fault.ErrRefused) || l.Sound("s").Erased != 2 {
		t.Errorf("an erasure with an entry below the least age: %v", err)
	}
	enginetest.EraseRev(t, l.Store, "s@2")
}
