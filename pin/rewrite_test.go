package pin

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

func TestLowerDropsDamageAndCanBeRepeated(t *testing.T) {
	fsys, cut := holding(t, disk.Dir(t.TempDir()), append(encode(history[0]), "damage\n"...)), history[1]
	later := cut
	later.Time = cut.Time.Add(time.Minute)
	if err := errors.Join(Lower(fsys, "s", cut), Lower(fsys, "s", later)); err != nil {
		t.Fatal(err)
	}
	if sound, damaged := read(t, fsys); !slices.Equal(sound, history[:2]) || damaged != nil {
		t.Errorf("read %+v, damage at %v", sound, damaged)
	}
}

func TestThinKeepsTruncationsAndEachHoursLastAppend(t *testing.T) {
	nextHour := lineAt(7, Append, "")
	nextHour.Time = nextHour.Time.Add(time.Hour)
	kept := []Line{lineAt(0, Create, ""), lineAt(4, Append, ""), lineAt(2, Truncate, "why"), lineAt(6, Append, ""), nextHour}
	text := encode(kept[0], lineAt(1, Append, ""), kept[1], kept[2], lineAt(5, Append, ""), kept[3], kept[4])
	fsys := holding(t, disk.Dir(t.TempDir()), text)
	err := Thin(fsys, "s")
	if sound, _ := read(t, fsys); err != nil || !slices.Equal(sound, kept) {
		t.Errorf("read %+v, error %v", sound, err)
	}
	if err := Thin(holding(t, fsys, append([]byte("damage\n"), text...)), "s"); !errors.Is(err, fault.ErrDamaged) {
		t.Errorf("thinning would hide damage: %v", err)
	}
}
