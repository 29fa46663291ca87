package trail

import (
	"encoding/json"
	"maps"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// The zones' clocks change at midnight, or by half an hour.
func TestADayIsOneOfTheZone(t *testing.T) {
	for _, name := range []string{"America/Havana", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"} {
		zone, err := time.LoadLocation(name)
		storetest.Check(t, err)
		for _, step := range []time.Duration{17 * time.Minute, -17 * time.Minute} {
			fold, err := NewStatsFold(ByDay, zone, nil)
			storetest.Check(t, err)
			want, got := map[string]uint64{}, map[string]uint64{}
			for i := range 32_000 {
				at := epoch.Add(time.Duration(i) * step)
				want[at.In(zone).Format(time.DateOnly)]++
				fold.Add(&Fact{Traits: new(Traits), Time: at})
			}
			stats, err := fold.Stats()
			storetest.Check(t, err)
			for _, g := range stats.Groups {
				got[g.Key] = g.Entries
			}
			if !maps.Equal(got, want) {
				t.Errorf("%s: the days differ", name)
			}
		}
	}
}

func TestASumOfTokensDoesNotWrapAround(t *testing.T) {
	var w Work
	for range 3 {
		w.add(&Fact{Traits: &Traits{Type: shape.TypeModelCall}, Usage: shape.Usage{InputTokens: new(int64(1 << 62))}})
	}
	if got, _ := json.Marshal(w.Usage); string(got) != `{"input_tokens":9223372036854775807}` {
		t.Errorf("got %s", got)
	}
}
