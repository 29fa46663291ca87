package store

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
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// life takes a repository through every feature in a random order, beside a
// model of what it should hold.
type life struct {
	rig
	random  *rand.Rand
	options Options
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
	archive        *Store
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
			l := &life{random: rand.New(rand.NewPCG(seed, 1)), options: Options{KeyDir: t.TempDir(), PackLimit: 3 << 10, FrameLimit: 2 << 10}}
			l.t, l.fs = t, crashfs.New()
			var err error
			l.Store, err = InitFS(l.fs, InitOptions{Options: l.options, NoSign: seed%4 == 3})
			l.ok(err)
			l.trusted, err = l.Lineage()
			l.ok(err)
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
	events, texts := make([]Event, 1+l.random.IntN(6)), []string{}
	for i := range events {
		l.written++
		texts = append(texts, fmt.Sprintf("secret-%d-", l.written))
		events[i].Body = Text([]byte(texts[i]))
		if kind := l.random.IntN(6); kind < 2 {
			blob, err := l.PutBlob("file", strings.NewReader([]string{"a shared file", texts[i]}[kind]))
			l.ok(err)
			events[i].Blobs = []objects.Blob{blob}
		}
	}
	l.t.Log("append", shard.name, texts)
	ids, err := l.Append(shard.name, events...)
	l.ok(err)
	for i, id := range ids {
		shard.entries = append(shard.entries, livedEntry{id: id, text: texts[i]})
	}
}

func (l *life) rekey(*livedShard) {
	known, err := l.Keys()
	if l.ok(err); len(known) == 0 {
		return
	}
	if i := slices.IndexFunc(known, func(k journal.Key) bool { return k.Status == journal.Retired }); i >= 0 && l.random.IntN(2) == 0 {
		l.t.Log("revoke")
		_, err = l.RevokeKey(l.t.Context(), known[i].Public.String(), "a test")
	} else {
		l.t.Log("rotate")
		_, _, err = l.RotateKey(l.t.Context(), "", "a test")
	}
	l.ok(err)
}

func (l *life) tidy(*livedShard) {
	var err error
	if len(l.trusted) > 0 && l.random.IntN(2) == 0 {
		l.t.Log("checkpoint")
		_, err = l.Checkpoint(l.t.Context())
	} else {
		l.t.Log("gc")
		_, err = l.GC(l.t.Context(), nil)
	}
	l.ok(err)
}

func (l *life) forget(shard *livedShard) {
	if len(shard.entries) == 0 {
		return
	}
	seq := l.random.IntN(len(shard.entries))
	entry := &shard.entries[seq]
	selection := Selection{Revs: []string{fmt.Sprint(shard.name, "@", seq)}}
	if !shard.pruned && l.random.IntN(2) == 0 {
		selection = Selection{Shard: shard.name, Grep: entry.text}
	}
	l.t.Log("erase", selection, entry.text)
	l.ok(erase(l.Store, selection))
	entry.erased, l.erased = true, append(l.erased, entry.text)
}

func (l *life) cutBack(shard *livedShard) {
	if len(shard.entries) < 2 {
		return
	}
	shard.entries = shard.entries[:1+l.random.IntN(len(shard.entries)-1)]
	l.t.Log("cut", shard.name, len(shard.entries))
	_, err := l.UpdateRef(l.t.Context(), shard.name, fmt.Sprint(shard.name, "@", len(shard.entries)-1), Truncation{true, "a test"})
	l.ok(err)
}

func (l *life) archive(shard *livedShard) {
	if len(shard.entries) == 0 {
		return
	}
	l.t.Log("seal", shard.name)
	l.ok(l.Seal(l.t.Context(), shard.name, "", nil))
	copied := crashfs.New()
	l.ok(l.CopySealed(shard.name, func(name string, _ int64, data io.Reader) error {
		whole, err := io.ReadAll(data)
		l.ok(err)
		l.ok(disk.MakeDir(copied, path.Dir(name)))
		return disk.WriteFile(copied, name, whole)
	}))
	l.ok(l.RecordArchive(shard.name, "archive.tar"))
	archive := openRig(l.t, copied)
	archive.sound(shard.name)
	if shard.sealed, shard.archive, shard.pruned = true, archive.Store, l.random.IntN(2) == 0; shard.pruned {
		l.t.Log("prune")
		l.ok(l.Prune(shard.name))
	}
}

func (l *life) restore(shard *livedShard) {
	l.t.Log("restore", shard.name)
	_, err := l.Restore(l.t.Context(), shard.archive, shard.name)
	l.ok(err)
	shard.pruned = false
}

// loseAndRepair changes a byte of a pack, and then does what the manual says.
func (l *life) loseAndRepair(shard *livedShard) {
	var packs []string
	for name, data := range l.fs.Files() {
		if path.Dir(name) == packDir(shard.name) && path.Ext(name) == ".pack" && len(data) > 0 {
			packs = append(packs, name)
		}
	}
	if slices.Sort(packs); len(packs) == 0 {
		return
	}
	name := packs[l.random.IntN(len(packs))]
	l.t.Log("damage", name)
	l.edit(name, func(data []byte) []byte {
		data = bytes.Clone(data)
		data[int(l.random.Float64()*float64(len(data)))] ^= 0x10
		return data
	})
	if l.verdictOn(shard.name).Status == verdict.OK {
		l.t.Fatal("a changed byte went unnoticed")
	}
	if shard.sealed {
		l.restore(shard)
		return
	}
	_, err := l.Reconcile(l.t.Context(), shard.name, Truncation{true, "a test"})
	l.ok(err)
	shard.entries = shard.entries[:l.sound(shard.name).Total]
}

// powerCut lets the pins catch up, since damage past a pin is a torn write.
func (l *life) powerCut(*livedShard) {
	l.t.Log("power cut")
	l.fs = l.fs.PowerCut(0.5, l.random.Uint64())
	var err error
	l.Store, err = OpenFS(l.fs, l.options)
	l.ok(err)
	l.compare()
	_, err = l.Reconcile(l.t.Context(), "", Truncation{})
	l.ok(err)
}

func (l *life) compare() {
	held := map[string][]livedEntry{}
	report, err := l.Fsck(l.t.Context(), VerifyOptions{Keys: l.trusted, Visit: func(r *objects.Record) error {
		held[r.Shard] = append(held[r.Shard], livedEntry{r.ID, "", r.Erased})
		return nil
	}})
	if l.ok(err); !report.OK() {
		l.t.Fatalf("a false alarm: %+v", report.AllFindings()[0])
	}
	for _, shard := range l.shards {
		if !shard.pruned && !slices.EqualFunc(held[shard.name], shard.entries, func(a, b livedEntry) bool { return a.id == b.id && a.erased == b.erased }) {
			l.t.Fatalf("shard %s holds %v, want %v", shard.name, held[shard.name], shard.entries)
		}
	}
	for _, shard := range []string{"", "_journal"} {
		l.collect(shard, Query{})
	}
	if found := holdersOf(l.fs, l.erased...); len(found) > 0 {
		l.t.Fatalf("%q still hold some of %q", found, l.erased)
	}
}
