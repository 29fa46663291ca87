package fleet

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
)

// projectDir is a repository by its name alone, whatever is left in it.
const projectDir = ".dsm"

// search finds places. It takes whatever has a trace of a repository for one, so that
// damage cannot make a trail drop out of sight.
type search struct {
	store store.Options
	far   *remote.Reader
	found []*place
	// seen has each URL and real path that was reached, and met counts the places, new or not.
	seen map[string]bool
	met  int
}

func (s *search) add(key string, p *place) {
	if s.met++; !s.seen[key] {
		p.store, s.seen[key], s.found = s.store, true, append(s.found, p)
	}
}

func (s *search) fail(name string, err error) { s.add(name, &place{name: name, err: err}) }

func (s *search) root(ctx context.Context, root string) error {
	before := s.met
	if root == "" {
		return fault.Invalid("--repos is empty")
	} else if strings.Contains(root, "://") {
		urls, tars, err := s.far.Repositories(root)
		if errors.Is(err, fault.ErrInvalid) {
			return err
		} else if err != nil {
			s.fail(root, err)
		}
		for _, url := range urls {
			s.add(url, &place{name: url, far: s.far})
		}
		for _, url := range tars {
			s.object(url)
		}
	} else if info, err := os.Stat(root); disk.Missing(err) {
		s.fail(root, fault.NotFound("there is no such folder or file"))
	} else if err != nil {
		s.fail(root, err)
	} else if root = filepath.Clean(root); !info.IsDir() {
		s.file(root, disk.Resolved(root))
	} else {
		s.folder(ctx, root, disk.Resolved(root), 0, map[string]bool{})
	}
	if s.met == before {
		s.fail(root, fault.NotFound("no repository, mirror, bundle or archive is there").WithHint("put one there with: dsm push"))
	}
	return ctx.Err()
}

// folder searches dir, whose real path is given. walked has those under the same root that are done.
func (s *search) folder(ctx context.Context, dir, real string, depth int, walked map[string]bool) {
	if walked[real] || ctx.Err() != nil {
		return
	}
	walked[real] = true
	entries, err := os.ReadDir(dir)
	if err != nil {
		s.fail(dir, err)
		return
	}
	inside := isRepository(dir)
	if inside {
		s.add(real, &place{name: dir})
	}
	for _, entry := range entries {
		name, target := filepath.Join(dir, entry.Name()), filepath.Join(real, entry.Name())
		switch {
		case inside && chain.OwnName(entry.Name()), entry.Name() == ".git", entry.Name() == "lost+found":
		case entry.IsDir():
			s.folder(ctx, name, target, depth+1, walked)
		case entry.Type()&fs.ModeSymlink != 0:
			s.link(ctx, name, depth, walked)
		case entry.Type().IsRegular():
			s.file(name, target)
		}
	}
}

// link follows any link at the top of a root. Further down, where a project's links
// may lead anywhere or nowhere, it follows only one to a repository.
func (s *search) link(ctx context.Context, name string, depth int, walked map[string]bool) {
	switch info, err := os.Stat(name); {
	case err != nil:
		if depth == 0 || filepath.Base(name) == projectDir {
			s.fail(name, err)
		}
	case !info.IsDir():
		s.file(name, disk.Resolved(name))
	case depth == 0 || isRepository(name) || exists(filepath.Join(name, projectDir)):
		s.folder(ctx, name, disk.Resolved(name), depth+1, walked)
	}
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

func isRepository(dir string) bool {
	has := func(name string) bool { return exists(filepath.Join(dir, name)) }
	if filepath.Base(dir) == projectDir || has(pin.Path(journal.Shard)) || has(chain.PackDir(journal.Shard)) || has(chain.MirrorFile) && has(chain.LocksDir) {
		return true
	}
	format, _ := disk.ReadFile(disk.Dir(dir), chain.FormatFile, 80)
	return strings.HasPrefix(string(format), "dsm ")
}

// file takes a tar file that holds a journal, and one named as a tar file that is too damaged to tell.
func (s *search) file(name, real string) {
	named := filepath.Ext(name) == ".tar"
	if !named {
		if info, err := os.Stat(name); err != nil || info.Size() == 0 || info.Size()%readfs.TarHeaderSize != 0 || !archive.IsFile(name) {
			return
		}
	}
	if ours, err := fileHoldsJournal(name); ours || err != nil && named {
		s.add(real, &place{name: name, packed: true})
	}
}

// object is file for one in a bucket.
func (s *search) object(url string) {
	file, size, err := s.far.File(url)
	if disk.Missing(err) {
		s.fail(url, fault.NotFound("there is no such object"))
	} else if err != nil {
		s.fail(url, err)
	} else if ours, err := holdsJournal(file, size); ours || err != nil {
		s.add(url, &place{name: url, packed: true, far: s.far})
	}
}

func fileHoldsJournal(name string) (bool, error) {
	file, size, err := readfs.OpenRegular(name)
	if err != nil {
		return false, err
	}
	defer disk.Close(file)
	return holdsJournal(file, size)
}

func holdsJournal(file io.ReaderAt, size int64) (bool, error) {
	for members, empty := tar.NewReader(io.NewSectionReader(file, 0, size)), true; ; empty = false {
		header, err := members.Next()
		if errors.Is(err, io.EOF) && !empty {
			return false, nil
		} else if err != nil {
			return false, err
		}
		if slices.Contains([]string{"bundle.json", pin.Path(journal.Shard)}, header.Name) || strings.HasPrefix(header.Name, chain.PackDir(journal.Shard)+"/") {
			return true, nil
		}
	}
}

// Holds reports whether a folder is no repository, and has one right under it.
func Holds(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return !isRepository(dir) && slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		name := filepath.Join(dir, entry.Name())
		return entry.Name() != projectDir && (isRepository(name) || exists(filepath.Join(name, projectDir)))
	})
}
