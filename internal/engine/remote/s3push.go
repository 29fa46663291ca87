package remote

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/overlay"
)

const uploaders = 4

// pushS3 starts again when another push comes first, and is then refused if the two have diverged.
func (s *session) pushS3(home *store.Store, a address, accepted func() error) (transfer *mirror.Transfer, err error) {
	b, err := s.openBucket(a)
	if err != nil {
		return nil, err
	}
	lost := map[string]manifestFile{}
	err = untilSteady(a, func() error {
		source, err := b.source(true)
		if err != nil {
			return err
		}
		source.current.Load().forget(lost)
		publish := func(stage *overlay.Stage) error {
			return (&upload{bucket: b, stage: stage, base: source.current.Load(), lost: lost}).run(accepted)
		}
		transfer, err = mirror.Push(s.ctx, home, mirror.Far{Files: readfs.New(a.text, source), Publish: publish, Proofs: a.text + "/" + dataFolder}, s.TransferOptions)
		return err
	})
	return transfer, err
}

// upload publishes one stage: new objects, then the manifest, then the anchors.
// Last it deletes what nothing names any more.
type upload struct {
	*bucket
	stage *overlay.Stage
	base  *snapshot
	next  *manifest
	// stored is what lay under dataFolder beforehand.
	stored map[string]int64
	// lost gathers the blobs whose objects are gone, for the next try to send again.
	lost map[string]manifestFile
}

func (u *upload) run(accepted func() error) (err error) {
	written, removed, err := u.stage.Changes()
	if err != nil {
		return err
	}
	if len(written) == 1 && isProof(written[0]) { // of a push that was refused
		return u.putLoose(written[0])
	}
	if err := accepted(); err != nil {
		return err
	}
	if u.base.etag == "" {
		if err := u.probe(); err != nil {
			return err
		}
	}
	if u.stored, err = u.list(dataFolder, true); err != nil {
		return err
	}
	if err := u.checkManifest(); err != nil {
		return err
	}
	if u.findLostBlobs() {
		return errMoved
	}
	isAnchor := func(name string) bool { return strings.HasPrefix(name, anchorsFolder) }
	files := slices.DeleteFunc(slices.Clone(written), isAnchor)
	cleared := slices.DeleteFunc(slices.Clone(removed), func(name string) bool { return !isProof(name) })
	rolled := slices.DeleteFunc(slices.Clone(removed), func(name string) bool { return !isAnchor(name) })
	removed = slices.DeleteFunc(removed, func(name string) bool { return isProof(name) || isAnchor(name) })
	if u.next = u.base.manifest; len(files)+len(removed) > 0 {
		if err := u.commit(files, removed); err != nil {
			return err
		}
	}
	// A cosignature or a timestamp must not arrive before its checkpoint.
	for _, checkpoints := range []bool{true, false} {
		anchors := slices.DeleteFunc(slices.Clone(written), func(name string) bool {
			return !isAnchor(name) || (path.Ext(name) == ".checkpoint") != checkpoints
		})
		if err := inParallel(len(anchors), func(i int) error { return u.putLoose(anchors[i]) }); err != nil {
			return err
		}
	}
	// Their roll is there now. One that a bucket will not let go is only there twice.
	_ = inParallel(len(rolled), func(i int) error { return u.remove(dataFolder + rolled[i]) })
	return cmp.Or(u.sweep(cleared), u.checkStored())
}

func inParallel(count int, work func(i int) error) error {
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(uploaders)
	for i := 0; i < count && !failed.Load(); i++ {
		group.Go(func() error {
			err := work(i)
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	return group.Wait()
}

func (u *upload) commit(written, removed []string) error {
	u.next = &manifest{manifestSchema, u.base.Generation + 1, map[string]manifestFile{}}
	maps.Copy(u.next.Files, u.base.Files)
	for _, name := range removed {
		delete(u.next.Files, name)
	}
	files := make([]manifestFile, len(written))
	var done atomic.Uint64
	err := inParallel(len(written), func(i int) (err error) {
		if files[i], err = u.putFile(written[i]); u.Uploading != nil {
			u.Uploading(done.Add(1), uint64(len(written)))
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, name := range written {
		u.next.Files[name] = files[i]
	}
	text, err := json.Marshal(u.next)
	if err != nil {
		return err
	} else if len(text) > maxManifest {
		return fault.Refused("the list of files for %s would pass the limit of %d MiB", u.text, maxManifest>>20).WithHint("seal and prune old shards")
	}
	if err = u.putBytes(manifestKey, text, &condition{u.base.etag}); err == nil {
		return nil
	}
	// A refusal may arrive as a broken connection, and a retry is refused if its first try went through.
	now, etag, readErr := u.get(manifestKey, maxManifest)
	switch {
	case bytes.Equal(now, text):
		return nil
	case errors.Is(err, errPrecondition) || readErr == nil && etag != u.base.etag:
		return errMoved
	}
	return err
}

// putFile passes over the parts that an interrupted push has left.
func (u *upload) putFile(name string) (f manifestFile, err error) {
	if !isBulk(name) {
		text, err := disk.ReadFile(u.stage, name, maxManifest)
		return manifestFile{Text: string(text)}, err
	}
	file, size, err := disk.OpenSized(u.stage, name)
	if err != nil {
		return f, err
	}
	defer disk.Close(file)
	digest := sha256.New()
	if _, err := io.Copy(digest, io.NewSectionReader(file, 0, size)); err != nil {
		return f, err
	}
	f = manifestFile{Size: size, Generation: u.next.Generation, Digest: hex.EncodeToString(digest.Sum(nil)[:16])}
	for offset := int64(0); offset < size && err == nil; offset += partSize {
		if key, length := f.key(name, offset), min(partSize, size-offset); u.stored[key] != length {
			err = u.put(dataFolder+key, io.NewSectionReader(file, offset, length), nil)
		}
	}
	return f, err
}

// putLoose writes a file that the manifest does not name.
func (u *upload) putLoose(name string) error {
	data, err := disk.ReadFile(u.stage, name, maxManifest)
	if err != nil {
		return err
	}
	return u.putBytes(dataFolder+name, data, nil)
}

// checkManifest refuses a manifest that objects show to be lost or rolled back. A push
// would delete some of that evidence, and leave the rest for no erasure to find.
func (u *upload) checkManifest() error {
	for key := range u.stored {
		if _, f, ok := parseKey(key); !ok || f.Generation <= u.base.Generation+1 {
			continue
		}
		if _, err := u.refresh(u.base); err != nil {
			return err
		}
		return fault.Damaged("%s/%s was removed or rolled back: %s is from a later push", u.text, manifestKey, dataFolder+key).
			WithHint("restore its latest version, or push to a new prefix")
	}
	return nil
}

// lostPart returns the first of a file's objects that is missing or has another size, or "".
func (u *upload) lostPart(name string, f manifestFile) string {
	for offset := int64(0); isBulk(name) && offset < f.Size; offset += partSize {
		if key := f.key(name, offset); u.stored[key] != min(partSize, f.Size-offset) {
			return key
		}
	}
	return ""
}

func (u *upload) findLostBlobs() (found bool) {
	for name, f := range u.base.Files {
		if strings.HasPrefix(name, chain.BlobsDir+"/") && u.lostPart(name, f) != "" {
			u.lost[name], found = f, true
		}
	}
	return found
}

// checkStored keeps a push from calling a copy up to date that has lost an object.
func (u *upload) checkStored() error {
	for name, f := range u.next.Files {
		key := u.lostPart(name, f)
		if key == "" || f != u.base.Files[name] {
			continue
		}
		if now, err := u.snapshot(nil); err != nil || now.Files[name] != f { // another push has replaced it
			return err
		}
		return fault.Damaged("the copy at %s is damaged: %s is missing or has another size", u.text, dataFolder+key).
			WithHint("see how with dsm verify, and push to a new prefix")
	}
	return nil
}

// sweep deletes some proofs, what was replaced, and what failed pushes left. An object of this
// generation or an earlier one that the manifest does not name can never be named
// again, so it is safe to delete whatever other pushers are doing.
func (u *upload) sweep(proofs []string) error {
	garbage := proofs
	for key := range u.stored {
		name, f, ok := parseKey(key)
		if named := u.next.Files[name]; ok && f.Generation <= u.next.Generation && (named.Generation != f.Generation || named.Digest != f.Digest) {
			garbage = append(garbage, key)
		}
	}
	err := inParallel(len(garbage), func(i int) error {
		if err := u.remove(dataFolder + garbage[i]); !disk.Missing(err) {
			return err
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("the push is complete, but objects that it replaced remain, with any bodies since erased; push again to delete them: %w", err)
	}
	return nil
}
