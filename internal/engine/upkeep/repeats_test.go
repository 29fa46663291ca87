package upkeep_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
)

// talk makes conversations that take turns, and send their whole history each time.
type talk struct {
	random    *rand.Rand
	histories []string
	turn      int
	// said is the size of what was said once. As hex, it cannot be stored in under half of that.
	said int
}

func newTalk(conversations int) *talk {
	return &talk{random: rand.New(rand.NewPCG(1, 2)), histories: make([]string, conversations)}
}

func (c *talk) phrase(size int) (text string) {
	for len(text) < size {
		text += fmt.Sprintf("%016x", c.random.Uint64())
	}
	c.said += len(text)
	return text
}

func (c *talk) turns(n, size int) (events []store.Event) {
	for range n {
		history := &c.histories[c.turn%len(c.histories)]
		*history, c.turn = *history+c.phrase(size), c.turn+1
		events = append(events, store.Event{Body: objects.Body{Content: []byte(`"` + *history + `"`)}})
	}
	return events
}

func rigOf(t *testing.T, packLimit, frameLimit int) enginetest.Rig {
	t.Parallel()
	options, files := enginetest.RigOptions, crashfs.New()
	options.PackLimit, options.FrameLimit = packLimit, frameLimit
	s, err := store.InitFS(files, store.InitOptions{Options: options})
	storetest.Check(t, err)
	return enginetest.Rig{Store: s, T: t, FS: files}
}

func add(l enginetest.Rig, events []store.Event) {
	for len(events) > 0 {
		n := min(len(events), 7)
		_, err := l.Append("llm", events[:n]...)
		l.Ok(err)
		events = events[n:]
	}
}

func gc(l enginetest.Rig) {
	_, err := upkeep.GC(l.T.Context(), l.Store, nil)
	l.Ok(err)
}

func packFiles(l enginetest.Rig) (files map[string][]byte, size int) {
	files = l.FS.Files()
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return !strings.HasPrefix(name, "packs/llm/") })
	for _, data := range files {
		size += len(data)
	}
	return files, size
}

// plainSizes returns those of the shard's blocks, in order.
func plainSizes(l enginetest.Rig) (sizes []int) {
	listed, err := l.Files().ListPacks("llm")
	l.Ok(err)
	for _, p := range listed.Closed {
		for pc := range l.Files().WalkFile(p.Path(), p, p.End) {
			l.Ok(pc.Err)
			sizes = append(sizes, pc.PlainSize())
		}
	}
	return sizes
}

func TestConversationsAreStoredAboutOnce(t *testing.T) {
	for _, conversations := range []int{1, 4} {
		t.Run(fmt.Sprint(conversations), func(t *testing.T) {
			l, c := rigOf(t, 0, 0), newTalk(conversations)
			add(l, c.turns(50*conversations, 2000))
			_, before := packFiles(l)
			gc(l)
			_, after := packFiles(l)
			if least := c.said / 2; after > 4*least || before < 8*least {
				t.Errorf("%d bytes became %d, for text that needs %d", before, after, least)
			}
			if sizes := plainSizes(l); sizes[len(sizes)-1] > 512<<10 {
				t.Errorf("the tip lies in a block of %d bytes", sizes[len(sizes)-1])
			}
			l.Sound("llm")
		})
	}
}

func TestOnlyWhatRepeatsIsJoined(t *testing.T) {
	const full = 16 << 10
	l, c := rigOf(t, 1<<20, full), newTalk(1)
	fresh := func() {
		for range 100 {
			add(l, []store.Event{{Body: store.Text([]byte("the same few words, and then " + c.phrase(1500)))}})
		}
	}
	fresh()
	add(l, c.turns(40, 500))
	fresh()
	gc(l)
	sizes, large := plainSizes(l), 0
	for _, size := range sizes {
		if size > 3*full {
			large++
		}
	}
	if large != 1 || len(sizes) < 20 {
		t.Errorf("blocks of %v", sizes)
	}
}

func TestASecondGCRewritesNoPack(t *testing.T) {
	l, c := rigOf(t, 32<<10, 4<<10), newTalk(2)
	for round := range 4 {
		add(l, c.turns(30, 300))
		gc(l)
		first, _ := packFiles(l)
		var written []string
		again, err := store.OpenFS(l.FS.With(func(op crashfs.Op) error {
			if strings.HasPrefix(op.To, "packs/llm/") {
				written = append(written, op.To)
			}
			return nil
		}), l.Options)
		l.Ok(err)
		gc(enginetest.Rig{Store: again, T: t})
		if second, _ := packFiles(l); len(written) > 0 || !maps.EqualFunc(first, second, bytes.Equal) {
			t.Fatalf("round %d: %v", round, written)
		}
	}
	l.Sound("llm")
}

func TestJoinedBlocksAreFetchedErasedAndCut(t *testing.T) {
	l, c := rigOf(t, 1<<20, 4<<10), newTalk(1)
	c.histories[0] = c.phrase(20000)
	add(l, c.turns(3, 16))
	behind := l.Clone()
	add(l, c.turns(6, 16))
	l.Add("llm", c.histories[0]+" SECRET")
	add(l, c.turns(6, 16))
	eager := l.Clone()
	eager.Files().PackLimit, eager.Files().FrameLimit = 1<<20, 4<<10
	gc(l)
	gc(eager)
	if home, copied := plainSizes(l), plainSizes(eager); len(home) > 3 || len(copied) > 3 {
		t.Fatalf("the home has blocks of %v, and the mirror of %v", home, copied)
	}
	enginetest.EraseRev(t, l.Store, "llm@9")
	enginetest.CutTo(t, l.Store, "llm@11")
	for _, copied := range []enginetest.Rig{behind, eager} {
		l.Ok(copied.FetchFrom(l, mirror.Consent{Erasures: true, Truncations: true}))
	}
	for _, each := range []enginetest.Rig{l, behind, eager, l.Clone()} {
		if r, held := each.Sound("llm"), each.FilesHolding("SECRET", false); r.Verified != 12 || r.Erased != 1 || len(held) > 0 {
			t.Errorf("%d entries stand, %d are erased, and the text is in %v", r.Verified, r.Erased, held)
		}
		if n := len(each.Collect("llm", chain.Query{NewestFirst: true})); n != 12 {
			t.Errorf("log gives %d entries", n)
		}
	}
}

func TestACrashWhileBlocksAreJoinedLosesNothing(t *testing.T) {
	t.Parallel()
	r, c := storetest.New(t), newTalk(1)
	c.histories[0] = c.phrase(6000)
	s := r.Open(t)
	ids, err := s.Append("llm", c.turns(6, 16)...)
	storetest.Check(t, err)
	storetest.Check(t, s.Close())
	r.Acked["llm"] = ids
	r.Sweep(t, "llm", func(r *storetest.Repo, s *store.Store) error {
		err := upkeep.Tidy(t.Context(), s, "llm", func(work func() error) error { return s.Locked(store.Shared, "llm", work) })
		if listed, listErr := s.Files().ListPacks("llm"); err == nil && listErr == nil && listed.Closed[0].Bytes > 14000 {
			t.Errorf("nothing was joined: %v", listed.Closed)
		}
		return err
	})
}
