package index

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

// packCounter notes which packs are opened.
type packCounter struct {
	billy.Filesystem
	opened sync.Map
}

func (c *packCounter) Open(name string) (billy.File, error) { return c.OpenFile(name, os.O_RDONLY, 0) }

func (c *packCounter) OpenFile(name string, flag int, mode os.FileMode) (billy.File, error) {
	if path.Ext(name) == ".pack" && path.Base(path.Dir(name)) == shard {
		c.opened.Store(name, true)
	}
	return c.Filesystem.OpenFile(name, flag, mode)
}

func (c *packCounter) take() (packs int) {
	c.opened.Range(func(_, _ any) bool { packs++; return true })
	c.opened.Clear()
	return packs
}

func TestASmallAnswerReadsFewPacks(t *testing.T) {
	const packs, few = 24, 4
	w := newWorld(t, 1)
	for commit := range packs {
		events := make([]store.Event, 60)
		for i := range events {
			events[i] = store.Event{Type: shape.TypePrompt, SessionID: fmt.Sprint("s", commit), Time: epoch.Add(time.Duration(60*commit+i) * time.Second), Body: objects.Body{Content: []byte(`"` + longWord + `"`)}}
		}
		if commit == 3 {
			events[1].Type, events[2].Type, events[3].Source = shape.TypeIntent, shape.TypeGap, "rare"
			events[4].Type, events[4].Content = shape.TypeFileChange, shape.FileChange{Path: "a.go"}.Content()
			events[5].Type, events[5].Content = shape.TypeResult, shape.Result{Outcome: shape.Denied}.Content()
		}
		must(w.Append(shard, events...))
	}
	files := &packCounter{Filesystem: w.Reader().Files.FS}
	w.Reader().Files.FS = files
	x := Using(w.Store)
	if id := must(x.Latest(t.Context(), "")); id != fmt.Sprint("s", packs-1) || files.take() > few {
		t.Errorf("with no index, the latest session is %q, or took too many packs", id)
	}
	if must(Building(w.Store).SessionIDs(t.Context(), "", "")); files.take() < packs {
		t.Fatal("reading it all does not show")
	}
	x = Using(w.Store)
	guided := func(q chain.Query, paths, outcomes []string, kind string) view.Records {
		if storetest.Check(t, x.Guide(&q, paths, outcomes)); kind != "" {
			q.Types = []string{kind}
		}
		return w.Log(shard, q)
	}
	for seq, records := range []view.Records{
		x.Orphans("", "", new(view.Doubts)),
		Guided(w.Store).Log("", chain.Query{Types: []string{shape.TypeGap}, Since: epoch}),
		guided(chain.Query{Source: "rare", Last: 20}, nil, nil, ""),
		guided(chain.Query{}, []string{"a.go"}, nil, shape.TypeFileChange),
		guided(chain.Query{NewestFirst: true}, nil, []string{shape.Denied}, shape.TypeResult),
	} {
		if found, opened := storetest.Collect(t, records), files.take(); len(found) != 1 || found[0].Seq != uint64(181+seq) || opened > few {
			t.Errorf("question %d has %d answers, from %d packs", seq, len(found), opened)
		}
	}
	if summary := must(x.Summarize(t.Context(), shard, new(view.Doubts))); summary.Sessions != packs || files.take() > few {
		t.Errorf("the summary is %+v, or took too many packs", summary)
	}
}

func TestOrphansAndTheLatestAreThoseOfAllEntries(t *testing.T) {
	for seed := range uint64(3) {
		w := newWorld(t, seed)
		w.fill(w.Store, shard, 14)
		must(Building(w.Store).SessionIDs(t.Context(), "", ""))
		w.fill(w.Store, shard, 6)
		x, answered := Using(w.Store), map[objects.ID]bool{}
		want, last := map[string][]*objects.Record{}, map[string]time.Time{}
		for _, r := range storetest.Collect(t, w.Log(shard, chain.Query{NewestFirst: true})) {
			if intent, ok := shape.IntentOf(r); ok {
				answered[intent] = true
			} else if r.Type == shape.TypeIntent && !answered[r.ID] {
				if want[""] = append(want[""], r); r.SessionID != "" {
					want[r.SessionID] = append(want[r.SessionID], r)
				}
			}
			if at := shape.TimeOf(r); r.SessionID != "" && at.After(last[r.SessionID]) {
				last[r.SessionID] = at
			}
		}
		for session, orphans := range want {
			got := storetest.Collect(t, x.Orphans("", session, new(view.Doubts)))
			if !slices.EqualFunc(got, orphans, func(a, b *objects.Record) bool { return a.ID == b.ID && a.Content != nil }) {
				t.Errorf("seed %d: session %q has %d orphans, want %d", seed, session, len(got), len(orphans))
			}
		}
		if got, first := must(x.Latest(t.Context(), "")), must(x.SessionIDs(t.Context(), "", ""))[0]; !last[got].Equal(last[first]) || len(want) < 3 {
			t.Errorf("seed %d: the latest is %q, want %q", seed, got, first)
		}
	}
}

func TestASessionThatIsNotListedTakesLittleRoom(t *testing.T) {
	const sessions, most = 2*sketchRows + 100, 130
	s := storetest.InMemory(t)
	events := make([]store.Event, sessions)
	for i := range events {
		events[i] = store.Event{Type: shape.TypeIntent, SessionID: fmt.Sprintf("%036d", i), Time: epoch.Add(time.Duration(i%(sessions/2)) * time.Second)}
	}
	ids := must(s.Append(shard, events...))
	must(s.Append(shard, store.Event{Type: shape.TypeResult, Links: ids[sessions/2-1 : sessions/2], Body: objects.Body{Content: shape.Result{Outcome: shape.OK}.Content()}}))
	var held int64
	before, x, met := testenv.LiveBytes(), Using(s), 0
	histories := must(x.histories(t.Context(), "", new(view.Doubts)))
	list := latestFirst(histories, 2, func(member) bool {
		if met++; met == sessions {
			held = testenv.LiveBytes() - before
		}
		return true
	})
	if held == 0 || held > most*sessions {
		t.Errorf("each session takes %d bytes", held/sessions)
	}
	got := must(x.Sessions(t.Context(), Listing{Limit: 2}, new(view.Doubts)))
	if len(list) != 2 || got[0].ID != fmt.Sprintf("%036d", sessions-1) || got[1].Counts != (trail.Counts{Entries: 1, Actions: 1, Succeeded: 1}) {
		t.Errorf("the list is %+v and %+v", got[0], got[1])
	}
}

func TestAHistoryThatIsSentAgainAddsLittle(t *testing.T) {
	const conversations, turns, newWords = 4, 100, 10
	histories := make([]string, conversations)
	p := &part{sealer: newSealer(true), sections: make([][]byte, fixedSections)}
	dict, random := dictionaryWriter{}, rand.New(rand.NewPCG(1, 1))
	for row := range conversations * turns {
		for range newWords {
			histories[row%conversations] += fmt.Sprintf("%08x ", random.Uint32())
		}
		for word := range strings.FieldsSeq(histories[row%conversations]) {
			dict.add([]byte(word), uint32(row))
		}
	}
	p.words = dict.appendTo(p)
	if size := len(p.sealer.seal(p)); size > 9*len(dict) { // as in a text that has each once
		t.Errorf("%d words take %d bytes", len(dict), size)
	}
}

func TestABodyOfTooManyWordsIsSearchedByReadingIt(t *testing.T) {
	w, table := newWorld(t, 1), []byte("[0")
	for n := range maxNewWords + 100 {
		table = fmt.Append(table, ",", n+1)
	}
	for _, content := range [][]byte{[]byte(`"before"`), append(table, ']'), []byte(`"after"`)} {
		must(w.Append(shard, store.Event{Body: objects.Body{Content: content}}))
	}
	must(GC(t.Context(), w.Store, nil))
	for _, part := range w.parts() {
		if size := must(os.Stat(part)).Size(); size > 1000 {
			t.Errorf("a part takes %d bytes", size)
		}
	}
	for _, word := range []string{"before", "0", fmt.Sprint(maxNewWords + 100), "after"} {
		got, want := must(w.search(Using(w.Store), chain.Query{}, word)), must(w.search(Using(plain{w.Store}), chain.Query{}, word))
		if len(got) != 2 || !slices.Equal(got, want) || len(w.parts()) == 0 {
			t.Errorf("%s: found %q, want %q", word, got, want)
		}
	}
	if report := must(Fsck(t.Context(), w.Reader(), verify.Options{})); !report.OK() {
		t.Errorf("fsck says %+v", report)
	}
}

func TestAnActionIsFoundInFewPacks(t *testing.T) {
	const packs, few = 20, 6
	w := newWorld(t, 1)
	intent := func(action string) store.Event {
		return store.Event{Type: shape.TypeIntent, Body: objects.Body{Content: []byte(`{"action":"` + action + `"}`)}}
	}
	result := func(intent objects.ID) store.Event {
		return store.Event{Type: shape.TypeResult, Links: []objects.ID{intent}, Body: objects.Body{Content: shape.Result{Outcome: shape.OK}.Content()}}
	}
	var rare, want []objects.ID
	for commit := range packs {
		must(w.Append(shard, slices.Repeat([]store.Event{intent("common")}, 120)...))
		switch commit {
		case 3:
			rare = must(w.Append(shard, intent("rare"), intent("rare"), intent("other")))
			want = slices.Concat(rare[:2], must(w.Append(shard, result(rare[0]))))
		case 11:
			want = append(want, must(w.Append(shard, result(rare[1]), result(rare[2])))[0])
		}
	}
	must(Building(w.Store).SessionIDs(t.Context(), "", ""))
	files := &packCounter{Filesystem: w.Reader().Files.FS}
	w.Reader().Files.FS = files
	for last, want := range map[int][]objects.ID{0: want, 1: want[3:], 2: want[2:]} {
		q := chain.Query{Last: last}
		storetest.Check(t, trail.Narrow(w.Store, shard, &q, []string{"rare"}, nil, Using(w.Store).GuideToActions))
		got := storetest.Collect(t, w.Log(shard, q))
		if opened := files.take(); opened > few || !slices.EqualFunc(got, want, func(r *objects.Record, id objects.ID) bool { return r.ID == id }) {
			t.Errorf("the last %d: %d entries from %d packs, want %d", last, len(got), opened, len(want))
		}
	}
	if q := (chain.Query{}); trail.Narrow(w.Store, shard, &q, []string{"rare"}, nil, nil) != nil || files.take() < packs {
		t.Error("reading it all does not show")
	}
}
