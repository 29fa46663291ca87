package trail

import (
	"encoding/json"
	"fmt"
	"maps"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// The zones' clocks change at midnight, or by half an hour.
func TestASessionThatIsOnlyCountedTakesLittleRoom(t *testing.T) {
	const sessions, most = 40_000, 45
	tally, before := NewTally(), testenv.LiveBytes()
	fold, err := NewStatsFold("", time.UTC, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 2 * sessions {
		f := &Fact{Traits: &Traits{Session: fmt.Sprintf("%036d", i%sessions)}}
		tally.Add(f)
		fold.Add(f)
	}
	each := (testenv.LiveBytes() - before) / (2 * sessions)
	if stats, _ := fold.Stats(); each > most || stats.Total.Sessions != sessions || tally.Summary().Sessions != sessions {
		t.Errorf("%d and %d sessions take %d bytes each", stats.Total.Sessions, tally.Summary().Sessions, each)
	}
}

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
