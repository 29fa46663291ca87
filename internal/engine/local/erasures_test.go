package local

import (
	"os"
	"slices"
	"testing"
)

func TestRememberedErasuresAreBounded(t *testing.T) {
	m := &Mark{dir: t.TempDir()}
	remember := func(record, from, n, stride uint64) []Erased {
		var runs []Erased
		for i := range n {
			seq := from + i*stride
			runs = append(runs, Erased{seq, seq, seq, seq + 7, record})
		}
		if err := m.RememberErasure("s", runs); err != nil {
			t.Fatal(err)
		}
		return runs
	}
	first := remember(1, 0, 3, 1)
	if remember(1, 0, 3, 1); !slices.Equal(m.Erasures("s"), first) || m.ErasedBelow("s") != 3 {
		t.Fatalf("remembered %v, below %d", m.Erasures("s"), m.ErasedBelow("s"))
	}

	// Neighbours are joined, but never across records, and no entry is forgotten.
	remember(2, 3, 3*maxErased, 1)
	next := uint64(0)
	for _, r := range m.Erasures("s") {
		if r.First != next || r.At != r.Last || r.ID != r.At+7 || (r.First < 3) != (r.Record == 1) {
			t.Fatalf("after entry %d comes %+v", next, r)
		}
		next = r.Last + 1
	}
	if n := len(m.Erasures("s")); n != maxErased || next != 3+3*maxErased {
		t.Fatalf("%d runs reach to %d", n, next)
	}

	if scattered := remember(3, 1<<20, maxErased, 2); !slices.Equal(m.Erasures("s"), scattered) {
		t.Error("the newest erasures were not the ones to stay")
	}

	data, _ := os.ReadFile(m.erasedFile("s"))
	data[20]++
	if err := os.WriteFile(m.erasedFile("s"), data, 0o600); err != nil || m.Erasures("s") != nil {
		t.Errorf("a damaged file was believed: %v", err)
	}
}
