package upkeep_test

import (
	"fmt"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestAFetchBesideAMergeRaisesNoAlarm(t *testing.T) {
	options := enginetest.RigOptions
	options.PackLimit, options.FrameLimit = 0, 0
	start := enginetest.NewRig(t)
	for i := range 3 {
		for range 2 {
			start.Add("web", fmt.Sprint("in pack ", i))
		}
		start.Ok(upkeep.CloseAndThin(start.Store, "web"))
	}
	start.Add("web", "in the open pack")
	for k, struck := 1, true; struck; k++ {
		files, seen := start.FS.Clone(), 0
		struck = false
		// Only the shard's part of gc: it comes to the journal, whose change would be noticed, last.
		origin := enginetest.OpenRig(t, files.With(func(crashfs.Op) error {
			if seen++; seen != k {
				return nil
			}
			struck = true
			s, err := store.OpenFS(files, options)
			if err != nil {
				return err
			}
			defer s.Close()
			return upkeep.Tidy(t.Context(), s, "web", func(work func() error) error { return s.Locked(store.Shared, "web", work) })
		}).ReadOnly())
		if total := origin.Clone().Sound("web").Total; total != 7 {
			t.Fatalf("with a merge before read %d, the clone has %d entries", k, total)
		}
	}
}
