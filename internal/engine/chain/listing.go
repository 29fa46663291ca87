package chain

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/pin"
)

// MaxListing bounds the file at a [ListingPath].
const MaxListing = 64 << 20

// ListingPath returns the file that names, one to a line, what a client of a web
// server cannot guess about a directory: a shard's closed packs, or the anchors.
// It is a hint, so it is not synced, and a failure to write it is no failure.
func ListingPath(dir string) (name string, listed bool) {
	return path.Join(CacheDir, "list", dir), dir == AnchorsDir || path.Dir(dir) == PacksDir
}

// Announce adds a file to its directory's listing, in a time that does not grow with that.
func (files *Files) Announce(file string) {
	name, _ := ListingPath(path.Dir(file))
	if listing, err := disk.Open(files.FS, name, os.O_WRONLY|os.O_CREATE|os.O_APPEND); err == nil {
		_, _ = listing.Write([]byte("\n" + path.Base(file))) // the newline ends a torn line
		disk.Close(listing)
	}
}

// Relist writes a directory's listing anew.
func (files *Files) Relist(dir string) {
	name, _ := ListingPath(dir)
	entries, err := disk.List(files.FS, dir)
	var text []byte
	for _, entry := range entries {
		if _, closed := ParsePackName("", entry.Name()); closed || dir == AnchorsDir {
			text = append(append(text, '\n'), entry.Name()...)
		}
	}
	if old, _ := disk.ReadFile(files.FS, name, MaxListing); err == nil && !bytes.Equal(old, text) {
		_ = disk.WriteCache(files.FS, name, text)
	}
}

// UnlistedIn describes the first pinned entry of a shard that no listed pack holds, or is "".
func (files *Files) UnlistedIn(known journal.ShardState) (string, error) {
	line, err := pin.Last(files.FS, known.Name)
	if known.Pruned || disk.Missing(err) || errors.Is(err, fault.ErrDamaged) {
		return "", nil
	}
	open, openErr := files.OpenOpenPack(known.Name)
	defer open.Close()
	l, listErr := files.ListPacks(known.Name)
	if err = errors.Join(err, openErr, listErr); err != nil {
		return "", err
	}
	var next uint64
	for _, p := range l.Closed {
		if p.First <= next {
			next = p.End
		}
	}
	if next >= line.Size || open != nil && (open.First <= next || open.First == seqs.Unbounded) {
		return "", nil
	}
	return fmt.Sprintf("no listed pack holds entry %d of shard %q", next, known.Name), nil
}
