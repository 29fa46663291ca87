package daryl

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func importAll(t *testing.T, d *Dir, s *store.Store, shards ...string) ([]Imported, error) {
	source, err := d.Source(t.Context(), verify.Options{Shards: shards}, false)
	if err != nil {
		return nil, err
	}
	return source.Import(t.Context(), s)
}

// requireSame checks that a shard reads alike in place and after import.
func requireSame(t *testing.T, d *Dir, s *store.Store, shard string) {
	t.Helper()
	want, got := storetest.Collect(t, d.Log(shard, chain.Query{})), storetest.Collect(t, s.Log(shard, chain.Query{}))
	if !slices.Equal(shapes(got), shapes(want)) {
		t.Fatalf("%d imported records differ from %d in place", len(got), len(want))
	}
	for i, r := range got {
		if w := want[i]; r.Aka != w.Aka || r.Original != w.Original || !r.Time.Equal(w.Time) || r.SessionID != w.SessionID {
			t.Fatalf("imported %+v from %+v", r, w)
		}
	}
	if r, err := s.Resolve(want[0].Aka); err != nil || r.ID != got[0].ID {
		t.Errorf("Daryl's hash resolves to %v, %v", r, err)
	}
	if report, err := s.Verify(t.Context(), verify.Options{}); err != nil || !report.OK() {
		t.Errorf("the repository gives %v, %v", report, err)
	}
}

func TestImportConformance(t *testing.T) {
	eachCase(t, func(t *testing.T, c conformanceCase, d *Dir) {
		s := storetest.OnDisk(t)
		_, err := importAll(t, d, s, c.Shard)
		if c.Right == "ok" && err == nil {
			requireSame(t, d, s, c.Shard)
		} else if shards, _ := s.Shards(); c.Right == "ok" || len(shards) > 0 ||
			!errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrNotFound) {
			t.Errorf("a source that is %s gave %v and %v", c.Right, shards, err)
		}
	})
}

func TestImportAddsOnlyWhatIsNew(t *testing.T) {
	s, tr := storetest.OnDisk(t), notes(0).intent("early").memory("f", "fact").intent("late")
	step := func(want string) {
		t.Helper()
		if done, err := importAll(t, tr.tree().dir(), s); err != nil || fmt.Sprint(done) != want {
			t.Fatalf("got %v, %v; want %s", done, err, want)
		}
	}
	step("[{notes notes 3 0}]")
	step("[{notes notes 0 3}]")
	tr.result("early", true)
	for i := range 1500 { // several commits, with links across them
		tr.intent(fmt.Sprint(i)).result(fmt.Sprint(i/2), true)
	}
	tr.memory("g", "fact").memory("d", "decision", "g", "f")
	step("[{notes notes 3003 3}]")
	requireSame(t, tr.tree().dir(), s, "notes")

	if _, err := s.Append("notes", store.Event{Body: store.Text([]byte("written by an agent"))}); err != nil {
		t.Fatal(err)
	}
	tr.result("late", true)
	step("[{notes notes 1 3006}]")
	step("[{notes notes 0 3007}]")
}

func TestImportRefusesAnotherHistory(t *testing.T) {
	s := storetest.OnDisk(t)
	if _, err := importAll(t, notes(3).tree().dir(), s); err != nil {
		t.Fatal(err)
	}
	for want, tr := range map[string]*trail{"another history": notes(2).fill("forged", 3), "has been cut": notes(2)} {
		if _, err := importAll(t, tr.tree().dir(), s); !errors.Is(err, fault.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	requireSame(t, notes(3).tree().dir(), s, "notes")
}

func TestImportStoresOnlyWhatItVerified(t *testing.T) {
	root, s := t.TempDir(), storetest.OnDisk(t)
	source, err := notes(3).tree().write(t, root).Source(t.Context(), verify.Options{}, false)
	storetest.Check(t, err)
	notes(0).fill("fake", 3).tree().write(t, root)
	if _, err := source.Import(t.Context(), s); !errors.Is(err, fault.ErrDamaged) {
		t.Fatalf("a source swapped after its check gave %v", err)
	}
	notes(5).tree().write(t, root)
	if _, err := source.Import(t.Context(), s); err != nil {
		t.Fatal(err)
	}
	requireSame(t, notes(3).tree().dir(), s, "notes")
}

func TestConcurrentImportsStoreEachEntryOnce(t *testing.T) {
	s, d := storetest.OnDisk(t), notes(50).tree().dir()
	var imports sync.WaitGroup
	for range 4 {
		imports.Go(func() {
			if _, err := importAll(t, d, s); err != nil && !errors.Is(err, fault.ErrRefused) {
				t.Error(err)
			}
		})
	}
	imports.Wait()
	requireSame(t, d, s, "notes")
}

func TestNativeName(t *testing.T) {
	seen := map[string]bool{}
	for _, id := range []string{"a b", "a/b", "é", "_journal", "Notes", "", strings.Repeat("x", 200)} {
		name := nativeName(id, []string{"notes"})
		if objects.CheckShardName(name) != nil || objects.Reserved(name) || seen[name] || name == id {
			t.Errorf("%q became %q", id, name)
		}
		seen[name] = true
	}
}

func TestAnImportedShardGetsANameThatWindowsTakes(t *testing.T) {
	for _, id := range []string{"con", "nul.txt", "a."} {
		name := nativeName(id, nil)
		if objects.CheckNewShardName(name) != nil || nativeName(id, []string{name}) != name || nativeName(id, []string{id}) != id {
			t.Errorf("%q becomes %q, or a second import goes elsewhere", id, name)
		}
	}
}

func TestAgainstDaryl(t *testing.T) {
	program, root := testenv.Tool(t, "daryl/bin/dsm"), t.TempDir()
	daryl := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), program, append(args, "--data-dir", root)...).Output()
		if err != nil {
			t.Fatalf("%v: %v", args, err)
		}
		return string(out)
	}
	daryl("append", "shard_notes", `{"text":"温室 🌱"}`, "--metadata", `{"f":[1e22,1e-5,3.0,-0.0],"n":12345678901234567890123,"～":1,"😀":2}`)
	daryl("append", "shard_notes", "tab\t del\x7f \"quoted\" \u2028")
	d, err := Open(root)
	storetest.Check(t, err)
	s := storetest.OnDisk(t)
	if _, err := importAll(t, d, s); err != nil {
		t.Fatal(err)
	}
	requireSame(t, d, s, "shard_notes")
	got := ""
	for _, r := range storetest.Collect(t, s.Log("shard_notes", chain.Query{NewestFirst: true})) {
		got += string(ReadLine(r)) + "\n"
	}
	if want := daryl("read", "shard_notes"); got != want {
		t.Errorf("read gives\n%s\nbut Daryl's gives\n%s", got, want)
	}
}
