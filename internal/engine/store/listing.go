package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
)

// MaxListing bounds the file at a [ListingPath].
const MaxListing = 64 << 20

// ListingPath returns the file that names, one to a line, what a client of a web
// server cannot guess about a directory: a shard's closed packs, or the anchors.
// It is a hint, so it is not synced, and a failure to write it is no failure.
func ListingPath(dir string) (name string, listed bool) {
	return path.Join(cacheDir, "list", dir), dir == anchorsDir || path.Dir(dir) == packsDir
}

// announce adds a file to its directory's listing, in a time that does not grow with that.
func (s *Files) announce(file string) {
	name, _ := ListingPath(path.Dir(file))
	if listing, err := disk.Open(s.FS, name, os.O_WRONLY|os.O_CREATE|os.O_APPEND); err == nil {
		_, _ = listing.Write([]byte("\n" + path.Base(file))) // the newline ends a torn line
		disk.Close(listing)
	}
}

// relist writes a directory's listing anew.
func (s *Files) relist(dir string) {
	name, _ := ListingPath(dir)
	entries, err := disk.List(s.FS, dir)
	var text []byte
	for _, entry := range entries {
		if _, closed := parsePackName("", entry.Name()); closed || dir == anchorsDir {
			text = append(append(text, '\n'), entry.Name()...)
		}
	}
	if old, _ := disk.ReadFile(s.FS, name, MaxListing); err == nil && !bytes.Equal(old, text) {
		_ = disk.WriteCache(s.FS, name, text)
	}
}

// Unlisted describes the first pinned entry that no listed pack holds, or is "".
// Where directories cannot be listed, that says nothing about the entry itself.
func (s *View) Unlisted() (string, error) {
	if gap, err := s.unlistedIn(journal.ShardState{Name: journal.Shard}); gap != "" || err != nil {
		return gap, err
	}
	r, err := s.replaySteadily()
	if err != nil {
		return "", err
	}
	for _, shard := range r.Shards() {
		if gap, err := s.unlistedIn(r.Shard(shard)); gap != "" || err != nil {
			return gap, err
		}
	}
	return "", nil
}

func (s *Files) unlistedIn(known journal.ShardState) (string, error) {
	line, err := pin.Last(s.FS, known.Name)
	if known.Pruned || disk.Missing(err) || errors.Is(err, fault.ErrDamaged) {
		return "", nil
	}
	open, openErr := s.openOpenPack(known.Name)
	defer open.close()
	l, listErr := s.listPacks(known.Name)
	if err = errors.Join(err, openErr, listErr); err != nil {
		return "", err
	}
	var next uint64
	for _, p := range l.closed {
		if p.first <= next {
			next = p.end
		}
	}
	if next >= line.Size || open != nil && (open.first <= next || open.first == unbounded) {
		return "", nil
	}
	return fmt.Sprintf("no listed pack holds entry %d of shard %q", next, known.Name), nil
}
