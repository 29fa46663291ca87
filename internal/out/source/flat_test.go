package source_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/repo"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// counted opens a home and its mirror as new processes do, and counts their file operations.
type counted struct {
	*testing.T
	home, mirror *crashfs.FS
	dir          string
	log          crashfs.Log
}

func (c *counted) open() enginetest.Rig {
	return enginetest.OpenMarked(c, c.home.With(c.log.Record), c.dir, false)
}

func (c *counted) openMirror() enginetest.Rig {
	return enginetest.OpenMarked(c, c.mirror.With(c.log.Record), c.mirror.Root(), true)
}

// cost counts the operations on files whose paths hold one of some texts.
func (c *counted) cost(work func(), texts ...string) (n int) {
	c.log.Take()
	work()
	for _, op := range c.log.Take() {
		if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(op.Path, text) }) {
			n++
		}
	}
	return n
}

func status(l enginetest.Rig) *source.Status {
	s, err := source.StatusOf(l.T.Context(), l.Store, "")
	l.Ok(err)
	return s
}

// The rig's packs hold a few records each, so a replay of the journal takes hundreds of operations.
func TestNothingGrowsWithTheCheckpointsAndTheAnswersAreTheSame(t *testing.T) {
	t.Parallel()
	start := enginetest.NewRig(t)
	c := &counted{T: t, home: start.FS, mirror: start.Clone().FS, dir: t.TempDir()}
	c.open().AddCheckpoints("idle", 2)
	c.open().AddCheckpoints("s", 5)
	enginetest.EraseRev(t, c.open().Store, "s@3")
	cosign := c.witness()
	fetch := func() { m := c.openMirror(); m.Ok(m.FetchFrom(c.open(), mirror.Consent{Erasures: true})) }
	costs := func(more int) map[string]int {
		c.open().AddCheckpoints("s", more)
		c.mustAnswerAsAReplay()
		cosign()
		c.open().AddCheckpoints("idle", 1) // an old head costs its tile, of 256 records
		fetch()
		costs := map[string]int{}
		for _, step := range []struct {
			name string
			work func()
		}{
			{"checkpoint", func() { c.open().AddCheckpoints("s", 1) }},
			{"witness", cosign},
			{"fetch", fetch},
			{"empty fetch", fetch},
			{"status", func() { status(c.open()) }},
			{"status in a mirror", func() { status(c.openMirror()) }},
			{"log of an erased entry", func() { c.open().Collect("s", chain.Query{To: 5}) }},
		} {
			costs[step.name] = c.cost(step.work, journal.Shard, chain.AnchorsDir)
		}
		return costs
	}
	few, many := costs(20), costs(280)
	for work := range few {
		if many[work] > few[work]*3/2+10 {
			t.Errorf("%s: %d operations at 300 checkpoints, and %d at 30", work, many[work], few[work])
		}
	}
	t.Log(few, many)
	c.open().AddMany("s", 7)
	enginetest.CutTo(t, c.open().Store, "s@100")
	c.mustAnswerAsAReplay()
	c.open().AddCheckpoints("s", 2)
	c.mustAnswerAsAReplay()
}

// witness returns the step of getting a cosignature, having taken it once.
func (c *counted) witness() (cosign func()) {
	w, l := anchortest.StartWitness(c, "w"), c.open()
	key, err := anchor.LogKey((*repo.Repo)(l.Store))
	l.Ok(err)
	w.Register(key)
	policy, err := anchor.ParsePolicy([]byte(w.Line() + "quorum w"))
	l.Ok(err)
	cosign = func() {
		_, err := anchor.Witness(c.Context(), (*repo.Repo)(c.open().Store), anchor.WitnessOptions{Policy: policy})
		l.Ok(err)
	}
	cosign()
	return cosign
}

// mustAnswerAsAReplay compares this user with one who has no mark, and so no state to resume.
func (c *counted) mustAnswerAsAReplay() {
	c.Helper()
	var kept [2][]byte
	handles := []enginetest.Rig{c.open(), enginetest.OpenRig(c, c.home)}
	if a, b := status(handles[0]).Shards, status(handles[1]).Shards; !reflect.DeepEqual(a, b) || a[1].Witnessed == nil {
		c.Fatalf("resumed: %+v\nreplayed: %+v", a, b)
	}
	for i, l := range handles {
		made, err := anchor.Create(c.Context(), (*repo.Repo)(l.Store))
		l.Ok(err)
		kept[i], err = made.MarshalJSON()
		l.Ok(err)
	}
	if !slices.Equal(kept[0], kept[1]) || !strings.Contains(string(kept[0]), "idle") {
		c.Fatalf("resumed: %s\nreplayed: %s", kept[0], kept[1])
	}
	handles[1].Sound("s")
}

func TestAStateOfAnotherHistoryIsNotResumed(t *testing.T) {
	t.Parallel()
	c := &counted{T: t, home: enginetest.NewRig(t).FS, dir: t.TempDir()}
	c.open().AddCheckpoints("s", 2)
	fork := c.home.Clone()
	c.open().AddCheckpoints("s", 3)
	enginetest.OpenRig(t, fork).AddCheckpoints("other", 4)
	c.home = fork
	if got := status(c.open()); len(got.Shards) != 2 || got.Shards[1].Checkpointed != 2 || len(got.Findings) != 2 {
		t.Errorf("%+v", got)
	}
}

func TestNothingGrowsWithTheShardsButALookAtEach(t *testing.T) {
	t.Parallel()
	c := &counted{T: t, home: enginetest.NewRig(t).FS, dir: t.TempDir()}
	l, made := c.open(), 0
	add := func(shards int) (snapshots int) {
		for range shards {
			made++
			l.AddMany(fmt.Sprint("s", made), 3)
		}
		for _, op := range c.log.Take() {
			if op.To == chain.SnapshotFile {
				snapshots++
			}
		}
		return snapshots
	}
	add(160)
	if snapshots := add(60); snapshots > 12 {
		t.Errorf("60 new shards wrote the state of all %d times", snapshots)
	}
	for work, c := range map[string]struct{ cost, perShard int }{
		"status":    {c.cost(func() { status(c.open()) }, ""), 14},
		"log -n 20": {c.cost(func() { c.open().Collect("", chain.Query{Last: 20}) }, ""), 10},
	} {
		if t.Log(work, c.cost/made); c.cost > c.perShard*made {
			t.Errorf("%s: %d operations for %d shards", work, c.cost, made)
		}
	}
}
