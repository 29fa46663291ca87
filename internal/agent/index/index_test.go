package index

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func TestTheIndexAnswersAsAScanDoes(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.fill(w.Store, shard, 8)
			for range 4 {
				written := pick(w, shard, shard, "other")
				switch w.fill(w.Store, written, 2); w.random.IntN(4) {
				case 0:
					must(GC(t.Context(), w.Store, nil))
				case 1:
					w.erase(pick(w, w.ids[pick(w, shape.TypeResult, shape.TypeIntent, shape.TypeModelCall, shape.TypePrompt)]...).String())
				case 2:
					_, _, err := w.RotateKey(t.Context(), must(w.Resolve(written)).Key, "due")
					storetest.Check(t, err)
				}
				if answers := w.agree(); strings.Contains(strings.Join(answers, ""), "failed: true") {
					t.Fatal(answers)
				}
			}
			if w.mustBeSound(); len(w.parts()) < 3 {
				t.Errorf("the parts are %v", w.parts())
			}
		})
	}
}

// indexed returns a world in which every closed pack has its part.
func indexed(t *testing.T) *world {
	w := newWorld(t, 9)
	w.fill(w.Store, shard, 10)
	w.agree()
	return w
}

func (w *world) stretch(n int) *view.Stretch { return must(w.Reader().Stretches(shard))[n] }

func (w *world) partOf(n int) string {
	return filepath.Join(w.Dir(), w.stretch(n).PartPath(newSealer(false).name))
}

func TestALimitKeepsTheHeadOfTheList(t *testing.T) {
	w := indexed(t)
	x := Using(w.Store)
	all, ids := must(x.Sessions(t.Context(), Listing{}, new(view.Doubts))), must(x.SessionIDs(t.Context(), "", ""))
	if !slices.IsSortedFunc(all, func(a, b *trail.Session) int { return b.Last.Compare(a.Last) }) || len(all) < 4 {
		t.Fatalf("the list is %+v", all)
	}
	var paged []*trail.Session
	storetest.Check(t, x.pages(t.Context(), Listing{}, new(view.Doubts), 2, func(page []*trail.Session, more bool) error {
		if paged = append(paged, page...); more != (len(paged) < len(all)) {
			t.Errorf("after %d of %d, more is %t", len(paged), len(all), more)
		}
		return nil
	}))
	if !reflect.DeepEqual(paged, all) {
		t.Errorf("in pages the list is %+v", paged)
	}
	for limit := 1; limit <= len(all); limit++ {
		some := must(x.Sessions(t.Context(), Listing{Limit: limit}, new(view.Doubts)))
		if last, want := some[len(some)-1], all[limit-1]; len(some) != limit || last.ID != ids[limit-1] || last.ID != want.ID || last.Counts != want.Counts {
			t.Errorf("with a limit of %d the last is %+v, want %+v", limit, last, want)
		}
	}
}

func TestOnlyBuildersWriteAndOnlyOnce(t *testing.T) {
	w := newWorld(t, 9)
	w.fill(w.Store, shard, 10)
	if w.answers(Using(w.Store)); len(w.parts()) > 0 {
		t.Fatalf("a reader made %v", w.parts())
	}
	must(GC(t.Context(), w.Store, nil))
	contents := func() (all []byte) {
		for _, name := range w.parts() {
			all = append(all, must(os.ReadFile(name))...)
		}
		return all
	}
	before := contents()
	if closed := len(must(w.Reader().Stretches(shard))) - 1; len(w.parts()) != closed || bytes.Contains(before, []byte("refund")) {
		t.Errorf("gc left %v for %d packs, or a word that anyone can read", w.parts(), closed)
	}
	if w.agree(); !bytes.Equal(before, contents()) {
		t.Error("a sound part was made again")
	}
}

func TestWhereNothingCanBeKeptTheAnswersAreTheSame(t *testing.T) {
	w := indexed(t)
	storetest.Check(t, os.RemoveAll(filepath.Join(w.Dir(), "cache/index")))
	storetest.Check(t, os.WriteFile(filepath.Join(w.Dir(), "cache/index"), nil, 0o600))
	w.agree()
	w.erase(shard + "@3")
	w.agree()
}

func TestADamagedPartChangesNoAnswerAndIsNoticed(t *testing.T) {
	w := indexed(t)
	name := w.partOf(1)
	sound := must(os.ReadFile(name))
	p := must(newSealer(false).open(w.stretch(1)))
	damaged := [][]byte{nil, sound[:len(sound)-1], append(slices.Clone(sound), 0)}
	for _, at := range append(p.offsets[:len(p.offsets)-1], 0, 3, 40) { // each section, and the header
		damaged = append(damaged, slices.Clone(sound))
		damaged[len(damaged)-1][at] ^= 0x40
	}
	for i, data := range damaged {
		storetest.Check(t, os.WriteFile(name, data, 0o600))
		if codes, ok := w.fsck(); !ok || codes != "cache_damaged" {
			t.Errorf("damage %d: fsck passes: %t, with %q", i, ok, codes)
		}
		w.agree()
	}
	storetest.Check(t, os.WriteFile(name, damaged[len(damaged)-4], 0o600))
	must(GC(t.Context(), w.Store, nil))
	w.mustBeSound()
}

// forge puts in place a part that hides its sessions.
func (w *world) forge(s *sealer) {
	p := must(Using(w.Store).build(w.Context(), w.stretch(1), true))
	p.sections[sectionSummary], p.sections[sectionRows] = new(summary).encode(), new(rowWriter).encode()
	storetest.Check(w.T, os.WriteFile(w.partOf(1), s.seal(p), 0o600))
}

func TestAPartIsForgedOnlyWithTheUsersSecret(t *testing.T) {
	w := indexed(t)
	honest := w.agree()
	var strangers *sealer
	t.Run("another user", func(t *testing.T) {
		home := t.TempDir()
		for _, name := range []string{"XDG_CONFIG_HOME", "HOME", "AppData"} {
			t.Setenv(name, home)
		}
		strangers = newSealer(true)
	})
	w.forge(strangers)
	w.agree()

	storetest.Check(t, os.Rename(w.partOf(0), w.partOf(1)))
	w.agree()

	if w.forge(newSealer(false)); slices.Equal(w.answers(Using(w.Store)), honest) {
		t.Error("the part is not read at all")
	}
	if codes, ok := w.fsck(); ok || codes != "cache_forged" {
		t.Errorf("fsck passes: %t, with %q", ok, codes)
	}
}

func TestAPartHidesNothingThatAScanWouldFind(t *testing.T) {
	packs := func(w *world) []string {
		return slices.DeleteFunc(w.files("packs/"+shard), func(name string) bool { return filepath.Ext(name) != ".pack" })
	}
	for name, mishap := range map[string]func(w *world){
		"an altered pack": func(w *world) {
			name := packs(w)[1]
			info, data := must(os.Stat(name)), must(os.ReadFile(name))
			data[len(data)/2] ^= 1
			storetest.Check(w.T, errors.Join(os.WriteFile(name+".new", data, 0o600), os.Chtimes(name+".new", info.ModTime(), info.ModTime()), os.Rename(name+".new", name)))
		},
		"a missing pack": func(w *world) { storetest.Check(w.T, os.Remove(packs(w)[1])) },
		"a revoked key": func(w *world) {
			_, _, err := w.AddKey(store.KeyGrant{Agent: "thief", Shards: []string{shard}})
			storetest.Check(w.T, err)
			options, last := w.options, must(w.Resolve(shard))
			options.Agent = "thief"
			thief := must(store.Open(w.Dir(), options))
			defer thief.Close()
			w.fill(thief, shard, 6)
			must(GC(w.Context(), w.Store, nil))
			must(w.RevokeKey(w.Context(), "thief", "stolen", fmt.Sprint(shard, "@", last.Seq+3)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := indexed(t)
			mishap(w)
			if list := w.agree()[1]; !strings.HasSuffix(list, "failed: true") {
				t.Error(list)
			}
		})
	}
}

func copyDir(t testing.TB, from, to string) {
	storetest.Check(t, errors.Join(os.RemoveAll(to), os.CopyFS(to, os.DirFS(from))))
}

func TestAnErasureDropsThePartsThatHeldItsWords(t *testing.T) {
	w := indexed(t)
	name, other, backup := w.partOf(1), w.partOf(0), filepath.Join(t.TempDir(), "backup")
	copyDir(t, filepath.Join(w.Dir(), "cache"), backup)
	stray := filepath.Join(w.Dir(), "cache/index", shard, "0000000000000000-0000000000009999")
	copyDir(t, filepath.Dir(name), stray)

	w.erase(fmt.Sprint(shard, "@", w.stretch(1).From))
	if parts := w.parts(); slices.Contains(parts, name) || !slices.Contains(parts, other) || strings.Contains(strings.Join(parts, ""), stray) {
		t.Errorf("the parts are %v", parts)
	}
	copyDir(t, backup, filepath.Join(w.Dir(), "cache"))
	w.agree()
	w.mustBeSound()
}

func TestAPartThatIsUnderWayDoesNotOutliveItsPack(t *testing.T) {
	for _, draftFirst := range []bool{true, false} {
		w := indexed(t)
		x, st := Building(w.Store), w.stretch(1)
		var draft *view.Draft
		if draftFirst {
			draft = x.draft(st)
		}
		p := must(x.build(t.Context(), st, true))
		if w.erase(fmt.Sprint(shard, "@", st.From)); !draftFirst {
			draft = x.draft(st)
		}
		if err := draft.Keep(x.sealer().name, x.sealer().seal(p)); err == nil {
			t.Error("the part was kept")
		}
		// As if the reader were killed here.
		for _, name := range w.files(st.PartPath("")) {
			if must(os.Stat(name)).Size() > 0 {
				t.Errorf("%s is left", name)
			}
		}
		draft.Discard()
	}
}

func TestReadersBesideErasuresLeaveNoErasedWord(t *testing.T) {
	w := indexed(t)
	done := make(chan struct{})
	var readers sync.WaitGroup
	defer readers.Wait()
	defer close(done)
	for range 2 {
		readers.Go(func() {
			for {
				select {
				case <-done:
					return
				default:
					_, _ = w.search(Building(w.Store), chain.Query{}, "refund")
				}
			}
		})
	}
	for seq := w.stretch(1).From; seq < min(w.stretch(1).To, w.stretch(1).From+8); seq++ {
		w.erase(fmt.Sprint(shard, "@", seq))
		p, err := newSealer(false).open(w.stretch(1))
		if disk.Missing(err) {
			continue
		}
		storetest.Check(t, err)
		for rows, err := p.rows(); err == nil && rows.next(); {
			if rows.Seq == seq && !rows.Erased {
				t.Fatalf("a part has entry %d as it was", seq)
			}
		}
	}
}

func TestATruncationDropsThePartsOfWhatItCuts(t *testing.T) {
	w := indexed(t)
	cut := w.stretch(2)
	storetest.Check(t, os.Remove(filepath.Join(w.Dir(), "packs", shard, filepath.Base(cut.PartPath(""))+".pack")))
	must(upkeep.Reconcile(t.Context(), w.Store, shard, upkeep.Truncation{Allow: true, Reason: "lost"}))
	if parts := w.parts(); len(parts) > 2 {
		t.Errorf("the parts are %v", parts)
	}
	w.fill(w.Store, shard, 4)
	w.agree()
}
