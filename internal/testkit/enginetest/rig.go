// Package enginetest holds the rig that the tests of the engine's packages share.
package enginetest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pack"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

// RigOptions give a fixed key, and packs that close after a few entries.
var RigOptions = store.Options{Key: keys.FromSeed([32]byte{7}), PackLimit: 2048, FrameLimit: 1024}

// Rig is a repository on a crashable disk, whose steps fail the test on an error.
// Package storetest has the set-up for tests above the engine.
type Rig struct {
	*store.Store
	T  testing.TB
	FS *crashfs.FS
}

// NewRig returns a signed repository with no shards.
func NewRig(t testing.TB) Rig {
	fs := crashfs.New()
	s, err := store.InitFS(fs, store.InitOptions{Options: RigOptions})
	l := Rig{s, t, fs}
	l.Ok(err)
	return l
}

// OpenRig returns another handle.
func OpenRig(t testing.TB, fs *crashfs.FS) Rig {
	s, err := store.OpenFS(fs, RigOptions)
	l := Rig{s, t, fs}
	l.Ok(err)
	return l
}

// Ok ends the test on an error.
func (l Rig) Ok(err error) {
	l.T.Helper()
	storetest.Check(l.T, err)
}

// Add appends one entry.
func (l Rig) Add(shard, text string, attachments ...string) objects.ID {
	l.T.Helper()
	event := store.Event{Body: store.Text([]byte(text))}
	for _, content := range attachments {
		blob, err := l.PutBlob("file", strings.NewReader(content))
		l.Ok(err)
		event.Blobs = append(event.Blobs, blob)
	}
	ids, err := l.Append(shard, event)
	l.Ok(err)
	return ids[0]
}

// VerdictOn returns what fsck says of a shard.
func (l Rig) VerdictOn(shard string) *verdict.Shard {
	l.T.Helper()
	report, err := l.Reader().Fsck(context.Background(), verify.Options{Shards: []string{shard}})
	l.Ok(err)
	return report.Shards[0]
}

// Sound is VerdictOn that must pass.
func (l Rig) Sound(shard string) *verdict.Shard {
	l.T.Helper()
	r := l.VerdictOn(shard)
	if r.Status != verdict.OK {
		l.T.Fatalf("%s: %+v", r.Status, r.Findings)
	}
	return r
}

// Edit changes a file durably, as damage or a forger would.
func (l Rig) Edit(name string, change func([]byte) []byte) {
	l.T.Helper()
	l.Ok(disk.WriteFile(l.FS, name, change(l.FS.Files()[name])))
}

// AddMany appends n empty entries in one commit.
func (l Rig) AddMany(shard string, n int) {
	l.T.Helper()
	_, err := l.Append(shard, make([]store.Event, n)...)
	l.Ok(err)
}

// SweptRepo returns, for a parallel test, a repository whose shard "a" has commits of these sizes.
func SweptRepo(t *testing.T, commits ...int) *storetest.Repo {
	t.Parallel()
	r := storetest.New(t)
	r.Fill(t, "a", commits...)
	return r
}

// The packs of [ElevenEntries].
const (
	FirstPack  = "packs/s/0000000000000000-0000000000000003.pack"
	SecondPack = "packs/s/0000000000000004-0000000000000007.pack"
	OpenPack   = "packs/s/open.pack"
)

// ElevenEntries has two closed packs of four entries, and three blocks in the open one.
func ElevenEntries(t testing.TB) Rig {
	l := NewRig(t)
	for i := range 11 {
		l.Add("s", fmt.Sprint("entry ", i))
	}
	l.Ok(l.Close())
	return l
}

// BlocksOf splits a pack.
func BlocksOf(stored []byte) (blocks [][]byte) {
	r := pack.NewReader(bytes.NewReader(stored), int64(len(stored)))
	for block, err := r.Block(0); err == nil; block, err = r.Block(block.Offset + block.Size) {
		blocks = append(blocks, block.Stored)
	}
	return blocks
}

// Reforged returns the edit that changes a block and gives it a right checksum.
func Reforged(number int, change func(*pack.Contents)) func([]byte) []byte {
	return func(stored []byte) []byte {
		blocks := BlocksOf(stored)
		block, _ := pack.NewReader(bytes.NewReader(blocks[number]), int64(len(blocks[number]))).Block(0)
		lines, _ := block.Lines(nil)
		c := &pack.Contents{First: block.First, Count: block.Count, Lines: lines, Signatures: block.Signatures}
		change(c)
		blocks[number] = c.Encode(nil, false)
		return slices.Concat(blocks...)
	}
}

// Replaced returns the change that replaces text in a block, once.
func Replaced(old, text string) func(*pack.Contents) {
	return func(c *pack.Contents) { c.Lines = bytes.Replace(c.Lines, []byte(old), []byte(text), 1) }
}

// Erase gives a reason, unless the options have one.
func Erase(s *store.Store, options seal.EraseOptions) error {
	options.Reason = cmp.Or(options.Reason, "test")
	_, err := seal.Erase(context.Background(), (*repo.Repo)(s), options)
	return err
}

// Seal seals a shard, and writes no archive.
func Seal(s *store.Store, shard string) error {
	_, err := seal.Seal(context.Background(), (*repo.Repo)(s), shard, seal.Options{})
	return err
}

// Checkpoint makes one, and returns it as it is stored.
func Checkpoint(s *store.Store) (*verify.Anchor, error) {
	made, err := anchor.Create(context.Background(), (*repo.Repo)(s))
	if err != nil {
		return nil, err
	}
	for a, err := range s.Reader().Anchors() {
		if err != nil || a.Holds && a.Checkpoint.Size == made.Size() {
			return a, err
		}
	}
	return nil, errors.New("the new checkpoint is not stored")
}

// Clone returns a mirror.
func (l Rig) Clone() Rig {
	l.T.Helper()
	fs := crashfs.New()
	m, err := store.InitMirrorFS(fs, view.MirrorSettings{Origin: "origin"}, RigOptions)
	l.Ok(err)
	copied := Rig{m, l.T, fs}
	l.Ok(copied.FetchFrom(l, mirror.Consent{}))
	return copied
}

// FetchFrom updates a mirror.
func (l Rig) FetchFrom(origin Rig, apply mirror.Consent) error {
	_, err := mirror.Fetch(l.T.Context(), l.Store, origin.Store, mirror.TransferOptions{Apply: apply})
	return err
}

// Holds looks for text in a file, compressed or not.
func Holds(stored []byte, text string) bool {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	defer decoder.Close()
	plain, _ := decoder.DecodeAll(stored, nil)
	return bytes.Contains(append(plain, stored...), []byte(text))
}

// FilesHolding names the files, as a store gives them to another machine or as they are, that hold text.
func (l Rig) FilesHolding(text string, served bool) (names []string) {
	l.T.Helper()
	files := l.Files().FS
	if served {
		files = l.Reader().Served()
	}
	for name := range l.FS.Files() {
		data, err := disk.ReadFile(files, name, 1<<20)
		if !disk.Missing(err) {
			l.Ok(err)
		}
		if Holds(data, text) {
			names = append(names, name)
		}
	}
	return names
}

// EraseRev erases one body.
func EraseRev(t testing.TB, s *store.Store, rev string) {
	storetest.Check(t, Erase(s, seal.EraseOptions{Revs: []string{rev}}))
}

// SealAndPrune prunes a shard on the word that it has an archive.
func SealAndPrune(t testing.TB, s *store.Store, shard string) {
	storetest.Check(t, errors.Join(Seal(s, shard), archive.Record(s, shard, "archive.tar"), archive.Prune(s, shard)))
}

// CutTo truncates a shard after an entry.
func CutTo(t testing.TB, s *store.Store, rev string) {
	shard, _, _ := strings.Cut(rev, "@")
	_, err := upkeep.UpdateRef(t.Context(), s, shard, rev, upkeep.Truncation{Allow: true, Reason: "test"})
	storetest.Check(t, err)
}

// RandomOperation repacks, rotates, truncates or appends.
func RandomOperation(t *testing.T, r *storetest.Repo, s *store.Store, random *rand.Rand) (err error) {
	shard := []string{"a", "b"}[random.IntN(2)]
	switch choice, size := random.IntN(10), len(r.Acked[shard]); {
	case choice == 0:
		_, err = upkeep.GC(t.Context(), s, nil)
	case choice == 1:
		_, _, err = s.RotateKey(t.Context(), "", "test")
	case choice == 2 && size > 1:
		last := random.IntN(size - 1)
		r.Acked[shard] = r.Acked[shard][:last+1]
		_, err = upkeep.UpdateRef(t.Context(), s, shard, fmt.Sprint(shard, "@", last), upkeep.Truncation{Allow: true, Reason: "test"})
	default:
		err = r.Append(s, shard, 1+random.IntN(6))
	}
	return err
}

// Collect returns what Log yields.
func (l Rig) Collect(shard string, q chain.Query) []*objects.Record {
	l.T.Helper()
	return storetest.Collect(l.T, l.Log(shard, q))
}

// OpenMarked is OpenRig for a user who takes the repository to be in dir, and so keeps a mark of it.
func OpenMarked(t testing.TB, fs *crashfs.FS, dir string, isMirror bool) Rig {
	s := store.Over(&verify.Reader{View: view.New(chain.New(fs, nil, RigOptions.PackLimit, RigOptions.FrameLimit), dir, isMirror)})
	s.Options.Key = RigOptions.Key
	return Rig{s, t, fs}
}

// AddCheckpoints makes each of them after an entry.
func (l Rig) AddCheckpoints(shard string, n int) {
	l.T.Helper()
	for range n {
		l.AddMany(shard, 1)
		_, err := anchor.Create(context.Background(), (*repo.Repo)(l.Store))
		l.Ok(err)
	}
}
