package seal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/repo"
)

// sealedWith returns the sealed shards, each with those of the named archives that
// are its own. A name is that of a file, or of a directory that holds archives.
func sealedWith(s *store.Store, named []string) ([]archive.Lifecycle, error) {
	sealed, err := archive.Sealed(s)
	if err != nil {
		return nil, err
	}
	for _, name := range named {
		if name == "" {
			return nil, fault.Invalid("--archive cannot be empty")
		}
		found := false
		for i := range sealed {
			path, err := archiveAt(name, sealed[i])
			if err != nil {
				return nil, err
			}
			sealed[i].Borrowed = slices.DeleteFunc(sealed[i].Borrowed, func(other string) bool { return other == path })
			if found = found || path != ""; path != "" && !slices.Contains(sealed[i].Archives, path) {
				sealed[i].Archives = append(sealed[i].Archives, path)
			}
		}
		if !found {
			return nil, fault.NotFound("there is no archive of a sealed shard of this repository at %s", name).WithHint("list their names with: dsm sealed")
		}
	}
	return sealed, nil
}

// archiveAt returns the absolute path of a shard's archive at name, or "".
func archiveAt(name string, l archive.Lifecycle) (string, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, archive.Name(l.Tombstone))
	}
	if !atHand(path) {
		return "", nil
	} else if filepath.Base(path) == archive.Name(l.Tombstone) { // damaged or not
		return path, nil
	}
	a, err := archive.Open(path)
	if errors.Is(err, fault.ErrDamaged) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer disk.Close(a)
	if a.Shard != l.Shard {
		return "", nil
	}
	return path, nil
}

// atHand is false for a bare name, which stands for an archive whose place is not known.
func atHand(path string) bool {
	_, err := os.Stat(path)
	return filepath.IsAbs(path) && !disk.Missing(err)
}

// canRewrite is false after a truncation, since today's journal contradicts the archive.
// An erasure that is tried on a copy must not reach the original's archives.
func canRewrite(l archive.Lifecycle, path string) bool {
	return atHand(path) && !l.Cut && !slices.Contains(l.Borrowed, path)
}

// Finish does what an [Erase] had to leave, after a crash or beside damage: it removes
// attachments, and rewrites the archives that are where they were written. It does the
// latter for one shard, or for all if shard is "".
func Finish(ctx context.Context, r *repo.Repo, shard string) (rewritten []Rewritten, err error) {
	s := (*store.Store)(r)
	sealed, err := archive.Sealed(s)
	if err == nil {
		_, err = s.RemoveOwedBlobs()
	}
	for _, l := range sealed {
		if shard != "" && shard != l.Shard || len(l.Erased) == 0 {
			continue
		}
		paths, _, failure := scrubArchives(ctx, s, l)
		for _, path := range paths {
			rewritten = append(rewritten, Rewritten{l.Shard, path})
		}
		err = errors.Join(err, failure)
	}
	return rewritten, err
}

// Rewritten names an archive that has lost erased bodies.
type Rewritten struct{ Shard, Path string }

// scrubArchives goes on past a failure. It returns the archives that it rewrote,
// and those that may still hold an erased body.
func scrubArchives(ctx context.Context, s *store.Store, l archive.Lifecycle) (rewritten, left []string, err error) {
	for _, path := range l.Archives {
		if !canRewrite(l, path) {
			left = append(left, path)
			continue
		}
		var changed bool
		var failure error
		if len(l.Erased) > 0 {
			failure = archive.Holding(s, func() (err error) { changed, err = scrubArchive(ctx, s, l, path); return err })
		}
		if failure != nil {
			left = append(left, path)
			err = errors.Join(err, fault.Refused("the erasure is on record, but the archive %s may still hold what was erased: %w", path, failure).
				WithHint("%s; then run: dsm erase %s@%d --archive %s --reason TEXT",
					cmp.Or(fault.Hint(failure), "mend that, or put a sound copy in its place"), l.Shard, l.Erased[0].First, text.Shell(path)))
		} else if changed {
			rewritten = append(rewritten, path)
		}
	}
	return rewritten, left, err
}

// scrubArchive follows a link, since replacing the link would leave the file.
func scrubArchive(ctx context.Context, s *store.Store, l archive.Lifecycle, path string) (bool, error) {
	target, err := disk.RealPath(path)
	if err != nil {
		return false, disk.ExplainUnreadable(path, err)
	}
	return archive.Scrub(ctx, s, l, disk.Dir(filepath.Dir(target)), filepath.Base(target))
}

// openSound opens the first of a shard's archives that is at hand and verifies.
func openSound(ctx context.Context, l archive.Lifecycle) (*archive.Archive, error) {
	var failure error = fault.NotFound("shard %q was pruned, and no archive of it is at hand to search", l.Shard).
		WithHint("name it with --archive PATH, or give each entry as %s@SEQ", l.Shard)
	for _, path := range l.Archives {
		if !atHand(path) {
			continue
		}
		a, err := archive.Open(path)
		if err == nil {
			if err = a.CheckIsOf(ctx, l.Tombstone); err == nil {
				return a, nil
			}
			disk.Close(a)
		}
		failure = fmt.Errorf("%s: %w", path, err)
	}
	return nil, failure
}
