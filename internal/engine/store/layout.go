package store

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// The names in a repository.
const (
	formatFile    = "format"
	formatText    = "dsm repository, format 1\n"
	packsDir      = "packs"
	pinsDir       = "pins"
	refsDir       = "refs"
	blobsDir      = "objects"
	anchorsDir    = "anchors"
	locksDir      = "locks"
	cacheDir      = "cache"
	quarantineDir = "quarantine"
	// unsharedDir holds what the home must remember and no mirror, bundle or archive may carry.
	unsharedDir = "unshared"
	// MirrorFile is in a mirror, and not in a home.
	MirrorFile     = "mirror"
	conflictsDir   = "conflicts"
	remotesFile    = "remotes"
	ignoreFile     = ".gitignore"
	attributesFile = ".gitattributes"
	snapshotFile   = cacheDir + "/journal"
	outgoingDir    = cacheDir + "/outgoing"
	pushLock       = locksDir + "/push"

	// The open pack sorts after the closed ones, so a shell's *.pack is in order.
	openPackName = "open.pack"
)

var topLevel = []string{formatFile, packsDir, pinsDir, refsDir, blobsDir, anchorsDir, locksDir, cacheDir, quarantineDir, unsharedDir, disk.TempDir}

func packDir(shard string) string      { return packsDir + "/" + shard }
func openPackPath(shard string) string { return packDir(shard) + "/" + openPackName }

// closedPack is a pack that takes no more appends. Its name gives its entries.
type closedPack struct {
	shard      string
	first, end uint64
	size       int64
}

func (p closedPack) stem() string {
	if p.end == unbounded { // the open pack, as the source of a rewrite
		return strings.TrimSuffix(openPackPath(p.shard), ".pack")
	}
	return fmt.Sprintf("%s/%016d-%016d", packDir(p.shard), p.first, p.end-1)
}
func (p closedPack) path() string      { return p.stem() + ".pack" }
func (p closedPack) indexPath() string { return p.stem() + ".idx" }

func parsePackName(shard, name string) (closedPack, bool) {
	const digits = 16
	stem, isPack := strings.CutSuffix(name, ".pack")
	if !isPack || len(stem) != 2*digits+1 || stem[digits] != '-' {
		return closedPack{}, false
	}
	first, err1 := strconv.ParseUint(stem[:digits], 10, 53)
	last, err2 := strconv.ParseUint(stem[digits+1:], 10, 53)
	return closedPack{shard: shard, first: first, end: last + 1}, err1 == nil && err2 == nil && first <= last
}

// listing is a shard's directory of packs.
type listing struct {
	closed []closedPack
	// leftover packs lie wholly inside another, as after a crash in gc. Nothing reads them.
	leftover []closedPack
	// others are the paths of indexes, the open pack and strays.
	others []string
	bytes  int64
}

func (s *Files) listPacks(shard string) (*listing, error) {
	entries, err := disk.List(s.FS, packDir(shard))
	if err != nil {
		return nil, err
	}
	l := new(listing)
	var all []closedPack
	for _, entry := range entries {
		l.bytes += entry.Size()
		if p, ok := parsePackName(shard, entry.Name()); ok {
			p.size = entry.Size()
			all = append(all, p)
		} else {
			l.others = append(l.others, path.Join(packDir(shard), entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b closedPack) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(b.end, a.end)) })
	for _, p := range all {
		if n := len(l.closed); n > 0 && p.end <= l.closed[n-1].end {
			l.leftover = append(l.leftover, p)
		} else {
			l.closed = append(l.closed, p)
		}
	}
	return l, nil
}

// from returns the closed packs that hold seq or anything later.
func (l *listing) from(seq uint64) []closedPack {
	i, _ := slices.BinarySearchFunc(l.closed, seq+1, func(p closedPack, end uint64) int { return cmp.Compare(p.end, end) })
	return l.closed[i:]
}

// namesOnDisk returns the shards, other than the journal, that any file speaks of.
func (s *Files) namesOnDisk() (names []string, err error) {
	for _, dir := range []string{pinsDir, packsDir, refsDir} {
		entries, err := disk.List(s.FS, dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if dir == packsDir && entry.Mode().IsRegular() {
				continue // such as a file manager leaves
			}
			if name := entry.Name(); name != journal.Shard && objects.CheckShardName(name) == nil {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// packs returns the paths of all packs, read or not.
func (l *listing) packs() (names []string) {
	for _, p := range slices.Concat(l.closed, l.leftover) {
		names = append(names, p.path())
	}
	return append(names, slices.DeleteFunc(slices.Clone(l.others), func(name string) bool { return path.Base(name) != openPackName })...)
}

// strays returns the files that are neither a pack nor a listed pack's index.
func (l *listing) strays() []string {
	indexes := map[string]bool{}
	for _, p := range slices.Concat(l.closed, l.leftover) {
		indexes[p.indexPath()] = true
	}
	return slices.DeleteFunc(slices.Clone(l.others), func(name string) bool { return indexes[name] || path.Base(name) == openPackName })
}
