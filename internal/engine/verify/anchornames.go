package verify

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/objects"
)

// A file of anchors/ never changes, and its name ends in a digest of its bytes:
//
//	SIZE-DIGEST.checkpoint     the signed note
//	SIZE-DIGEST.DIGEST.cosig   a witness's key and its signature line
//	SIZE-DIGEST.DIGEST.tsr     an RFC 3161 reply
const (
	checkpointExt  = ".checkpoint"
	cosignatureExt = ".cosig"
	tokenExt       = ".tsr"

	nameDigits    = 16
	maxAnchorFile = 1 << 20
)

var (
	errAnchorMissing error = fault.Damaged("the file is missing")
	errAnchorAltered error = fault.Damaged("the file's bytes do not match the digest in its name")
)

func nameDigest(data []byte) string {
	sum := objects.Sum(data)
	return hex.EncodeToString(sum[:nameDigits/2])
}

// AnchorName is what the directory says of one checkpoint.
type AnchorName struct {
	Size uint64
	stem string
	// Attached are the paths of its cosignatures and tokens.
	Attached []string

	// roll is the path of the roll that it came from, and rolled what that holds, by path.
	roll   string
	rolled map[string][]byte
	// damage is set in a name that stands for a roll which cannot be read.
	damage error
}

// Path returns the checkpoint's file, as it is named while it is loose.
func (n AnchorName) Path() string { return chain.AnchorsDir + "/" + n.stem + checkpointExt }

// place returns the file on the disk that holds one of its files.
func (n AnchorName) place(file string) string {
	if n.rolled[file] != nil || n.damage != nil {
		return n.roll
	}
	return file
}

// bare leaves out the evidence.
func (n AnchorName) bare() AnchorName {
	n.Attached = nil
	return n
}

func (n AnchorName) has(ext string) bool {
	return slices.ContainsFunc(n.Attached, func(name string) bool { return path.Ext(name) == ext })
}

func (n AnchorName) kindsOfEvidence() int {
	return len(slices.DeleteFunc([]string{cosignatureExt, tokenExt}, func(ext string) bool { return !n.has(ext) }))
}

func isDigest(s string) bool {
	return len(s) == nameDigits && strings.Trim(s, "0123456789abcdef") == ""
}

func parseSize(digits string) (uint64, bool) {
	size, err := strconv.ParseUint(digits, 10, 53)
	return size, err == nil && len(digits) == nameDigits
}

// parseAnchorName returns the size and stem in the name of a file of anchors/.
func parseAnchorName(name string) (n AnchorName, ok bool) {
	n.stem, name, _ = strings.Cut(name, ".")
	digits, digest, _ := strings.Cut(n.stem, "-")
	own, ext, _ := strings.Cut(name, ".")
	n.Size, ok = parseSize(digits)
	return n, ok && isDigest(digest) &&
		("."+name == checkpointExt || isDigest(own) && ("."+ext == cosignatureExt || "."+ext == tokenExt))
}

// AnchorList is the directory anchors/ at one time. Checkpoints and rolls come largest first.
type AnchorList struct {
	Loose  []AnchorName
	Rolls  []RollName
	Strays []string
}

// ListAnchors reads only names.
func (rd *Reader) ListAnchors() (AnchorList, error) {
	names, err := disk.Names(rd.Files.FS, chain.AnchorsDir)
	return listOf(names), err
}

// listOf takes sorted names.
func listOf(names []string) (l AnchorList) {
	for _, name := range slices.Backward(names) {
		file := chain.AnchorsDir + "/" + name
		n, ok := parseAnchorName(name)
		if !ok {
			if roll, ok := parseRollName(name); ok {
				l.Rolls = append(l.Rolls, roll)
			} else {
				l.Strays = append(l.Strays, file)
			}
			continue
		}
		if len(l.Loose) == 0 || l.Loose[len(l.Loose)-1].stem != n.stem {
			l.Loose = append(l.Loose, n)
		}
		if last := &l.Loose[len(l.Loose)-1]; file != last.Path() {
			last.Attached = append(last.Attached, file)
		}
	}
	slices.SortStableFunc(l.Rolls, func(a, b RollName) int { return cmp.Compare(b.last, a.last) })
	return l
}

func (l AnchorList) empty() bool { return len(l.Loose)+len(l.Rolls) == 0 }

// largest returns the size of the largest loose checkpoint, or 0.
func (l AnchorList) largest() uint64 {
	if len(l.Loose) == 0 {
		return 0
	}
	return l.Loose[0].Size
}

func always() bool { return true }

// anchorNames yields the checkpoints of a list, largest first. A roll is read when its
// turn comes, unless unroll then says that the loose ones will do.
func (rd *Reader) anchorNames(l AnchorList, unroll func() bool) iter.Seq2[AnchorName, error] {
	return func(yield func(AnchorName, error) bool) {
		next, rolls := l.Loose, l.Rolls
		for len(next)+len(rolls) > 0 {
			if len(rolls) == 0 || len(next) > 0 && next[0].Size > rolls[0].last {
				if !yield(next[0], nil) {
					return
				}
				next = next[1:]
				continue
			}
			roll := rolls[0]
			if rolls = rolls[1:]; !unroll() {
				continue
			}
			_, names, err := rd.Unroll(roll)
			if errors.Is(err, fault.ErrDamaged) {
				if !yield(AnchorName{Size: roll.last, roll: roll.Path, damage: err}, nil) {
					return
				}
			} else if err != nil {
				yield(AnchorName{}, err)
				return
			}
			next = joinNames(next, names)
		}
	}
}

// joinNames gives each checkpoint once, with all its evidence, wherever that lies.
func joinNames(a, b []AnchorName) (joined []AnchorName) {
	all := slices.Concat(a, b)
	slices.SortStableFunc(all, func(a, b AnchorName) int { return cmp.Compare(b.stem, a.stem) })
	for _, n := range all {
		if len(joined) == 0 || joined[len(joined)-1].stem != n.stem {
			joined = append(joined, n)
			continue
		}
		last := &joined[len(joined)-1]
		rolled := maps.Clone(n.rolled)
		maps.Copy(rolled, last.rolled)
		for _, file := range last.Attached { // a loose file is read as it is, so that damage to it shows
			if last.rolled[file] == nil {
				delete(rolled, file)
			}
		}
		if last.rolled == nil {
			delete(rolled, last.Path())
		}
		last.roll, last.rolled = n.roll, rolled
		last.Attached = slices.Compact(slices.Sorted(slices.Values(slices.Concat(last.Attached, n.Attached))))
	}
	return joined
}

// readAnchorFile returns a checkpoint's file that still has the bytes that its name gives.
func (rd *Reader) readAnchorFile(n AnchorName, file string) (data []byte, err error) {
	if data, err = n.rolled[file], n.damage; data == nil && err == nil {
		data, err = disk.ReadFile(rd.Files.FS, file, maxAnchorFile)
	}
	if disk.Missing(err) {
		data, err = rd.rolledSince(n, file)
	}
	if err == nil && !strings.HasSuffix(file, nameDigest(data)+path.Ext(file)) {
		return nil, errAnchorAltered
	}
	return data, err
}

func (rd *Reader) writeAnchorFile(name string, data []byte) error {
	if err := disk.MakeDir(rd.Files.FS, chain.AnchorsDir); err != nil {
		return err
	}
	if stored, err := disk.ReadFile(rd.Files.FS, name, maxAnchorFile); err == nil && bytes.Equal(stored, data) {
		return disk.SyncDir(rd.Files.FS, chain.AnchorsDir) // whoever wrote it may have died before this
	}
	if err := disk.WriteFile(rd.Files.FS, name, data); err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	rd.Files.Announce(name)
	return nil
}

func checkpointName(size uint64, signed []byte, known []AnchorName) AnchorName {
	n := AnchorName{Size: size, stem: fmt.Sprintf("%0*d-%s", nameDigits, size, nameDigest(signed))}
	if i, found := slices.BinarySearchFunc(known, n.stem, func(other AnchorName, stem string) int { return cmp.Compare(stem, other.stem) }); found {
		return known[i]
	}
	return n
}
