package fleet

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/bundle"
	"github.com/dsmlog/dsm/internal/out/report"
	"github.com/dsmlog/dsm/internal/testkit/remotetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

func TestMain(m *testing.M) { os.Exit(testenv.Isolated(m).Run()) }

var check = storetest.Check

type machine struct {
	*store.Store
	Key
}

func newMachine(t *testing.T, name string) *machine {
	dir := t.TempDir()
	s, err := store.Init(filepath.Join(dir, name), store.InitOptions{Options: store.Options{KeyDir: filepath.Join(dir, "keys")}})
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	public, err := s.Reader().RootKey()
	check(t, err)
	return &machine{s, Key{public, name}}
}

func (m *machine) record(t *testing.T, shard, text string, times ...time.Time) {
	var events []store.Event
	for _, at := range times {
		events = append(events, store.Event{Type: "intent", SessionID: "s", Time: at, Body: objects.Body{Content: fmt.Appendf(nil, `{"action":%q}`, text)}})
	}
	_, err := m.Append(shard, events...)
	check(t, err)
}

func (m *machine) push(t *testing.T, url string) {
	_, err := remote.Push(t.Context(), m.Store, url, remote.Options{})
	check(t, err)
}

func find(t *testing.T, trusted Keys, roots ...string) *Fleet {
	f, err := Find(t.Context(), roots, Options{Keys: trusted})
	check(t, err)
	return f
}

func TestTheMonitorNamesExactlyTheFourThatAreWrong(t *testing.T) {
	t.Run("folder", func(t *testing.T) {
		dir := t.TempDir()
		watchOver(t, 50, dir, func(name string) { check(t, os.RemoveAll(filepath.Join(dir, name, "packs", "work"))) })
	})
	t.Run("bucket", func(t *testing.T) {
		settings := remotetest.S3(t)
		for name, value := range settings {
			t.Setenv(name, value)
		}
		watchOver(t, 8, "s3://"+remotetest.Bucket+"/fleet", func(name string) {
			check(t, remotetest.Empty(t.Context(), settings["AWS_ENDPOINT_URL"], "fleet/"+name+"/dsm.data/packs/work/"))
		})
		t.Run("bundles", func(t *testing.T) { testBundlesInABucket(t, settings["AWS_ENDPOINT_URL"]) })
	})
}

func testBundlesInABucket(t *testing.T, endpoint string) {
	const root = "s3://" + remotetest.Bucket + "/packed"
	put := func(name string, data []byte) { check(t, remotetest.Put(t.Context(), endpoint, "packed/"+name, data)) }
	m := newMachine(t, "m")
	m.record(t, "work", "one", time.Now())
	m.push(t, root+"/m")
	m.record(t, "work", "two", time.Now())
	var packed, foreign bytes.Buffer
	_, err := bundle.Write(t.Context(), &packed, m.Store, report.Options{})
	check(t, err)
	put("deep/m.tar", packed.Bytes())
	other := tar.NewWriter(&foreign)
	check(t, cmp.Or(other.WriteHeader(&tar.Header{Name: "notes"}), other.Close()))
	put("foreign.tar", foreign.Bytes())
	for _, at := range []string{root, root + "/deep/m.tar"} {
		if rows := logOf(t, find(t, Keys{m.Key}, at), chain.Query{}); len(rows) != 2 {
			t.Errorf("%s gave %d entries, want 2", at, len(rows))
		}
	}

	put("altered.tar", bytes.Replace(packed.Bytes(), []byte("<html"), []byte("<HTML"), 1))
	put("cut.tar", packed.Bytes()[:100])
	v, err := find(t, Keys{m.Key}, root, root+"/gone.tar").Verify(t.Context(), verify.Options{}, Monitor{})
	check(t, err)
	var got []string
	for _, m := range v.Repositories {
		got = append(got, fmt.Sprint(filepath.Base(m.Repository), " ", m.Status))
	}
	if want := []string{"m OK", "altered.tar TAMPERED", "cut.tar TAMPERED", "m.tar OK", "gone.tar UNPINNED"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func watchOver(t *testing.T, count int, root string, tamper func(name string)) {
	now := time.Now()
	var trusted Keys
	var sound []string
	names := []string{"tampered", "rolled-back", "stale", "missing"}
	for i := range count {
		if i >= len(names) {
			names = append(names, fmt.Sprint("sound-", i))
		}
		m, url := newMachine(t, names[i]), root+"/"+names[i]
		trusted = append(trusted, m.Key)
		m.record(t, "work", "old", now.Add(-72*time.Hour))
		backup := filepath.Join(t.TempDir(), "backup")
		check(t, os.CopyFS(backup, os.DirFS(m.Dir())))
		if m.Machine != "stale" {
			m.record(t, "work", "new", now, now)
		}
		if m.Machine != "missing" {
			m.push(t, url)
		}
		switch m.Machine {
		case "tampered":
			tamper(m.Machine)
		case "rolled-back":
			restored, err := store.Open(backup, m.Options)
			check(t, err)
			if _, err := remote.Push(t.Context(), restored, url, remote.Options{}); err == nil {
				t.Fatal("a backup was pushed over its mirror")
			}
		case "stale", "missing":
		default:
			sound = append(sound, url, m.Dir())
		}
	}
	v, err := find(t, trusted, root).Verify(t.Context(), verify.Options{}, Monitor{MaxAge: 24 * time.Hour, Now: now})
	check(t, err)
	var named []string
	for _, m := range v.Repositories {
		if !m.OK() {
			named = append(named, fmt.Sprint(filepath.Base(m.Repository), " ", m.Status))
		}
	}
	for _, key := range v.Missing {
		named = append(named, key.Machine)
	}
	if want := []string{"rolled-back TAMPERED", "stale STALE", "tampered TAMPERED", "missing"}; !slices.Equal(named, want) || len(v.Repositories) != count-1 {
		t.Errorf("of %d the monitor named %q, want %q", len(v.Repositories), named, want)
	}

	fold, err := trail.NewStatsFold("", time.UTC, nil)
	check(t, err)
	outcome, err := find(t, trusted[4:], sound...).Stats(t.Context(), "", func(verify.Source) (index.Filter, error) { return index.Filter{}, nil }, fold)
	check(t, err)
	stats, err := fold.Stats()
	if check(t, err); outcome.Status() != verdict.OK || stats.Total.Sessions != count-4 || stats.Total.Actions != uint64(3*(count-4)) {
		t.Errorf("the sound ones, each at home and pushed, gave %+v and %+v", stats.Total, outcome)
	}
}

func logOf(t *testing.T, f *Fleet, q chain.Query) (rows []string) {
	outcome, err := f.Log(t.Context(), Listing{
		Query: q, Narrow: func(verify.Source, *chain.Query) error { return nil },
		Render: func(dst []byte, _ string, r *objects.Record) []byte { return append(dst, r.ID.String()...) },
	}, func(row []byte) error { rows = append(rows, string(row)); return nil })
	if check(t, err); outcome.Status() != verdict.OK {
		t.Fatal(outcome.Problems)
	}
	return rows
}

func TestTheLogIsEachEntryOnceInOrderOfTime(t *testing.T) {
	random, dir, start := rand.New(rand.NewPCG(1, 2)), t.TempDir(), time.Now().Add(-time.Hour)
	var machines []*machine
	for i := range 4 {
		machines = append(machines, newMachine(t, fmt.Sprint("m", i)))
	}
	for step := range 60 {
		m, times := machines[random.IntN(len(machines))], make([]time.Time, 1+random.IntN(40))
		for i := range times {
			start = start.Add(time.Millisecond)
			times[i] = start
		}
		// Some bodies are large enough to narrow a window.
		m.record(t, fmt.Sprint("s", random.IntN(3)), strings.Repeat("x", step/59*(200<<10)), times...)
		if m == machines[0] { // which so has more copies than stay open
			m.push(t, filepath.Join(dir, fmt.Sprint("copy-", step)))
		}
	}
	var records []*objects.Record
	for _, m := range machines {
		m.push(t, filepath.Join(dir, m.Machine))
		records = append(records, storetest.Collect(t, m.Log("", chain.Query{}))...)
	}
	slices.SortFunc(records, func(a, b *objects.Record) int { return a.Time.Compare(b.Time) })
	f := find(t, nil, dir, machines[1].Dir(), machines[2].Dir(), machines[3].Dir())
	if repositories, _ := f.Repositories(t.Context()); len(repositories) != 4 || len(repositories[0].copies) <= keptOpen {
		t.Fatalf("%d repositories, the first in %d copies", len(repositories), len(repositories[0].copies))
	}
	for _, last := range []int{0, 1, 70} {
		for _, newestFirst := range []bool{true, false} {
			var want []string
			for _, r := range records[max(0, len(records)-cmp.Or(last, len(records))):] {
				want = append(want, r.ID.String())
			}
			if newestFirst {
				slices.Reverse(want)
			}
			if got := logOf(t, f, chain.Query{Last: last, NewestFirst: newestFirst}); !slices.Equal(got, want) {
				t.Errorf("last %d, newest first %t: %d rows, want %d, or in another order", last, newestFirst, len(got), len(want))
			}
		}
	}
}

func TestRowsPastTheMemoryWaitInAFileThatHasNoName(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	s := &spool{held: spoolMemory - 2*chunkBytes}
	runs := []*run{{spool: s}, {spool: s}}
	text := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, i%3000) }
	for i := range 400 {
		runs[i%2].add(int64(i-200), text(i*13))
	}
	if left, _ := os.ReadDir(dir); s.file == nil || len(left) > 0 {
		t.Errorf("the file is %v, and the folder holds %v", s.file, left)
	}
	i := 0
	for r := range merge([]func() (row, bool){runs[0].next, runs[1].next}, func(a, b row) bool { return a.rank < b.rank }) {
		if r.rank != int64(i-200) || !bytes.Equal(r.text, text(i*13)) {
			t.Fatalf("row %d has the rank %d and %d bytes", i, r.rank, len(r.text))
		}
		i++
	}
	if check(t, cmp.Or(s.err, s.close())); i != 400 {
		t.Errorf("%d rows came back", i)
	}
}

func TestAnAddressThatIsOutOfReachHidesNoOther(t *testing.T) {
	m, listener := newMachine(t, "m"), remotetest.Listen(t)
	m.record(t, "work", "x", time.Now())
	go func() { // the port stays ours, and answers nothing
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	defer listener.Close()
	v, err := find(t, nil, "http://"+listener.Addr().String()+"/gone", m.Dir()).Verify(t.Context(), verify.Options{}, Monitor{})
	if check(t, err); v.Status != Unreached || v.Unreached != 1 || !v.Repositories[1].OK() {
		t.Errorf("the verdict is %+v", v)
	}
}

func TestKeysAreReadAsPeopleListThem(t *testing.T) {
	a, b := strings.Repeat("ab", 32), strings.Repeat("CD", 32)
	for text, want := range map[string]string{
		a + "\n" + b: "|",
		"# all\r\n\r\n " + a + "\tann's  laptop # old\r\n": "ann's laptop",
		a + "# one\r\ufeff" + b + "\u00a0two":              "one|two",
		"":                                                 "it holds no key",
		"# " + a:                                           "it holds no key",
		"\nlaptop " + a:                                    `line 2: "laptop" is not a public key: want 64 hex digits`,
		a + " " + b:                                        "line 1 has more than one key",
		a + " laptop" + b:                                  "line 1 has more than one key",
		"-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIE": "line 1 starts a private key, which should stay on its machine",
	} {
		list, err := ParseKeys([]byte(text))
		var names []string
		for _, key := range list {
			names = append(names, key.Machine)
		}
		if err != nil {
			names = []string{err.Error()}
		}
		if got := strings.Join(names, "|"); got != want {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestEachNoteThatCanFailIsInTheManual(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "recovery.md"))
	check(t, err)
	for _, code := range noteCodes {
		if !bytes.Contains(page, []byte("`"+code+"`")) {
			t.Errorf("no finding has the code %s", code)
		}
	}
}
