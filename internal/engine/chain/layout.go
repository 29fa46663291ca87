package chain

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// The names in a repository.
const (
	FormatFile    = "format"
	FormatText    = "dsm repository, format 1\n"
	PacksDir      = "packs"
	PinsDir       = "pins"
	RefsDir       = "refs"
	BlobsDir      = "objects"
	AnchorsDir    = "anchors"
	LocksDir      = "locks"
	CacheDir      = "cache"
	QuarantineDir = "quarantine"
	// UnsharedDir holds what the home must remember and no mirror, bundle or archive may carry.
	UnsharedDir = "unshared"
	// MirrorFile is in a mirror, and not in a home.
	MirrorFile     = "mirror"
	ConflictsDir   = "conflicts"
	RemotesFile    = "remotes"
	IgnoreFile     = ".gitignore"
	AttributesFile = ".gitattributes"
	SnapshotFile   = CacheDir + "/journal"
	OutgoingDir    = CacheDir + "/outgoing"
	PushLock       = LocksDir + "/push"

	// OpenPackName sorts after the closed ones, so a shell's *.pack is in order.
	OpenPackName = "open.pack"
)

// BundleFormat is a bundle's file "format". It keeps an unpacked one from being
// opened as a repository.
const BundleFormat = "dsm bundle, format 1\n"

// TopLevel are the names at the top of every repository.
var TopLevel = []string{FormatFile, PacksDir, PinsDir, RefsDir, BlobsDir, AnchorsDir, LocksDir, CacheDir, QuarantineDir, UnsharedDir, disk.TempDir}

// SyncFiles are the names at the top of a repository that belong to mirrors and pushes.
var SyncFiles = []string{MirrorFile, overlay.Dir, ConflictsDir, RemotesFile}

// OwnName reports whether dsm makes a file of this name at the top of a repository.
func OwnName(name string) bool {
	return slices.Contains(TopLevel, name) || slices.Contains(SyncFiles, name) || name == IgnoreFile || name == AttributesFile
}

// Shared reports whether a path is among those that a copy is made from. The
// rest, such as the quarantine, is never served.
func Shared(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	return path.Clean(name) == name && !strings.Contains(name, `\`) &&
		slices.Contains([]string{FormatFile, PacksDir, PinsDir, RefsDir, BlobsDir, AnchorsDir}, first)
}

// Shown adds to [Shared] what a verdict on a mirror rests on.
func Shown(name string) bool {
	return Shared(name) || name == MirrorFile || name == ConflictsDir ||
		path.Dir(name) == ConflictsDir && path.Clean(name) == name && !strings.Contains(name, `\`)
}

// PackDir returns the directory of a shard's packs.
func PackDir(shard string) string { return PacksDir + "/" + shard }

// OpenPackPath returns the file that takes a shard's appends.
func OpenPackPath(shard string) string { return PackDir(shard) + "/" + OpenPackName }

// BlobID returns the ID that a file's name promises, if it is a blob's.
func BlobID(name string) (objects.ID, bool) {
	id, err := objects.ParseID(strings.ReplaceAll(strings.TrimPrefix(name, BlobsDir), "/", ""))
	return id, err == nil && objects.BlobPath(id) == name
}

// QuarantinedBlob returns where a clone keeps an attachment that only cut entries use. It is neither read nor served.
func QuarantinedBlob(shard string, id objects.ID) string {
	return path.Join(QuarantineDir, shard, objects.BlobPath(id))
}

// IsQuarantinedBlob tells such a file from the quarantine's packs.
func IsQuarantinedBlob(shard, name string) bool {
	return strings.HasPrefix(name, path.Join(QuarantineDir, shard, BlobsDir)+"/")
}

// RefuseInside refuses an output, which need not exist yet, that lies in any
// repository. It could replace evidence there, or be removed by a prune.
func RefuseInside(output string) error {
	resolved, err := disk.RealPath(output)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", output, err)
	}
	for dir := resolved; ; dir = filepath.Dir(dir) {
		// Either sign will do, since a damaged repository needs the care most.
		for _, sign := range []string{PacksDir, PinsDir} {
			if _, err := os.Lstat(filepath.Join(dir, sign, journal.Shard)); err == nil {
				return fault.Invalid("%s is inside the repository %s", output, dir).WithHint("name a place outside it")
			}
		}
		if dir == filepath.Dir(dir) {
			return nil
		}
	}
}

// PackName is a pack that takes no more appends. Its name gives its entries.
type PackName struct {
	Shard      string
	First, End uint64
	Bytes      int64
}

func (p PackName) stem() string {
	if p.End == seqs.Unbounded { // the open pack, as the source of a rewrite
		return strings.TrimSuffix(OpenPackPath(p.Shard), ".pack")
	}
	return fmt.Sprintf("%s/%016d-%016d", PackDir(p.Shard), p.First, p.End-1)
}

// Path returns the pack's file.
func (p PackName) Path() string { return p.stem() + ".pack" }

// IndexPath returns the file of its index.
func (p PackName) IndexPath() string { return p.stem() + ".idx" }

// ParsePackName reads the base name of a closed pack.
func ParsePackName(shard, name string) (PackName, bool) {
	const digits = 16
	stem, isPack := strings.CutSuffix(name, ".pack")
	if !isPack || len(stem) != 2*digits+1 || stem[digits] != '-' {
		return PackName{}, false
	}
	first, err1 := strconv.ParseUint(stem[:digits], 10, 53)
	last, err2 := strconv.ParseUint(stem[digits+1:], 10, 53)
	return PackName{Shard: shard, First: first, End: last + 1}, err1 == nil && err2 == nil && first <= last
}

// listing is a shard's directory of packs.
type listing struct {
	Closed []PackName
	// Leftover packs lie wholly inside another, as after a crash in gc. Nothing reads them.
	Leftover []PackName
	// others are the paths of indexes, the open pack and strays.
	others []string
	Bytes  int64
}

// ListPacks lists a shard's directory.
func (files *Files) ListPacks(shard string) (*listing, error) {
	entries, err := disk.List(files.FS, PackDir(shard))
	if err != nil {
		return nil, err
	}
	l := new(listing)
	var all []PackName
	for _, entry := range entries {
		l.Bytes += entry.Size()
		if p, ok := ParsePackName(shard, entry.Name()); ok {
			p.Bytes = entry.Size()
			all = append(all, p)
		} else {
			l.others = append(l.others, path.Join(PackDir(shard), entry.Name()))
		}
	}
	slices.SortFunc(all, func(a, b PackName) int { return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.End, a.End)) })
	for _, p := range all {
		if n := len(l.Closed); n > 0 && p.End <= l.Closed[n-1].End {
			l.Leftover = append(l.Leftover, p)
		} else {
			l.Closed = append(l.Closed, p)
		}
	}
	return l, nil
}

// From returns the closed packs that hold seq or anything later.
func (l *listing) From(seq uint64) []PackName {
	i, _ := slices.BinarySearchFunc(l.Closed, seq+1, func(p PackName, end uint64) int { return cmp.Compare(p.End, end) })
	return l.Closed[i:]
}

// NamesOnDisk returns the shards, other than the journal, that any file speaks of.
func (files *Files) NamesOnDisk() (names []string, err error) {
	for _, dir := range []string{PinsDir, RefsDir, PacksDir} {
		listed, err := disk.Names(files.FS, dir)
		if err != nil {
			return nil, err
		}
		slices.Sort(names)
		known := names
		for _, name := range listed {
			if _, found := slices.BinarySearch(known, name); found || name == journal.Shard || objects.CheckShardName(name) != nil {
				continue
			}
			if dir == PacksDir {
				if info, err := files.FS.Lstat(PackDir(name)); err == nil && info.Mode().IsRegular() {
					continue // such as a file manager leaves
				}
			}
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Packs returns the paths of all packs, read or not.
func (l *listing) Packs() (names []string) {
	for _, p := range slices.Concat(l.Closed, l.Leftover) {
		names = append(names, p.Path())
	}
	return append(names, slices.DeleteFunc(slices.Clone(l.others), func(name string) bool { return path.Base(name) != OpenPackName })...)
}

// Strays returns the files that are neither a pack nor a listed pack's index.
func (l *listing) Strays() []string {
	indexes := map[string]bool{}
	for _, p := range slices.Concat(l.Closed, l.Leftover) {
		indexes[p.IndexPath()] = true
	}
	return slices.DeleteFunc(slices.Clone(l.others), func(name string) bool { return indexes[name] || path.Base(name) == OpenPackName })
}

// MaxListing bounds the file at a [ListingPath].
const MaxListing = 64 << 20

// ListingPath returns the file that names, one to a line, what a client of a web
// server cannot guess about a directory: a shard's closed packs, or the anchors.
// It is a hint, so it is not synced, and a failure to write it is no failure.
func ListingPath(dir string) (name string, listed bool) {
	return path.Join(CacheDir, "list", dir), dir == AnchorsDir || dir == ConflictsDir || path.Dir(dir) == PacksDir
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
		if _, closed := ParsePackName("", entry.Name()); closed || path.Dir(dir) != PacksDir {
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
	defer open.Close() //nolint:staticcheck // it accepts nil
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
