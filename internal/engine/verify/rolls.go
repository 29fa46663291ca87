package verify

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// A roll is older files of anchors/ in one, so that neither the folder nor the disk
// that it takes grows by three files a checkpoint. Nothing is dropped. It never changes:
//
//	FIRST-LAST.DIGEST.tar.zst   the files of checkpoints with sizes from FIRST to LAST
const (
	rollExt = ".tar.zst"
	// RollSize is how many checkpoints make a roll, and looseAnchors how many stay out of it.
	RollSize     = 256
	looseAnchors = 32
	maxUnrolled  = 32 << 20
)

// RollName is what the directory says of a roll.
type RollName struct {
	Path        string
	first, last uint64
}

func parseRollName(name string) (r RollName, ok bool) {
	stem, isRoll := strings.CutSuffix(name, rollExt)
	sizes, digest, _ := strings.Cut(stem, ".")
	from, to, _ := strings.Cut(sizes, "-")
	first, firstOK := parseSize(from)
	last, lastOK := parseSize(to)
	return RollName{chain.AnchorsDir + "/" + name, first, last}, isRoll && firstOK && lastOK && isDigest(digest)
}

// Unroll returns a roll's bytes, and the checkpoints in it, largest first.
func (rd *Reader) Unroll(r RollName) (stored []byte, names []AnchorName, err error) {
	if stored, err = disk.ReadFile(rd.Files.FS, r.Path, maxAnchorFile); disk.Missing(err) {
		return nil, nil, errAnchorMissing
	} else if err != nil {
		return nil, nil, err
	} else if !strings.HasSuffix(r.Path, nameDigest(stored)+rollExt) {
		return nil, nil, errAnchorAltered
	}
	files, err := unpackRoll(stored)
	if err != nil {
		return nil, nil, fault.Damaged("the file cannot be unpacked: %s", err.Error())
	}
	var members []string
	for _, file := range slices.Sorted(maps.Keys(files)) {
		members = append(members, strings.TrimPrefix(file, chain.AnchorsDir+"/"))
	}
	list := listOf(members)
	for i := range list.Loose {
		n := &list.Loose[i]
		if n.roll, n.rolled = r.Path, files; n.Size < r.first || n.Size > r.last || files[n.Path()] == nil {
			list.Strays = append(list.Strays, n.Path())
		}
	}
	if len(list.Strays)+len(list.Rolls) > 0 {
		return nil, nil, fault.Damaged("the file holds more than the checkpoints that its name gives, with their evidence")
	}
	return stored, list.Loose, nil
}

func unpackRoll(stored []byte) (map[string][]byte, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxUnrolled))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	plain, err := decoder.DecodeAll(stored, nil)
	if err != nil {
		return nil, err
	}
	files, total := map[string][]byte{}, int64(0)
	for members := tar.NewReader(bytes.NewReader(plain)); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		file := chain.AnchorsDir + "/" + header.Name
		if total += header.Size; header.Typeflag != tar.TypeReg || header.Size > maxAnchorFile || total > maxUnrolled || files[file] != nil {
			return nil, fmt.Errorf("the member %q is repeated, too large or no plain file", header.Name)
		}
		if files[file], err = io.ReadAll(members); err != nil {
			return nil, err
		}
	}
}

// packRoll returns nil if the anchors are too large for one roll.
func packRoll(anchors []*Anchor) ([]byte, error) {
	var plain bytes.Buffer
	members := tar.NewWriter(&plain)
	for _, a := range anchors {
		for _, file := range a.Files {
			if err := members.WriteHeader(&tar.Header{Name: path.Base(file.Path), Mode: 0o644, Size: int64(len(file.Data)), Format: tar.FormatUSTAR}); err != nil {
				return nil, err
			}
			if _, err := members.Write(file.Data); err != nil {
				return nil, err
			}
		}
	}
	if err := members.Close(); err != nil || plain.Len() > maxUnrolled {
		return nil, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	if stored := encoder.EncodeAll(plain.Bytes(), nil); len(stored) <= maxAnchorFile {
		return stored, nil
	}
	return nil, nil
}

// Roll puts older checkpoints into rolls, if enough of them are loose. Whatever a
// verdict looks at unasked stays loose: the newest with each kind of evidence, and any that fails.
func (v *Journal) Roll(list AnchorList) error {
	if len(list.Loose) < looseAnchors+RollSize {
		return nil
	}
	stay := map[string]bool{}
	for _, ext := range []string{cosignatureExt, tokenExt} {
		if i := slices.IndexFunc(list.Loose, func(n AnchorName) bool { return n.has(ext) }); i >= 0 {
			stay[list.Loose[i].stem] = true
		}
	}
	older := slices.DeleteFunc(slices.Clone(list.Loose[looseAnchors:]), func(n AnchorName) bool { return stay[n.stem] })
	if len(older) < RollSize {
		return nil
	}
	defer v.S.Files.Relist(chain.AnchorsDir)
	var sound []*Anchor
	for _, name := range slices.Backward(older) {
		a, err := v.Open(name)
		if err != nil {
			return err
		}
		if a.Holds && len(a.Findings) == 0 {
			sound = append(sound, a)
		}
		if len(sound) == RollSize {
			if err := v.S.writeRolls(sound); err != nil {
				return err
			}
			sound = nil
		}
	}
	return nil
}

// writeRolls removes the loose files once their roll is durable and has been read back.
func (rd *Reader) writeRolls(anchors []*Anchor) error {
	stored, err := packRoll(anchors)
	if half := len(anchors) / 2; err != nil || stored == nil && half == 0 {
		return err
	} else if stored == nil {
		return cmp.Or(rd.writeRolls(anchors[:half]), rd.writeRolls(anchors[half:]))
	}
	r, _ := parseRollName(fmt.Sprintf("%0*d-%0*d.%s%s", nameDigits, anchors[0].name.Size, nameDigits, anchors[len(anchors)-1].name.Size, nameDigest(stored), rollExt))
	if err := rd.writeAnchorFile(r.Path, stored); err != nil {
		return err
	}
	_, names, err := rd.Unroll(r)
	if err != nil {
		return fmt.Errorf("reading %s back: %w", r.Path, err)
	}
	for _, a := range anchors {
		for _, file := range slices.Backward(a.Files) {
			if !bytes.Equal(names[0].rolled[file.Path], file.Data) {
				return fmt.Errorf("%s did not read back from %s", file.Path, r.Path)
			}
			// One that comes back after a power cut is only rolled again.
			if err := rd.Files.FS.Remove(file.Path); err != nil && !disk.Missing(err) {
				return err
			}
		}
	}
	return nil
}

// rolledSince looks in the rolls for a file that is no longer loose.
func (rd *Reader) rolledSince(n AnchorName, file string) ([]byte, error) {
	list, err := rd.ListAnchors()
	for _, r := range list.Rolls {
		if n.Size < r.first || n.Size > r.last {
			continue
		}
		if _, names, err := rd.Unroll(r); err != nil && !errors.Is(err, fault.ErrDamaged) {
			return nil, err
		} else if len(names) > 0 && names[0].rolled[file] != nil {
			return names[0].rolled[file], nil
		}
	}
	return nil, cmp.Or(err, errAnchorMissing)
}
