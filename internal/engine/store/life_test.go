package store_test

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

// life takes a repository through every feature in a random order, beside a
// model of what it should hold.
type life struct {
	enginetest.Rig
	random  *rand.Rand
	options store.Options
	trusted []keys.Public
	shards  []*livedShard
	written int
	// erased holds the texts that no file may hold.
	erased []string
}

type livedShard struct {
	name           string
	entries        []livedEntry
	sealed, pruned bool
	archive        *store.Store
}

type livedEntry struct {
	id     objects.ID
	text   string
	erased bool
}

func TestFeaturesInAnyOrder(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			l := &life{random: rand.New(rand.NewPCG(seed, 1)), options: store.Options{KeyDir: t.TempDir(), PackLimit: 3 << 10, FrameLimit: 2 << 10}}
			l.T, l.FS = t, crashfs.New()
			var err error
			l.Store, err = store.InitFS(l.FS, store.InitOptions{Options: l.options, NoSign: seed%4 == 3})
			l.Ok(err)
			l.trusted, err = l.Reader().Lineage()
			l.Ok(err)
			for range 40 {
				l.step()
				l.compare()
			}
		})
	}
}

func (l *life) step() {
	if len(l.shards) == 0 || l.shards[len(l.shards)-1].sealed {
		l.shards = append(l.shards, &livedShard{name: fmt.Sprint("s", len(l.shards))})
		l.write(l.shards[len(l.shards)-1])
	}
	shard := l.shards[l.random.IntN(len(l.shards))]
	steps := []func(*livedShard){l.rekey, l.tidy, l.forget, l.forget, l.loseAndRepair, l.powerCut}
	switch {
	case shard.pruned:
		steps = append(steps, l.restore)
	case shard.sealed:
		steps = append(steps, l.archive, l.archive)
	default:
		steps = append(steps, l.write, l.write, l.write, l.cutBack, l.cutBack, l.archive)
	}
	steps[l.random.IntN(len(steps))](shard)
}

func (l *life) write(shard *livedShard) {
	events, texts := make([]store.Event, 1+l.random.IntN(6)), []string{}
	for i := range events {
		l.written++
		texts = append(texts, fmt.Sprintf("secret-%d-", l.written))
		events[i].Body = store.Text([]byte(texts[i]))
		if kind := l.random.IntN(6); kind < 2 {
			blob, err := l.PutBlob("file", strings.NewReader([]string{"a shared file", texts[i]}[kind]))
			l.Ok(err)
			events[i].Blobs = []objects.Blob{blob}
		}
	}
	l.T.Log("append", shard.name, texts)
	ids, err := l.Append(shard.name, events...)
	l.Ok(err)
	for i, id := range ids {
		shard.entries = append(shard.entries, livedEntry{id: id, text: texts[i]})
	}
}

func (l *life) rekey(*livedShard) {
	known, err := l.Reader().Keys()
	if l.Ok(err); len(known) == 0 {
		return
	}
	if i := slices.IndexFunc(known, func(k journal.Key) bool { return k.Status == journal.Retired }); i >= 0 && l.random.IntN(2) == 0 {
		l.T.Log("revoke")
		_, err = l.RevokeKey(l.T.Context(), known[i].Public.String(), "a test")
	} else {
		l.T.Log("rotate")
		_, _, err = l.RotateKey(l.T.Context(), "", "a test")
	}
	l.Ok(err)
}

func (l *life) tidy(*livedShard) {
	var err error
	if len(l.trusted) > 0 && l.random.IntN(2) == 0 {
		l.T.Log("checkpoint")
		_, err = enginetest.Checkpoint(l.Store)
	} else {
		l.T.Log("gc")
		_, err = upkeep.GC(l.T.Context(), l.Store, nil)
	}
	l.Ok(err)
}

func (l *life) forget(shard *livedShard) {
	if len(shard.entries) == 0 {
		return
	}
	seq := l.random.IntN(len(shard.entries))
	entry := &shard.entries[seq]
	selection := seal.EraseOptions{Revs: []string{fmt.Sprint(shard.name, "@", seq)}}
	if !shard.pruned && l.random.IntN(2) == 0 {
		selection = seal.EraseOptions{Shard: shard.name, Grep: entry.text}
	}
	l.T.Log("erase", selection, entry.text)
	l.Ok(enginetest.Erase(l.Store, selection))
	entry.erased, l.erased = true, append(l.erased, entry.text)
}

func (l *life) cutBack(shard *livedShard) {
	if len(shard.entries) < 2 {
		return
	}
	shard.entries = shard.entries[:1+l.random.IntN(len(shard.entries)-1)]
	l.T.Log("cut", shard.name, len(shard.entries))
	_, err := upkeep.UpdateRef(l.T.Context(), l.Store, shard.name, fmt.Sprint(shard.name, "@", len(shard.entries)-1), upkeep.Truncation{Allow: true, Reason: "a test"})
	l.Ok(err)
}

func (l *life) archive(shard *livedShard) {
	if len(shard.entries) == 0 {
		return
	}
	l.T.Log("seal", shard.name)
	l.Ok(enginetest.Seal(l.Store, shard.name))
	copied := crashfs.New()
	l.Ok(archive.CopySealed(l.Store, shard.name, func(name string, _ int64, data io.Reader) error {
		whole, err := io.ReadAll(data)
		l.Ok(err)
		l.Ok(disk.MakeDir(copied, path.Dir(name)))
		return disk.WriteFile(copied, name, whole)
	}))
	l.Ok(archive.Record(l.Store, shard.name, "archive.tar"))
	source := enginetest.OpenRig(l.T, copied)
	source.Sound(shard.name)
	if shard.sealed, shard.archive, shard.pruned = true, source.Store, l.random.IntN(2) == 0; shard.pruned {
		l.T.Log("prune")
		l.Ok(archive.Prune(l.Store, shard.name))
	}
}

func (l *life) restore(shard *livedShard) {
	l.T.Log("restore", shard.name)
	_, err := archive.Restore(l.T.Context(), l.Store, shard.archive, shard.name)
	l.Ok(err)
	shard.pruned = false
}

// loseAndRepair changes a byte of a pack, and then does what the manual says.
func (l *life) loseAndRepair(shard *livedShard) {
	var packs []string
	for name, data := range l.FS.Files() {
		if path.Dir(name) == chain.PackDir(shard.name) && path.Ext(name) == ".pack" && len(data) > 0 {
			packs = append(packs, name)
		}
	}
	if slices.Sort(packs); len(packs) == 0 {
		return
	}
	name := packs[l.random.IntN(len(packs))]
	l.T.Log("damage", name)
	l.Edit(name, func(data []byte) []byte {
		data = bytes.Clone(data)
		data[int(l.random.Float64()*float64(len(data)))] ^= 0x10
		return data
	})
	if l.VerdictOn(shard.name).Status == verdict.OK {
		l.T.Fatal("a changed byte went unnoticed")
	}
	if shard.sealed {
		l.restore(shard)
		return
	}
	_, err := upkeep.Reconcile(l.T.Context(), l.Store, shard.name, upkeep.Truncation{Allow: true, Reason: "a test"})
	l.Ok(err)
	shard.entries = shard.entries[:l.Sound(shard.name).Total]
}

// powerCut lets the pins catch up, since damage past a pin is a torn write.
func (l *life) powerCut(*livedShard) {
	l.T.Log("power cut")
	l.FS = l.FS.PowerCut(0.5, l.random.Uint64())
	var err error
	l.Store, err = store.OpenFS(l.FS, l.options)
	l.Ok(err)
	l.compare()
	_, err = upkeep.Reconcile(l.T.Context(), l.Store, "", upkeep.Truncation{})
	l.Ok(err)
}

func (l *life) compare() {
	held := map[string][]livedEntry{}
	report, err := l.Reader().Fsck(l.T.Context(), verify.Options{Keys: l.trusted, Visit: func(r *objects.Record) error {
		held[r.Shard] = append(held[r.Shard], livedEntry{r.ID, "", r.Erased})
		return nil
	}})
	if l.Ok(err); !report.OK() {
		l.T.Fatalf("a false alarm: %+v", report.AllFindings()[0])
	}
	for _, shard := range l.shards {
		if !shard.pruned && !slices.EqualFunc(held[shard.name], shard.entries, func(a, b livedEntry) bool { return a.id == b.id && a.erased == b.erased }) {
			l.T.Fatalf("shard %s holds %v, want %v", shard.name, held[shard.name], shard.entries)
		}
	}
	for _, shard := range []string{"", "_journal"} {
		l.Collect(shard, chain.Query{})
	}
	if found := holdersOf(l.FS, l.erased...); len(found) > 0 {
		l.T.Fatalf("%q still hold some of %q", found, l.erased)
	}
}
