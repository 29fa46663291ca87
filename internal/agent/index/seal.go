package index

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"sync"
	"unicode"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// A part's file is the length of its sealed header in four bytes, that header, and the
// sealed sections. Each is sealed by itself, so a reader opens only those that it needs.
// The pages of the dictionaries are compressed first. The rest is read too often for that.

// layout changes with what a part holds of the same entries.
const layout = 10

// Neither fails with these options.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(2), zstd.WithEncoderCRC(false), zstd.WithWindowSize(8*pageSize), zstd.WithAllLitEntropyCompression(true))
		return e
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		const largestPage = 64 << 20 // one term's postings, for more rows than a pack has
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(largestPage))
		return d
	})
)

// sealer holds what is derived from this user's secret.
type sealer struct {
	// name is that of this user's parts, and "" if there is no secret.
	name string
	aead cipher.AEAD
	salt [16]byte
}

func newSealer(create bool) *sealer {
	s, secret := new(sealer), local.IndexSecret(create)
	if secret == nil {
		_, _ = rand.Read(s.salt[:]) // never fails
		return s
	}
	// None of these can fail with such sizes.
	derived, _ := hkdf.Key(sha256.New, secret, nil, edition(), 32+len(s.salt)+8)
	block, _ := aes.NewCipher(derived[:32])
	s.aead, _ = cipher.NewGCMWithRandomNonce(block)
	s.salt, s.name = [16]byte(derived[32:]), hex.EncodeToString(derived[32+len(s.salt):])
	return s
}

// edition names the code that makes parts. Another release may read entries in another
// way, so each has parts of its own, and never takes another's for forged.
func edition() string {
	const module = "github.com/dsmlog/dsm"
	version := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module {
				version = m.Version
			}
		}
	}
	return fmt.Sprint("dsm index ", layout, " ", version, " ", unicode.Version)
}

// digest stands for an ID or a text. It is salted, so no trail can be made to collide.
type digest uint64

func (s *sealer) digest(data ...[]byte) digest {
	h := sha256.New()
	h.Write(s.salt[:])
	for _, d := range data {
		h.Write(d)
	}
	return digest(le.Uint64(h.Sum(make([]byte, 0, sha256.Size))))
}

// context ties a section to its place in one part.
func (p *part) context(section int) []byte {
	e := encoder(bytes.Clone(p.stamp[:]))
	e.flag(p.hasWords)
	e.count(section)
	return e
}

func (s *sealer) seal(p *part) []byte {
	stored := slices.Clone(p.sections)
	for i := fixedSections; i < len(stored); i++ {
		stored[i] = compressor().EncodeAll(stored[i], nil)
	}
	file := s.aead.Seal(make([]byte, 4), nil, p.encodeHeader(stored), nil)
	le.PutUint32(file, uint32(len(file)-4))
	for i, section := range stored {
		// Seal would make just enough room, and so copy the file for each section.
		file = s.aead.Seal(slices.Grow(file, len(section)+s.aead.Overhead()), nil, section, p.context(i))
	}
	return file
}

// open reads the header of a stretch's part, which may be out of date.
func (s *sealer) open(st *view.Stretch) (*part, error) {
	file, size, err := st.OpenPart(s.name)
	if err != nil {
		return nil, err
	}
	defer disk.Close(file)
	length, err := readAt(file, 0, 4)
	if err != nil {
		return nil, err
	}
	start := 4 + int64(le.Uint32(length))
	if start > size {
		return nil, errBadPart
	}
	header, err := s.unseal(file, 4, start, nil)
	if err != nil {
		return nil, err
	}
	p := &part{stretch: st, sealer: s, whole: true}
	sizes, err := p.decodeHeader(header)
	p.offsets = append(make([]int64, 0, len(sizes)+1), start)
	for _, n := range sizes {
		start += n + int64(s.aead.Overhead())
		p.offsets = append(p.offsets, start)
	}
	if err != nil || start != size {
		return nil, errBadPart
	}
	return p, nil
}

// section returns one of a part's sections. The file is opened each time, since a
// shard may have more parts than a process may have files.
func (p *part) section(i int) ([]byte, error) {
	if p.offsets == nil {
		return p.sections[i], nil
	}
	file, _, err := p.stretch.OpenPart(p.sealer.name)
	if err != nil {
		return nil, err
	}
	defer disk.Close(file)
	section, err := p.sealer.unseal(file, p.offsets[i], p.offsets[i+1], p.context(i))
	if err != nil || i < fixedSections {
		return section, err
	}
	if section, err = decompressor().DecodeAll(section, nil); err != nil {
		return nil, errBadPart
	}
	return section, nil
}

func (s *sealer) unseal(file io.ReaderAt, from, to int64, context []byte) ([]byte, error) {
	sealed, err := readAt(file, from, to)
	if err != nil {
		return nil, err
	}
	plain, err := s.aead.Open(sealed[:0], nil, sealed, context)
	if err != nil {
		return nil, errBadPart
	}
	return plain, nil
}

func readAt(file io.ReaderAt, from, to int64) ([]byte, error) {
	b := make([]byte, to-from)
	n, err := file.ReadAt(b, from)
	switch {
	case n == len(b):
		return b, nil
	case errors.Is(err, io.EOF):
		return nil, errBadPart
	}
	return nil, err
}
