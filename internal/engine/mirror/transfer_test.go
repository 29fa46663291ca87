package mirror_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

var applyAll = mirror.TransferOptions{Apply: mirror.Consent{Erasures: true, Truncations: true, Prunes: true}}

// fetchInto clones origin into fsys, or fetches if that has been done.
func fetchInto(t testing.TB, fsys *crashfs.FS, origin *storetest.Repo, options mirror.TransferOptions) error {
	source, err := store.OpenFS(origin.FS.ReadOnly(), origin.Options)
	if err != nil {
		return err
	}
	copied, err := store.OpenFS(fsys, origin.Options)
	if errors.Is(err, fault.ErrNotFound) {
		copied, err = store.InitMirrorFS(fsys, view.MirrorSettings{Origin: "origin", Keys: []keys.Public{origin.Root}}, origin.Options)
	}
	if err == nil {
		_, err = mirror.Fetch(t.Context(), copied, source, options)
	}
	return err
}

func mirrorOf(t testing.TB, origin *storetest.Repo) *crashfs.FS {
	fsys := crashfs.New()
	storetest.Check(t, fetchInto(t, fsys, origin, mirror.TransferOptions{}))
	return fsys
}

// contents is all that a reader can get from a repository, or "" if there is none.
func contents(t testing.TB, fsys *crashfs.FS) string {
	t.Helper()
	s, err := store.OpenFS(fsys.ReadOnly(), store.Options{})
	if errors.Is(err, fault.ErrNotFound) {
		return ""
	}
	storetest.Check(t, err)
	var text strings.Builder
	for _, shard := range []string{journal.Shard, "a", "b", "c"} {
		for r, err := range s.Log(shard, chain.Query{}) {
			if errors.Is(err, fault.ErrNotFound) {
				break
			}
			storetest.Check(t, err)
			fmt.Fprintln(&text, shard, r.Seq, r.ID, r.Erased)
		}
	}
	for _, dir := range []string{"objects", "anchors"} {
		storetest.Check(t, disk.Walk(s.Files().FS, dir, func(name string, _ int64) error { fmt.Fprintln(&text, name); return nil }))
	}
	return text.String()
}

func mustBeSoundCopy(t testing.TB, fsys *crashfs.FS, origin *storetest.Repo) {
	t.Helper()
	(&storetest.Repo{FS: fsys, Root: origin.Root}).MustBeSound(t)
}

func attachText(t testing.TB, r *storetest.Repo, s *store.Store, shard, text string) {
	blob, err := s.PutBlob("file", strings.NewReader(text))
	storetest.Check(t, errors.Join(err, r.Append(s, shard, 1, blob)))
}

func checkpointOf(t testing.TB, s *store.Store) {
	_, err := enginetest.Checkpoint(s)
	storetest.Check(t, err)
}

// smallOrigin has a closed pack, an open one, a blob and a checkpoint.
func smallOrigin(t testing.TB) (*storetest.Repo, *store.Store) {
	origin := storetest.New(t)
	origin.Fill(t, "a", 8, 1)
	s := origin.Open(t)
	t.Cleanup(func() { _ = s.Close() })
	attachText(t, origin, s, "a", "a file")
	checkpointOf(t, s)
	return origin, s
}

func TestCloneAndFetchAreAtomicInACrash(t *testing.T) {
	for name, change := range map[string]func(testing.TB, *storetest.Repo, *store.Store){
		"clone": nil,
		"erasure and new entries": func(t testing.TB, r *storetest.Repo, s *store.Store) {
			enginetest.EraseRev(t, s, "a@9")
			storetest.Check(t, r.Append(s, "a", 2))
		},
		"truncation": func(t testing.TB, _ *storetest.Repo, s *store.Store) { enginetest.CutTo(t, s, "a@3") },
		"prune":      func(t testing.TB, _ *storetest.Repo, s *store.Store) { enginetest.SealAndPrune(t, s, "a") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin, s := smallOrigin(t)
			start := crashfs.New()
			if change != nil {
				start = mirrorOf(t, origin)
				change(t, origin, s)
			}
			before, after := contents(t, start), contents(t, origin.FS)
			if name == "truncation" { // the mirror moves the cut entries' attachment to quarantine
				after = regexp.MustCompile(`objects/.*\n`).ReplaceAllString(after, "")
			}
			if before == after {
				t.Fatal("the scenario tests nothing")
			}
			checked := map[[32]byte]bool{}
			crashfs.Sweep[struct{}]{
				Start: start,
				Run:   func(fsys *crashfs.FS) (struct{}, error) { return struct{}{}, fetchInto(t, fsys, origin, applyAll) },
				Check: func(t testing.TB, fsys *crashfs.FS, outcome crashfs.Outcome[struct{}]) {
					if outcome.Survived && (errors.Is(outcome.Err, fault.ErrDamaged) || errors.Is(outcome.Err, fault.ErrRefused)) {
						t.Fatal("a failing disk was blamed on the evidence")
					}
					if shape := shapeOf(fsys, outcome.Err == nil); !firstTime(checked, shape) {
						return
					}
					now := contents(t, fsys)
					if now != after && (now != before || outcome.Err == nil) {
						t.Fatalf("the mirror holds\n%s\nwhich is not all of the fetch, or none of a failed one", now)
					} else if now != "" {
						mustBeSoundCopy(t, fsys, origin)
					}
					storetest.Check(t, fetchInto(t, fsys, origin, applyAll))
					mustHoldNothingUnder(t, fsys, "incoming/", "tmp/")
					if fsys = fsys.PowerCut(0, 0); contents(t, fsys) != after {
						t.Fatal("the second fetch did not finish the first")
					}
					mustBeSoundCopy(t, fsys, origin)
					mustHoldNothingUnder(t, fsys, "incoming/")
				},
			}.Test(t)
		})
	}
}

var shapesMutex sync.Mutex

func firstTime(seen map[[32]byte]bool, shape [32]byte) bool {
	shapesMutex.Lock()
	defer shapesMutex.Unlock()
	first := !seen[shape]
	seen[shape] = true
	return first
}

// shapeOf is the same for disks that differ only in random names, times and unfinished files.
func shapeOf(fsys *crashfs.FS, acknowledged bool) [32]byte {
	var lines []string
	for name, data := range fsys.Files() {
		parts := slices.DeleteFunc(strings.Split(name, "/"), disk.IsTempName)
		if parts[0] == "quarantine" || len(parts) > 1 && parts[1] == "quarantine" {
			parts = parts[:len(parts)-1]
		}
		if !strings.Contains(name, "tmp/") {
			lines = append(lines, fmt.Sprint(parts, len(data), bytes.Contains(data, make([]byte, 32))))
		}
	}
	slices.Sort(lines)
	return sha256.Sum256(fmt.Append(nil, lines, acknowledged))
}

func mustHoldNothingUnder(t testing.TB, fsys *crashfs.FS, dirs ...string) {
	t.Helper()
	for name := range fsys.Files() {
		if slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(name, dir) }) {
			t.Fatalf("%s was left behind", name)
		}
	}
}

func TestAnOriginThatCannotBeReadIsNotBlamed(t *testing.T) {
	t.Parallel()
	origin, s := smallOrigin(t)
	start := mirrorOf(t, origin)
	attachText(t, origin, s, "a", "another file")
	checkpointOf(t, s)
	crashfs.Sweep[*crashfs.FS]{
		Start: origin.FS,
		Run: func(fsys *crashfs.FS) (*crashfs.FS, error) {
			mirror := start.Clone()
			return mirror, fetchInto(t, mirror, origin.On(fsys), applyAll)
		},
		Check: func(t testing.TB, _ *crashfs.FS, outcome crashfs.Outcome[*crashfs.FS]) {
			if outcome.Err != nil && !errors.Is(outcome.Err, syscall.EIO) || errors.Is(outcome.Err, fault.ErrDamaged) {
				t.Fatal("the error is not the disk's")
			}
			if want := map[bool]*crashfs.FS{true: origin.FS, false: start}[outcome.Err == nil]; contents(t, outcome.State) != contents(t, want) {
				t.Fatal("the mirror holds part of the fetch")
			}
			mustHoldNothingUnder(t, outcome.State, "conflicts/")
		},
	}.Fail(t)
}

func TestNoChangedByteReachesAMirror(t *testing.T) {
	t.Parallel()
	origin, s := smallOrigin(t)
	start := mirrorOf(t, origin)
	attachText(t, origin, s, "b", "another file")
	checkpointOf(t, s)
	storetest.Check(t, origin.Append(s, "a", 2))
	before, after, random, refused := contents(t, start), contents(t, origin.FS), rand.New(rand.NewPCG(1, 1)), 0
	for name, data := range origin.FS.Files() {
		for i := 0; i < 12 && chain.Shared(name); i += testenv.Stride(4) {
			changed, dishonest := bytes.Clone(data), origin.On(origin.FS.Clone())
			if changed[random.IntN(len(data))] ^= 1 << random.IntN(8); i == 0 {
				changed = data[:len(data)/2]
			}
			storetest.Overwrite(t, dishonest.FS, name, changed)
			mirror := start.Clone()
			err := fetchInto(t, mirror, dishonest, applyAll)
			if now := contents(t, mirror); err != nil && now != before || err == nil && now != after && !strings.HasPrefix(name, "pins/") {
				t.Fatalf("with %s changed, the fetch returned %v and left\n%s", name, err, now)
			} else if err == nil {
				mustBeSoundCopy(t, mirror, origin)
			} else if refused++; !errors.Is(err, fault.ErrDamaged) && !errors.Is(err, fault.ErrUnsupported) && !errors.Is(err, fault.ErrRefused) {
				t.Fatalf("with %s changed: %v", name, err)
			}
			mustHoldNothingUnder(t, mirror, "conflicts/", "incoming/")
		}
	}
	if refused < 50/testenv.Stride(4) {
		t.Errorf("only %d changes were refused", refused)
	}
}

func TestMirrorFollowsRandomOperations(t *testing.T) {
	t.Parallel()
	for seed := range uint64(5 / testenv.Stride(5)) {
		origin, random := storetest.New(t), rand.New(rand.NewPCG(seed, 7))
		s, copied, lazy, second := origin.Open(t), crashfs.New(), crashfs.New(), crashfs.New()
		steps := 40 / testenv.Stride(2)
		for step := range steps {
			shard := []string{"a", "b"}[random.IntN(2)]
			switch size := len(origin.Acked[shard]); random.IntN(8) {
			case 0:
				if size > 0 {
					enginetest.EraseRev(t, s, fmt.Sprint(shard, "@", random.IntN(size)))
				}
			case 1:
				checkpointOf(t, s)
			default:
				storetest.Check(t, enginetest.RandomOperation(t, origin, s, random))
			}
			if random.IntN(3) > 0 && step < steps-1 {
				continue
			}
			// One mirror applies everything, one keeps erased bodies, and one mirrors that.
			err := errors.Join(fetchInto(t, copied, origin, applyAll),
				fetchInto(t, lazy, origin, mirror.TransferOptions{Apply: mirror.Consent{Truncations: true}}), fetchInto(t, second, origin.On(lazy), applyAll))
			if want := contents(t, origin.FS); err != nil || contents(t, copied) != want || contents(t, second) != want {
				t.Fatalf("seed %d, step %d: a mirror differs from its origin: %v", seed, step, err)
			}
		}
		for _, fsys := range []*crashfs.FS{copied, lazy, second} {
			origin.On(fsys).MustBeSound(t)
		}
	}
}

func TestFetchBesideAWriter(t *testing.T) {
	t.Parallel()
	start, s := smallOrigin(t)
	copied := mirrorOf(t, start)
	attachText(t, start, s, "a", "a secret")
	// Between any two reads of the origin, all of this happens there.
	for k, struck := 0, true; struck; k += testenv.Stride(11) {
		origin, copied, seen := start.On(start.FS.Clone()), copied.Clone(), 0
		struck = false
		hook := func(crashfs.Op) error {
			if seen++; seen == k+1 {
				s := origin.Open(t)
				defer s.Close()
				_, _, err := s.RotateKey(t.Context(), "", "test")
				storetest.Check(t, errors.Join(err, origin.Append(s, "a", 8), origin.Append(s, "b", 1)))
				enginetest.EraseRev(t, s, "a@10")
				checkpointOf(t, s)
				_, err = upkeep.GC(t.Context(), s, nil)
				struck = true
				return err
			}
			return nil
		}
		if err := fetchInto(t, copied, origin.On(origin.FS.With(hook)), mirror.TransferOptions{}); err != nil {
			t.Fatalf("with a writer before read %d: %v", k, err)
		}
		start.On(copied).MustBeSound(t)
	}
}

func TestReaderBesideAFetch(t *testing.T) {
	t.Parallel()
	origin, s := smallOrigin(t)
	start := mirrorOf(t, origin)
	enginetest.EraseRev(t, s, "a@9")
	storetest.Check(t, origin.Append(s, "a", 8))
	checkpointOf(t, s)
	for k, struck := 0, true; struck; k += testenv.Stride(23) {
		mirror, seen := start.Clone(), 0
		struck = false
		mustBeSoundCopy(t, mirror.With(func(crashfs.Op) error {
			if seen++; seen != k+1 {
				return nil
			}
			struck = true
			return fetchInto(t, mirror, origin, applyAll)
		}), origin)
	}
}

func TestAForkIsProvedByTwoSignatures(t *testing.T) {
	origin, s := smallOrigin(t)
	twin := origin.On(origin.FS.Clone())
	storetest.Check(t, origin.Append(s, "a", 1))
	twin.Fill(t, "a", 3)
	mirror := mirrorOf(t, origin)
	if err := fetchInto(t, mirror, twin, applyAll); !errors.Is(err, fault.ErrDamaged) || contents(t, mirror) != contents(t, origin.FS) {
		t.Fatalf("the fetch returned %v, or changed the mirror", err)
	}
	type run struct {
		Seq                     uint64
		Entries                 []string
		Key, Message, Signature string
	}
	var proof struct{ Ours, Theirs run }
	storetest.Check(t, json.Unmarshal(mirror.Files()["conflicts/a-fork-11.json"], &proof))
	for _, side := range []run{proof.Ours, proof.Theirs} {
		key, _ := hex.DecodeString(side.Key)
		signature, _ := hex.DecodeString(side.Signature)
		last := objects.Sum([]byte(side.Entries[len(side.Entries)-1]))
		if side.Seq != 10 || side.Key != origin.Root.String() || !ed25519.Verify(key, []byte(side.Message), signature) || !strings.Contains(side.Message, last.String()) {
			t.Errorf("this proves nothing: %+v", side)
		}
	}
	if proof.Ours.Entries[0] == proof.Theirs.Entries[0] {
		t.Error("the two sides agree")
	}

	// Nor can a prune do away with the mirror's side.
	twin = origin.On(twin.FS)
	forked := twin.Open(t)
	enginetest.CutTo(t, forked, "a@10")
	enginetest.SealAndPrune(t, forked, "a")
	if err := fetchInto(t, mirror, twin, applyAll); err == nil || !strings.Contains(err.Error(), "has forked") || contents(t, mirror) != contents(t, origin.FS) {
		t.Errorf("the fetch returned %v, or changed the mirror", err)
	}
	if text := fetchProof(t, mirrorOf(t, origin), twin); !strings.Contains(text, `"record": "{`) {
		t.Errorf("the proof lacks the journal's record: %s", text)
	}
}

func fetchProof(t *testing.T, mirror *crashfs.FS, origin *storetest.Repo) string {
	if err := fetchInto(t, mirror, origin, applyAll); !errors.Is(err, fault.ErrDamaged) {
		t.Fatalf("the fetch returned %v", err)
	}
	return string(mirror.Files()["conflicts/a-fork-11.json"])
}

func TestARevocationIsHeldAgainstWhatTheMirrorHas(t *testing.T) {
	origin, s := smallOrigin(t)
	stolen := keys.Generate()
	_, _, err := s.AddKey(store.KeyGrant{Key: stolen.Public(), Agent: "bot", Role: journal.Writer, Shards: []string{"b"}})
	storetest.Check(t, err)
	thief := origin.On(origin.FS)
	thief.Options.Key = stolen
	thief.Fill(t, "b", 1, 1)
	storetest.Check(t, origin.Append(s, "b", 2))
	mirror := mirrorOf(t, origin)
	_, err = s.RevokeKey(t.Context(), "bot", "stolen", "b@0")
	storetest.Check(t, err)
	if err := fetchInto(t, mirror, origin, applyAll); !errors.Is(err, fault.ErrDamaged) || !strings.Contains(err.Error(), "entry 1") {
		t.Errorf("the fetch returned %v", err)
	}
	enginetest.CutTo(t, s, "b@0")
	storetest.Check(t, fetchInto(t, mirror, origin, applyAll))
	mustBeSoundCopy(t, mirror, origin)
}

func TestAShardRolledBackAloneIsCaught(t *testing.T) {
	origin, s := smallOrigin(t)
	old := origin.On(origin.FS.Clone())
	storetest.Check(t, origin.Append(s, "a", 1))
	mirror := mirrorOf(t, origin)
	if err := fetchInto(t, mirror, old, applyAll); !errors.Is(err, fault.ErrDamaged) || mirror.Files()["conflicts/a-rollback-11.json"] == nil {
		t.Errorf("the fetch returned %v and left %q", err, slices.Sorted(maps.Keys(mirror.Files())))
	}
	// A pin that lags after a power cut is no rollback.
	for _, name := range []string{"pins/a", "refs/a"} {
		storetest.Overwrite(t, origin.FS, name, old.FS.Files()[name])
	}
	storetest.Check(t, fetchInto(t, mirror, origin, applyAll))
	if strings.Contains(contents(t, mirrorOf(t, origin)), "a 10 ") {
		t.Error("an entry past the pin left its machine")
	}
}

func TestAnOriginIsCopiedAfterAPowerCut(t *testing.T) {
	origin, s := smallOrigin(t)
	_, _, err := s.RotateKey(t.Context(), "", "test")
	storetest.Check(t, errors.Join(err, origin.Append(s, "b", 1), origin.Append(s, "b", 1)))
	noted := 0
	for seed := range uint64(30 / testenv.Stride(3)) {
		cut, copied := origin.On(origin.FS.PowerCut(0.5, seed)), crashfs.New()
		m, err := store.InitMirrorFS(copied, view.MirrorSettings{}, origin.Options)
		storetest.Check(t, err)
		result, err := mirror.Fetch(t.Context(), m, cut.Open(t), mirror.TransferOptions{})
		storetest.Check(t, err)
		mustBeSoundCopy(t, copied, origin)
		if len(result.Notes) > 0 {
			noted++
		} else if contents(t, copied) != contents(t, cut.FS) {
			t.Errorf("seed %d: acknowledged entries stayed behind, with no note", seed)
		}
	}
	if noted == 0 {
		t.Error("no pin lagged")
	}
}

func TestACheckpointDoesNotMakeAFetchReadTheMirrorAgain(t *testing.T) {
	origin, s := smallOrigin(t)
	origin.Fill(t, "a", 40, 40, 40)
	checkpointOf(t, s)
	start := mirrorOf(t, origin)
	storetest.Check(t, origin.Append(s, "a", 1))
	checkpointOf(t, s)
	for _, forged := range []bool{false, true} {
		mirror := start.Clone()
		if peaks := mirror.Files()["cache/peaks/a"]; forged {
			storetest.Overwrite(t, mirror, "cache/peaks/a", make([]byte, len(peaks)))
		}
		var log crashfs.Log
		storetest.Check(t, fetchInto(t, mirror.With(log.Record), origin, applyAll))
		readFirst := slices.ContainsFunc(log.Take(), func(op crashfs.Op) bool {
			return op.Kind == crashfs.Read && strings.HasPrefix(op.Path, "packs/a/0000000000000000-")
		})
		if origin.On(mirror).MustBeSound(t); readFirst != forged {
			t.Errorf("with the cache forged %v, the first pack was read: %v", forged, readFirst)
		}
	}
}

func TestAKilledPushLeavesNoBodyForAnErasureToMiss(t *testing.T) {
	t.Parallel()
	home, s := smallOrigin(t)
	_, err := upkeep.GC(t.Context(), s, nil) // which syncs the pins
	storetest.Check(t, errors.Join(err, s.Close()))
	want, checked := contents(t, home.FS), map[[32]byte]bool{}
	// publish copies the stage as a store of objects would.
	push := func(t testing.TB, fsys *crashfs.FS) (*crashfs.FS, error) {
		s, err := store.OpenFS(fsys, home.Options)
		if err != nil {
			return nil, err
		}
		published := crashfs.New()
		_, err = mirror.Push(t.Context(), s, mirror.Far{Files: crashfs.New().ReadOnly(), Publish: func(stage *overlay.Stage) error {
			written, _, err := stage.Changes()
			for i := 0; i < len(written) && err == nil; i++ {
				var data []byte
				data, err = disk.ReadFile(stage, written[i], 1<<20)
				storetest.Overwrite(t, published, written[i], data)
			}
			return err
		}}, mirror.TransferOptions{})
		return published, err
	}
	crashfs.Sweep[*crashfs.FS]{
		Start: home.FS,
		Run:   func(fsys *crashfs.FS) (*crashfs.FS, error) { return push(t, fsys) },
		Check: func(t testing.TB, fsys *crashfs.FS, outcome crashfs.Outcome[*crashfs.FS]) {
			if outcome.Err == nil && contents(t, outcome.State) != want {
				t.Fatal("part of the repository was published")
			}
			if !firstTime(checked, shapeOf(fsys, false)) {
				return
			}
			again, err := push(t, fsys.Clone())
			if storetest.Check(t, err); contents(t, again) != want {
				t.Fatal("the second push published part of the repository")
			}
			home.On(fsys).MustBeSound(t)
			s := home.On(fsys).Open(t)
			defer s.Close()
			enginetest.EraseRev(t, s, "a@0")
			mustHoldNothingUnder(t, fsys.PowerCut(0, 0), "cache/outgoing/")
		},
	}.Test(t)
}
