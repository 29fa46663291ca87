package verify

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
}

// Path returns the checkpoint's file.
func (n AnchorName) Path() string { return chain.AnchorsDir + "/" + n.stem + checkpointExt }

func (n AnchorName) has(ext string) bool {
	return slices.ContainsFunc(n.Attached, func(name string) bool { return path.Ext(name) == ext })
}

func (n AnchorName) kindsOfEvidence() int {
	return len(slices.DeleteFunc([]string{cosignatureExt, tokenExt}, func(ext string) bool { return !n.has(ext) }))
}

// parseAnchorName returns the size and stem in the name of a file of anchors/.
func parseAnchorName(name string) (n AnchorName, ok bool) {
	isDigest := func(s string) bool { return len(s) == nameDigits && strings.Trim(s, "0123456789abcdef") == "" }
	n.stem, name, _ = strings.Cut(name, ".")
	digits, digest, _ := strings.Cut(n.stem, "-")
	own, ext, _ := strings.Cut(name, ".")
	size, err := strconv.ParseUint(digits, 10, 53)
	n.Size = size
	return n, err == nil && len(digits) == nameDigits && isDigest(digest) &&
		("."+name == checkpointExt || isDigest(own) && ("."+ext == cosignatureExt || "."+ext == tokenExt))
}

// ListAnchors returns the stored checkpoints, largest first, and any other files.
func (rd *Reader) ListAnchors() (names []AnchorName, strays []string, err error) {
	entries, err := disk.List(rd.Files.FS, chain.AnchorsDir)
	for _, entry := range slices.Backward(entries) {
		file := chain.AnchorsDir + "/" + entry.Name()
		n, ok := parseAnchorName(entry.Name())
		if !ok {
			strays = append(strays, file)
			continue
		}
		if len(names) == 0 || names[len(names)-1].stem != n.stem {
			names = append(names, n)
		}
		if last := &names[len(names)-1]; file != last.Path() {
			last.Attached = append(last.Attached, file)
		}
	}
	return names, strays, err
}

// readAnchorFile returns a file that still has the bytes that its name gives.
func (rd *Reader) readAnchorFile(name string) ([]byte, error) {
	data, err := disk.ReadFile(rd.Files.FS, name, maxAnchorFile)
	switch {
	case disk.Missing(err):
		return nil, fault.Damaged("the file is missing")
	case err == nil && !strings.HasSuffix(name, nameDigest(data)+path.Ext(name)):
		return nil, fault.Damaged("the file's bytes do not match the digest in its name")
	}
	return data, err
}

func (rd *Reader) writeAnchorFile(name string, data []byte) error {
	if err := disk.MakeDir(rd.Files.FS, chain.AnchorsDir); err != nil {
		return err
	}
	if stored, err := rd.readAnchorFile(name); err == nil && bytes.Equal(stored, data) {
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
