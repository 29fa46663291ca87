package daryl

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

// shapes describes records with their links as seqs, which import keeps.
func shapes(records []*objects.Record) []string {
	seqs := map[objects.ID]uint64{}
	for _, r := range records {
		seqs[r.ID] = r.Seq
	}
	var list []string
	for _, r := range records {
		var links []uint64
		for _, id := range r.Links {
			links = append(links, seqs[id])
		}
		slices.Sort(links)
		list = append(list, fmt.Sprintf("%s %s %v", r.Type, r.Content, links))
	}
	return list
}

func (files tree) write(t *testing.T, root string) *Dir {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(root, name)
		storetest.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	d, err := Open(root)
	storetest.Check(t, err)
	return d
}

func TestMapping(t *testing.T) {
	tr := notes(0).intent("a").intent("b").result("a", true).result("b", false).result("nobody", true).memory("f", "fact")
	tr.memory("d", "decision", tr.hashes[5], "f", "later").memory("later", "inference", "d").
		add("s", `"{\"snapshot_data\": {\"zone\": \"\\u00e9\"}, \"timestamp\": \"x\"}"`, `{"event_type":"snapshot"}`).
		add("x", `"not a memory record"`, `{"event_type":"decision"}`).
		add("y", `{"n":2.0}`, `{"event_type":"tool_call","source_id":"mine"}`).
		add("z", `"plain"`, `{"action_name":"odd","event_type":"action_intent"}`)
	records := storetest.Collect(t, tr.tree().dir().Log("notes", chain.Query{}))
	want := []string{
		`intent {"action":"pay","args":{"order":12345678901234567890}} []`,
		`intent {"action":"pay","args":{"order":12345678901234567890}} []`,
		`result {"outcome":"ok","result":"done"} [0]`,
		`result {"outcome":"tool_error","result":"done"} [1]`,
		`result {"outcome":"ok","result":"done"} []`,
		`fact {"statement":"f","confidence":1.0,"depends_on":[],"source_refs":[]} []`,
		`decision {"statement":"d","confidence":1.0,"depends_on":["` + tr.hashes[5] + `","f","later"],"source_refs":[]} [5]`,
		`inference {"statement":"later","confidence":1.0,"depends_on":["d"],"source_refs":[]} [6]`,
		`snapshot {"zone":"é"} []`,
		`event "not a memory record" []`,
		`tool_call {"n":2.0} []`,
		`intent {"action":"odd","args":"plain"} []`,
	}
	if got := shapes(records); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	if got := fmt.Sprintf("%s %s", records[5].Metadata, records[10].Metadata); got !=
		`{"event_type":"agent_memory","source_id":"f"} {"event_type":"tool_call","source_id":"mine"}` {
		t.Error(got)
	}
	for i, r := range records {
		if r.ID.String() != tr.hashes[i] || r.Aka != tr.hashes[i] || r.Original+"\n" != tr.lines[i] {
			t.Errorf("record %d is %s, aka %s, from %s", i, r.ID, r.Aka, r.Original)
		}
	}
}

func TestLongLabelsStayApart(t *testing.T) {
	long := `"a` + strings.Repeat("é", 300)
	a, b := label([]byte(long+`1"`)), label([]byte(long+`2"`))
	if err := objects.CheckLabel("label", a); err != nil || a == b {
		t.Errorf("%q and %q: %v", a, b, err)
	}
}

func TestLogInEitherOrder(t *testing.T) {
	d := notes(0).intent("a").fill("note", 2000).result("a", true).memory("m", "fact", "n").memory("n", "fact").tree().dir()
	backward := storetest.Collect(t, d.Log("notes", chain.Query{NewestFirst: true}))
	slices.Reverse(backward)
	if forward := storetest.Collect(t, d.Log("", chain.Query{})); len(forward) != 2004 || !slices.Equal(shapes(forward), shapes(backward)) {
		t.Errorf("%d records forward differ from %d backward", len(forward), len(backward))
	}
	for want, q := range map[string]chain.Query{
		"[2002 2003]": {Last: 2},
		"[2003 2002]": {Last: 2, NewestFirst: true},
		"[700 701]":   {From: 700, To: 702},
		"[701 700]":   {From: 700, To: 702, NewestFirst: true},
		"[0 2001]":    {Types: []string{"intent", "result"}},
		"[1998 1999]": {Grep: "note 19", Last: 2},
	} {
		for _, shard := range []string{"notes", ""} {
			var seqs []uint64
			for _, r := range storetest.Collect(t, d.Log(shard, q)) {
				seqs = append(seqs, r.Seq)
			}
			if fmt.Sprint(seqs) != want {
				t.Errorf("%+v of %q gave %v, want %s", q, shard, seqs, want)
			}
		}
	}
}

func TestLogStopsAtAnEditThatAFilterWouldHide(t *testing.T) {
	files := notes(3).tree()
	files[segment] = strings.Replace(files[segment], "note 1", "other", 1)
	for _, newestFirst := range []bool{false, true} {
		var last error
		for _, last = range files.dir().Log("notes", chain.Query{Grep: "note", NewestFirst: newestFirst}) {
			continue
		}
		if !errors.Is(last, fault.ErrDamaged) || !strings.Contains(last.Error(), segment+":2") {
			t.Errorf("got %v", last)
		}
	}
}

func TestRemovedEntriesAreNotAnAbsenceOfOrphans(t *testing.T) {
	tr := notes(1).intent("a").fill("note", 1)
	l, pin := tr.lines, tr.pin(3)
	for name, files := range map[string]tree{
		"line deleted":   {segment: l[0] + l[2], pinFile: pin},
		"and the pin":    {segment: l[0] + l[2]},
		"tail cut":       {segment: l[0], pinFile: pin},
		"folder deleted": {pinFile: pin},
		"other history":  {segment: notes(4).text(), pinFile: pin},
	} {
		d := files.dir()
		for _, log := range []iter.Seq2[*objects.Record, error]{index.Using(d).Orphans("", "", new(view.Doubts)), d.Log("notes", chain.Query{}), d.Log("", chain.Query{Last: 9})} {
			var last error
			for _, last = range log {
				continue
			}
			if !errors.Is(last, fault.ErrDamaged) {
				t.Errorf("%s: got %v", name, last)
			}
		}
	}
	for name, files := range map[string]tree{
		"no pin":          {segment: tr.text()},
		"past the pin":    {segment: tr.text(), pinFile: tr.pin(1)},
		"a reserved name": (&trail{id: "_log"}).intent("a").tree(),
	} {
		if orphans := storetest.Collect(t, index.Using(files.dir()).Orphans("", "", new(view.Doubts))); len(orphans) != 1 {
			t.Errorf("%s: %d orphans", name, len(orphans))
		}
	}
}

func TestResolve(t *testing.T) {
	tr := notes(600)
	d := tr.tree().dir()
	for rev, want := range map[string]uint64{
		"notes": 599, "notes~": 598, "notes~599": 0, "notes@7": 7, "id-42": 42,
		tr.hashes[3]: 3, tr.hashes[4][3:]: 4, tr.hashes[5][:15]: 5, strings.ToUpper(tr.hashes[6][3:15]): 6,
	} {
		if r, err := d.Resolve(rev); err != nil || r.Seq != want {
			t.Errorf("%s gave %v, %v", rev, r, err)
		}
	}
	for _, rev := range []string{"", "other", "notes~600", "notes@600", "v1:", "../notes"} {
		if _, err := d.Resolve(rev); !errors.Is(err, fault.ErrNotFound) {
			t.Errorf("%q gave %v", rev, err)
		}
	}
	twice := notes(0).add("same", `"a"`, "{}").add("same", `"b"`, "{}")
	if _, err := twice.tree().dir().Resolve("same"); !errors.Is(err, fault.ErrInvalid) {
		t.Errorf("an ambiguous id gave %v", err)
	}
}

func TestFollowWaitsForANewShard(t *testing.T) {
	root, tr := t.TempDir(), notes(2)
	d := tree{"shards/readme": ""}.write(t, root)
	d.PollInterval = time.Millisecond
	looks := 0
	d.files = watchedFS{d.files, func(name string) {
		if name != integrityDir {
			return
		}
		if looks++; looks == 3 {
			tr.tree().write(t, root)
		}
	}}
	for r, err := range d.Follow(t.Context(), "notes", chain.Query{Last: 1}) {
		if err != nil || r.Seq != 0 {
			t.Errorf("got %v, %v", r, err)
		}
		return
	}
	t.Error("Follow ended early")
}

type watchedFS struct {
	fs.FS
	before func(name string)
}

func (w watchedFS) Open(name string) (fs.File, error) {
	w.before(name)
	return w.FS.Open(name)
}

func TestLogMergesShardsByTime(t *testing.T) {
	at := func(shard string, seconds ...int64) iter.Seq2[*objects.Record, error] {
		return sequence(func(emit emitter) (err error) {
			for i := 0; i < len(seconds) && err == nil; i++ {
				r := new(objects.Record)
				r.Shard, r.Time = shard, time.Unix(seconds[i], 0)
				err = emit(r)
			}
			return err
		})
	}
	for want, logs := range map[string][]iter.Seq2[*objects.Record, error]{
		"b1 a2 b2 a3 b5 ": {at("b", 1, 2, 5), at("c"), at("a", 2, 3)},
		"b5 a3 b2 a2 b1 ": {at("a", 3, 2), at("b", 5, 2, 1)},
	} {
		got := ""
		err := mergeByTime(logs, strings.HasPrefix(want, "b5"), func(r *objects.Record) error {
			got += fmt.Sprintf("%s%d ", r.Shard, r.Time.Unix())
			return nil
		})
		if err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestFollowWaitsOutAHalfWrittenLine(t *testing.T) {
	root, l := t.TempDir(), notes(5).lines
	d := tree{segment: l[0] + l[1] + l[2][:40]}.write(t, root)
	d.PollInterval = time.Millisecond
	steps := []tree{
		{segment: l[0] + l[1] + l[2]},
		{"shards/notes/notes_0002.jsonl": l[3] + l[4]},
		{},
		{"shards/notes/notes_0002.jsonl": l[3]},
	}
	seq := uint64(1)
	for r, err := range d.Follow(t.Context(), "notes", chain.Query{Last: 1}) {
		if seq == 5 {
			if !errors.Is(err, fault.ErrDamaged) {
				t.Errorf("a cut gave %v, %v", r, err)
			}
			return
		}
		if err != nil || r.Seq != seq {
			t.Fatalf("got %v, %v; want seq %d", r, err, seq)
		}
		steps[seq-1].write(t, root)
		seq++
	}
	t.Error("Follow ended early")
}
