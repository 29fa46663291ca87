package gef

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

func restored(t *testing.T, s *store.Store, shard string) string {
	t.Helper()
	var out strings.Builder
	if _, err := restore(t.Context(), s, shard, &out); err != nil || !must(restorable(s, shard)) {
		t.Fatalf("%s cannot be restored: %v", shard, err)
	}
	return out.String()
}

func TestImportOfAGrowingLedger(t *testing.T) {
	s, l := storetest.OnDisk(t), newLedger(3)
	spaced := input.Mark + "\n " + l[0] + " \r\n\r\n" + l[1] + "\r\n\t\n"
	for shard, c := range map[string]struct{ first, second, want string }{
		"plain":      {l[:2].String(), l.String(), l.String()},
		"no-newline": {l[0] + "\n" + l[1], l.String(), l.String()},
		"spaced":     {spaced, spaced + "\n" + l[2], spaced + "\n" + l[2]},
		"resaved":    {l[:2].String(), strings.Join(l, "\r\n"), l[:2].String() + l[2]},
	} {
		must(Import(t.Context(), s, tempLedger(t, c.first), shard, Options{}))
		if got := restored(t, s, shard); got != c.first {
			t.Errorf("%s: first got %q", shard, got)
		}
		result := must(Import(t.Context(), s, tempLedger(t, c.second), shard, Options{}))
		if got := restored(t, s, shard); got != c.want || result.Added != 1 || result.Present != 2 {
			t.Errorf("%s: %+v, then got %q", shard, result, got)
		}
	}
	fork := l[:2].grow(2, 1, members{"payload": members{}})
	if _, err := Import(t.Context(), s, tempLedger(t, fork.String()), "plain", Options{}); !errors.Is(err, fault.ErrRefused) {
		t.Errorf("a fork: %v", err)
	}
	twoKeys := l.grow(1, 2, nil).String()
	must(Import(t.Context(), s, tempLedger(t, twoKeys), "plain", Options{Keys: []keys.Public{publicOf(1), publicOf(2)}}))
	if restored(t, s, "plain") != twoKeys {
		t.Error("a ledger with two keys came back changed")
	}
}

func TestOverlappingImportsStoreEachRecordOnce(t *testing.T) {
	s := storetest.OnDisk(t)
	text := ledger{}.grow(60, 1, members{"payload": members{"text": strings.Repeat("x", chunkSize/20)}}).String()
	path := tempLedger(t, text)
	var imports sync.WaitGroup
	for range 3 {
		imports.Go(func() {
			if result, err := Import(t.Context(), s, path, "", Options{}); err != nil || result.Added+result.Present != 60 {
				t.Errorf("%+v, %v", result, err)
			}
		})
	}
	imports.Wait()
	if restored(t, s, "agent") != text {
		t.Error("the ledger came back changed")
	}
}

func TestConformanceRoundTrips(t *testing.T) {
	dir, cases := fixtures(t)
	s := storetest.OnDisk(t)
	for _, c := range cases {
		shard := shardFor(c.File)
		result, err := Import(t.Context(), s, filepath.Join(dir, c.File), shard, Options{})
		switch {
		case c.Right != "ok":
			if !errors.Is(err, fault.ErrDamaged) || result.Added > 0 {
				t.Errorf("%s: %v", c.File, err)
			}
		case err != nil:
			t.Errorf("%s: %v", c.File, err)
		case restored(t, s, shard) != string(must(os.ReadFile(result.Source.Ledger))):
			t.Errorf("%s came back changed", c.File)
		}
	}
}

func TestErasedEntries(t *testing.T) {
	s := storetest.OnDisk(t)
	must(Import(t.Context(), s, tempLedger(t, newLedger(1).String()), "work", Options{}))
	r := must(s.Resolve("work"))
	event := store.Event{Type: r.Type, Source: r.Source, Time: r.Time, Body: r.Body}
	r.Erased, r.Body = true, objects.Body{}
	if isImported(r) || !holds(r, &event) || holds(r, &store.Event{Type: "result", Source: r.Source, Time: r.Time}) {
		t.Error("an erased entry must match by its labels, and not be restorable")
	}
	var out strings.Builder
	e := emitter{w: &out, key: keys.Generate(), dialect: Spec, parser: newParser()}
	if err := e.entry(r); err != nil || !strings.Contains(out.String(), `"erased":true`) || verifyText(t, out.String(), Options{}).Verified != 2 {
		t.Errorf("%v: %s", err, &out)
	}
}
