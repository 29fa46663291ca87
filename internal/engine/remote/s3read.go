package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
)

// snapshot is a repository in S3 as one manifest gives it.
type snapshot struct {
	*manifest
	// etag is empty if nothing has been pushed.
	etag    string
	anchors map[string]int64
	dirs    map[string][]fs.FileInfo
}

// snapshot reads the manifest. The anchors were listed before, and a push writes
// them after, so none is newer than the journal.
func (b *bucket) snapshot(anchors map[string]int64) (*snapshot, error) {
	v := &snapshot{manifest: &manifest{Schema: manifestSchema}, anchors: anchors, dirs: map[string][]fs.FileInfo{}}
	text, etag, err := b.get(manifestKey, maxManifest)
	if disk.Missing(err) {
		return v, nil
	} else if err != nil {
		return nil, err
	} else if etag == "" {
		return nil, fmt.Errorf("reading %s/%s: the server gives no ETag", b.text, manifestKey)
	}
	if v.manifest, err = parseManifest(text); err != nil {
		return nil, fmt.Errorf("%s/%s: %w", b.text, manifestKey, err)
	}
	v.etag = etag
	for name := range v.Files {
		v.index(name)
	}
	for name := range anchors {
		if isPlainName(name) {
			v.index(anchorsFolder + name)
		}
	}
	return v, nil
}

// forget takes files out of a snapshot, unless a later push has written them again.
func (v *snapshot) forget(files map[string]manifestFile) {
	for name, f := range files {
		if dir := path.Dir(name); v.Files[name] == f {
			delete(v.Files, name)
			v.dirs[dir] = slices.DeleteFunc(v.dirs[dir], func(info fs.FileInfo) bool { return info.Name() == path.Base(name) })
		}
	}
}

// index puts a file or directory in its parent's listing.
func (v *snapshot) index(name string) {
	dir := path.Dir(name)
	entry, _ := v.stat(name)
	_, known := v.dirs[dir]
	if v.dirs[dir] = append(v.dirs[dir], entry.Info()); !known && dir != "." {
		v.index(dir)
	}
}

func (v *snapshot) stat(name string) (entry readfs.Entry, found bool) {
	entry.Name = path.Base(name)
	if f, found := v.Files[name]; found {
		if entry.Size, entry.Version = f.Size, f.Digest; !isBulk(name) {
			entry.Size, entry.Version = int64(len(f.Text)), f.Text
		}
		return entry, true
	}
	if _, entry.Dir = v.dirs[name]; entry.Dir || name != anchorsFolder+entry.Name {
		return entry, entry.Dir
	}
	entry.Size, found = v.anchors[entry.Name]
	return entry, found
}

// s3Source shows a repository in S3 as its directory.
type s3Source struct {
	b       *bucket
	current atomic.Pointer[snapshot]
	// pushing keeps to the first snapshot.
	pushing bool
	// proofs gives the size of each file of conflicts/. Only a verdict or a push asks.
	proofs func() (map[string]int64, error)
	small  smallFiles
}

func (b *bucket) source(pushing bool) (*s3Source, error) {
	anchors, err := b.list(dataFolder+anchorsFolder, true)
	if err != nil {
		return nil, err
	}
	v, err := b.snapshot(anchors)
	s := &s3Source{b: b, pushing: pushing}
	s.proofs = sync.OnceValues(func() (map[string]int64, error) { return b.list(dataFolder+chain.ConflictsDir+"/", true) })
	s.current.Store(v)
	return s, err
}

func (s *session) readS3(b *bucket, work func(*store.Store) error) error {
	return untilSteady(b.address, func() error {
		source, err := b.source(false)
		if err != nil {
			return err
		} else if source.current.Load().etag == "" {
			return fault.NotFound("%s has no %s: no push to it has finished, or that was removed", b.text, manifestKey).WithHint("fill it with: dsm push %s", b.text)
		}
		return s.open(readfs.New(b.text, source), work)
	})
}

func (s *s3Source) Stat(name string) (fs.FileInfo, error) {
	entry, found := s.current.Load().stat(name)
	if isProof(name) {
		proofs, err := s.proofs()
		if err != nil {
			return nil, err
		}
		entry.Size, found = proofs[entry.Name]
	}
	if !found || !s.pushing && !chain.Shown(name) {
		return nil, readfs.NotExist(name)
	}
	return entry.Info(), nil
}

func (s *s3Source) ReadDir(dir string) (entries []fs.FileInfo, err error) {
	if dir != chain.ConflictsDir {
		return append(entries, s.current.Load().dirs[dir]...), nil
	}
	proofs, err := s.proofs()
	for name, size := range proofs {
		if isPlainName(name) {
			entries = append(entries, readfs.Entry{Name: name, Size: size}.Info())
		}
	}
	return entries, err
}

func (s *s3Source) Open(name string) (io.ReaderAt, int64, error) {
	v := s.current.Load()
	f, listed := v.Files[name]
	switch _, err := s.Stat(name); {
	case err != nil:
		return nil, 0, err
	case !listed || isProof(name):
		return s.small.open(name, func() ([]byte, error) {
			data, _, err := s.b.get(dataFolder+name, chain.MaxSettings)
			if disk.Missing(err) && path.Dir(name) == chain.AnchorsDir { // a push has put it in a roll since it was listed
				err = errMoved
			}
			return data, err
		})
	case !isBulk(name):
		return strings.NewReader(f.Text), int64(len(f.Text)), nil
	case 0 < f.Size && f.Size <= maxSmallFile && strings.HasPrefix(name, chain.PacksDir+"/"):
		file, size, err := s.small.open(f.key(name, 0), func() ([]byte, error) {
			data := make([]byte, f.Size)
			n, err := s.b.getRange(dataFolder+f.key(name, 0), data, 0)
			return data[:n], err
		})
		if disk.Missing(err) {
			return s.reopen(v, name)
		}
		return file, max(size, f.Size), err
	}
	fetch := func(p []byte, offset int64) (int, error) {
		return s.b.getRange(dataFolder+f.key(name, offset), p[:min(int64(len(p)), partSize-offset%partSize)], offset%partSize)
	}
	file := &farFile{size: f.Size, fetch: fetch, scanning: &s.b.scanning}
	// A first read shows whether a later push has replaced the file, while the engine can still look for another.
	if _, err := file.ReadAt(make([]byte, min(1, f.Size)), 0); disk.Missing(err) {
		return s.reopen(v, name)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	file.fetch = func(p []byte, offset int64) (int, error) {
		n, err := fetch(p, offset)
		if disk.Missing(err) {
			if _, err = s.b.refresh(v); err == nil { // no push explains it, so the file is short
				return 0, nil
			}
		}
		return n, err
	}
	return file, f.Size, nil
}

// refresh returns errMoved, with the new snapshot, if there has been a push since the old one.
func (b *bucket) refresh(old *snapshot) (*snapshot, error) {
	v, err := b.snapshot(old.anchors)
	if err == nil && v.etag != old.etag {
		return v, errMoved
	}
	return nil, err
}

func (s *s3Source) reopen(old *snapshot, name string) (io.ReaderAt, int64, error) {
	v, err := s.b.refresh(old)
	if err == nil {
		return nil, 0, fault.Damaged("%s lists %s, which is not there", s.b.text+"/"+manifestKey, name)
	} else if v == nil || s.pushing || v.Generation <= old.Generation {
		return nil, 0, err
	}
	s.current.Store(v)
	return s.Open(name)
}
