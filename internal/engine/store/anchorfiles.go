package store

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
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

func nameDigest(data []byte) string {
	sum := objects.Sum(data)
	return hex.EncodeToString(sum[:nameDigits/2])
}

// anchorName is what the directory says of one checkpoint.
type anchorName struct {
	size uint64
	stem string
	// attached are the paths of its cosignatures and tokens.
	attached []string
}

func (n anchorName) path() string { return anchorsDir + "/" + n.stem + checkpointExt }

func (n anchorName) has(ext string) bool {
	return slices.ContainsFunc(n.attached, func(name string) bool { return path.Ext(name) == ext })
}

func (n anchorName) kindsOfEvidence() int {
	return len(slices.DeleteFunc([]string{cosignatureExt, tokenExt}, func(ext string) bool { return !n.has(ext) }))
}

// parseAnchorName returns the size and stem in the name of a file of anchors/.
func parseAnchorName(name string) (n anchorName, ok bool) {
	isDigest := func(s string) bool { return len(s) == nameDigits && strings.Trim(s, "0123456789abcdef") == "" }
	n.stem, name, _ = strings.Cut(name, ".")
	digits, digest, _ := strings.Cut(n.stem, "-")
	own, ext, _ := strings.Cut(name, ".")
	size, err := strconv.ParseUint(digits, 10, 53)
	n.size = size
	return n, err == nil && len(digits) == nameDigits && isDigest(digest) &&
		("."+name == checkpointExt || isDigest(own) && ("."+ext == cosignatureExt || "."+ext == tokenExt))
}

// listAnchors returns the stored checkpoints, largest first, and any other files.
func (s *Verifier) listAnchors() (names []anchorName, strays []string, err error) {
	entries, err := disk.List(s.FS, anchorsDir)
	for _, entry := range slices.Backward(entries) {
		file := anchorsDir + "/" + entry.Name()
		n, ok := parseAnchorName(entry.Name())
		if !ok {
			strays = append(strays, file)
			continue
		}
		if len(names) == 0 || names[len(names)-1].stem != n.stem {
			names = append(names, n)
		}
		if last := &names[len(names)-1]; file != last.path() {
			last.attached = append(last.attached, file)
		}
	}
	return names, strays, err
}

// readAnchorFile returns a file that still has the bytes that its name gives.
func (s *Verifier) readAnchorFile(name string) ([]byte, error) {
	data, err := disk.ReadFile(s.FS, name, maxAnchorFile)
	switch {
	case disk.Missing(err):
		return nil, fault.Damaged("the file is missing")
	case err == nil && !strings.HasSuffix(name, nameDigest(data)+path.Ext(name)):
		return nil, fault.Damaged("the file's bytes do not match the digest in its name")
	}
	return data, err
}

func (s *Verifier) writeAnchorFile(name string, data []byte) error {
	if err := disk.MakeDir(s.FS, anchorsDir); err != nil {
		return err
	}
	if stored, err := s.readAnchorFile(name); err == nil && bytes.Equal(stored, data) {
		return disk.SyncDir(s.FS, anchorsDir) // whoever wrote it may have died before this
	}
	if err := disk.WriteFile(s.FS, name, data); err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	s.announce(name)
	return nil
}

func checkpointName(size uint64, signed []byte, known []anchorName) anchorName {
	n := anchorName{size: size, stem: fmt.Sprintf("%0*d-%s", nameDigits, size, nameDigest(signed))}
	if i, found := slices.BinarySearchFunc(known, n.stem, func(other anchorName, stem string) int { return cmp.Compare(stem, other.stem) }); found {
		return known[i]
	}
	return n
}
