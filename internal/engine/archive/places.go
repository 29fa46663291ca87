package archive

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// placesDir has the paths at which archives were written. The journal goes into every
// bundle, so it gets only their names. Each path has a file of its own, so that an
// older copy which is put over the repository hides none from an erasure.
const placesDir = chain.UnsharedDir + "/archives"

// place is where an archive was written, and by the repository in which directory.
type place struct {
	Path string `json:"path"`
	Home string `json:"home"`
}

func (p place) file() string { return placesDir + "/" + objects.Sum([]byte(p.Path)).String() }

// places returns them in order of path.
func places(s *store.Store) (places []place, err error) {
	err = disk.Walk(s.Files().FS, placesDir, func(name string, _ int64) error {
		var p place
		err := s.Files().ReadUnshared(name, &p)
		places = append(places, p)
		return err
	})
	slices.SortFunc(places, func(a, b place) int { return strings.Compare(a.Path, b.Path) })
	return places, err
}

// borrowed returns the archives of another directory that this one is a copy of.
func borrowed(s *store.Store, places []place) (paths []string) {
	own, _ := os.Stat(s.Dir()) // nil is the same as no file
	for _, p := range places {
		if home, err := os.Stat(p.Home); err == nil && !os.SameFile(own, home) && local.IdentityOf(p.Home) == local.IdentityOf(s.Dir()) {
			paths = append(paths, p.Path)
		}
	}
	return paths
}

// placesOf returns the paths of the archives that a journal names, and the bare
// name of one whose place is not known. The first release journaled whole paths.
func placesOf(journaled []string, places []place) (paths []string) {
	for _, file := range journaled {
		var found []string
		for _, p := range places {
			if filepath.Base(p.Path) == file {
				found = append(found, p.Path)
			}
		}
		if len(found) == 0 || strings.ContainsAny(file, `/\`) {
			found = []string{file}
		}
		for _, path := range found {
			if !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// Holding runs work as the only one who writes this repository's
// archives. Its lock comes before all others.
func Holding(s *store.Store, work func() error) error {
	if err := s.Reader().RefuseMirror(); err != nil {
		return err
	}
	return store.Holding(s.Files().FS, chain.LocksDir+"/archives", store.Exclusive, s.Patience(), work)
}

// Record journals a sealed shard's archive, which the caller has read back.
// The caller holds the archives.
func Record(s *store.Store, shard, path string) error {
	return s.AsAdmin(store.Shared, shard, "archiving", func(a store.AdminTail) error {
		written := place{path, s.Dir()}
		if err := s.Files().WriteUnshared(written.file(), written); err != nil {
			return err
		}
		name := filepath.Base(path)
		if slices.Contains(a.State.History(shard).Archives, name) {
			return nil
		}
		_, err := s.RecordOne(a.Key, &journal.Archive{Shard: shard, File: name})
		return err
	})
}

// Lifecycle is what the journal says of a sealed shard.
type Lifecycle struct {
	journal.Tombstone
	Phase journal.Phase
	// Pruned means that the shard's data is not in this repository, on the record.
	Pruned bool
	// Archives are paths, or only a name where the place is not known.
	Archives []string
	// Borrowed are archives of the repository that this directory is a copy of.
	Borrowed []string
	Erased   []verdict.Range
	// Cut means that it was truncated after it was sealed, so an archive holds more.
	Cut bool
}

// Sealed returns every sealed shard, by name.
func Sealed(s *store.Store) (sealed []Lifecycle, err error) {
	r, err := s.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	places, err := places(s)
	if err != nil {
		return nil, err
	}
	borrowed := borrowed(s, places)
	for _, name := range r.Shards() {
		if known, history := r.Shard(name), r.History(name); history.Tombstone != nil {
			gone, err := s.Reader().PrunedAway(known)
			if err != nil {
				return nil, err
			}
			sealed = append(sealed, Lifecycle{*history.Tombstone, known.Phase, gone, placesOf(history.Archives, places), slices.Clone(borrowed), history.Erased, known.Final != history.Tombstone.Size})
		}
	}
	return sealed, r.Err()
}
