package collector

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func hintOf(key int, seq uint64) hint {
	return hint{tag: plan.TagFor("bot", "sessions", strconv.Itoa(key)), seq: seq}
}

// The ring is small, so that it laps often and its buckets are shared.
func TestTheWindowHoldsItsLatestHints(t *testing.T) {
	const size, mostAtOnce = 37, 9
	random, fs := rand.New(rand.NewPCG(1, 2)), disk.Dir(t.TempDir())
	w, err := openWindow(fs, size)
	storetest.Check(t, err)
	var kept []hint
	for step := range uint64(3000) {
		hints := make([]hint, random.IntN(mostAtOnce))
		for i := range hints {
			hints[i] = hintOf(random.IntN(200), step*mostAtOnce+uint64(i))
		}
		undo, err := w.add(hints, "sessions", step)
		storetest.Check(t, err)
		if random.IntN(3) == 0 {
			undo()
		} else if kept = append(kept, hints...); random.IntN(40) == 0 {
			storetest.Check(t, w.close())
			w, err = openWindow(fs, size)
			storetest.Check(t, err)
		}
		// What was taken back costs its slots once, and again if a start finds it in the file.
		for _, h := range kept[max(0, len(kept)-(size-2*mostAtOnce)):] {
			if found, err := w.find(h.tag); err != nil || !slices.Contains(found, h) {
				t.Fatalf("step %d: %v is not among %v (%v)", step, h, found, err)
			}
		}
	}
	if found, _ := w.find(kept[0].tag); slices.Contains(found, kept[0]) {
		t.Error("the window has no bound")
	}
	storetest.Check(t, w.close())
}

func BenchmarkOpeningAFullWindow(b *testing.B) {
	fs, hints := disk.Dir(b.TempDir()), make([]hint, windowSlots)
	for i := range hints {
		hints[i] = hintOf(i, uint64(i))
	}
	w, err := openWindow(fs, windowSlots)
	storetest.Check(b, err)
	_, err = w.add(hints, "sessions", 0)
	for storetest.Check(b, err); b.Loop(); storetest.Check(b, err) {
		storetest.Check(b, w.close())
		w, err = openWindow(fs, windowSlots)
	}
}

// Whatever a power cut left in the files, the window opens, and holds what it is given then.
func FuzzWindow(f *testing.F) {
	f.Add(hintOf(2, 1).appendTo(hintOf(1, 0).appendTo(nil, 3), 2), []byte(`{"end":2,"reached":{"sessions":2}}`))
	f.Fuzz(func(t *testing.T, ring, synced []byte) {
		fs := disk.Dir(t.TempDir())
		storetest.Check(t, os.MkdirAll(filepath.Join(fs.Root(), chain.UnsharedDir), 0o700))
		storetest.Check(t, os.WriteFile(filepath.Join(fs.Root(), windowFile), ring, 0o600))
		storetest.Check(t, os.WriteFile(filepath.Join(fs.Root(), syncedFile), synced, 0o600))
		w, err := openWindow(fs, 5)
		storetest.Check(t, err)
		defer disk.Close(w.file)
		added := hintOf(3, 9)
		_, err = w.add([]hint{added}, "sessions", 9)
		storetest.Check(t, err)
		if found, err := w.find(added.tag); err != nil || !slices.Contains(found, added) {
			t.Fatalf("%v is not among %v (%v)", added, found, err)
		}
	})
}
