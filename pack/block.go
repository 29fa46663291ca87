package pack

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/dsmlog/dsm/internal/base/room"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

const (
	// Each is a skippable frame's magic number. The head's has its fixed length too.
	headStart = "\x5d\x2a\x4d\x18\x1c\x00\x00\x00"
	tailStart = "\x5e\x2a\x4d\x18"

	headSize      = 36
	signatureSize = 16 + keys.SignatureSize
	tailOverhead  = 16

	// maxPlain leaves room for the largest body at the end of a full frame.
	maxPlain = objects.MaxBody + 1<<20
	// minPair is under the size of any entry with its body, and so bounds a count.
	minPair = 128
	maxSeq  = 1 << 53
)

// MaxJoined is the most lines, in bytes, in which [Contents.EncodeTightly] looks for repeats.
// That is about what a full pack of text holds, so that none is cut in two.
const MaxJoined = 24 << 20

var le = binary.LittleEndian

// Signature covers the entries from First to Last, both included. Last lies in
// the block; First may lie before it.
type Signature struct {
	First, Last uint64
	Bytes       [keys.SignatureSize]byte
}

// Contents is what a block holds.
type Contents struct {
	First uint64
	Count int
	// Lines is an entry and a body for each of Count, each ending in a newline.
	Lines []byte
	// Signatures are in order of Last.
	Signatures []Signature
}

// Encode appends the block. Lines that are not compressed cost less time, which
// suits a small commit whose pack will be rewritten anyway.
func (c *Contents) Encode(dst []byte, compress bool) []byte {
	if compress {
		return c.EncodeAfter(dst, nil)
	}
	dst = slices.Grow(dst, len(c.Lines)+256)
	return c.finish(appendRaw(append(dst, make([]byte, headSize)...), c.Lines), len(dst), len(c.Lines))
}

// EncodeAfter is Encode, compressed, for lines that start with some pieces and end with
// c.Lines. So a large body need not be copied.
func (c *Contents) EncodeAfter(dst []byte, pieces [][]byte) []byte {
	return c.compress(dst, &fast, append(slices.Clip(pieces), c.Lines)...)
}

// EncodeTightly is Encode for a block that is being rewritten. If that holds many lines, it
// looks for repeats across all of them, which is slower.
func (c *Contents) EncodeTightly(dst []byte) []byte {
	if c.Count > 1 && len(c.Lines) > fastWindow/2 && len(c.Lines) <= MaxJoined {
		return c.compress(dst, &thorough, c.Lines)
	}
	return c.compress(dst, &fast, c.Lines)
}

func (c *Contents) compress(dst []byte, with *compressor, pieces ...[]byte) []byte {
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	expected := size / 3
	if size >= room.Large {
		expected = size + size/128 // the most that a frame may take, so that it is never moved
	}
	dst = room.Grow(dst, expected+256)
	return c.finish(with.appendFrame(append(dst, make([]byte, headSize)...), size, pieces), len(dst), size)
}

// finish fills in the head at start, before a frame of so many plain bytes, and appends the tail.
func (c *Contents) finish(dst []byte, start, size int) []byte {
	head := le.AppendUint64(append(dst[start:start], headStart...), c.First)
	for _, n := range [...]int{c.Count, size, len(dst) - start - headSize, len(c.Signatures)} {
		head = le.AppendUint32(head, uint32(n))
	}
	le.PutUint32(dst[start+len(head):], crc32.ChecksumIEEE(head))

	dst = le.AppendUint32(append(dst, tailStart...), uint32(len(c.Signatures)*signatureSize+8))
	for _, s := range c.Signatures {
		dst = append(le.AppendUint64(le.AppendUint64(dst, s.First), s.Last), s.Bytes[:]...)
	}
	dst = le.AppendUint32(dst, uint32(len(dst)-start+8))
	return le.AppendUint32(dst, crc32.ChecksumIEEE(dst[start:]))
}

// Head says where a block is and what it claims to hold.
type Head struct {
	Offset, Size int64
	First        uint64
	Count        int
	PlainSize    int
	frameSize    int
}

// End returns the seq after the block's last.
func (h *Head) End() uint64 { return h.First + uint64(h.Count) }

// Compressed reports whether the frame is smaller than its lines.
func (h *Head) Compressed() bool { return h.frameSize < h.PlainSize }

func parseHead(b []byte, offset int64) (Head, bool) {
	if string(b[:len(headStart)]) != headStart || crc32.ChecksumIEEE(b[:headSize-4]) != le.Uint32(b[headSize-4:]) {
		return Head{}, false
	}
	first := le.Uint64(b[8:])
	count, plain, frame, signatures := le.Uint32(b[16:]), le.Uint32(b[20:]), le.Uint32(b[24:]), le.Uint32(b[28:])
	if first >= maxSeq || plain > maxPlain || count == 0 || count > plain/minPair ||
		frame > plain+plain/128+64 || signatures > count {
		return Head{}, false
	}
	size := headSize + int64(frame) + int64(signatures)*signatureSize + tailOverhead
	return Head{offset, size, first, int(count), int(plain), int(frame)}, true
}

// Block is a block as stored.
type Block struct {
	Head
	Signatures []Signature
	// Stored is all of the block's bytes, which can be copied into another pack.
	Stored []byte
	// buffer is set if Stored is shared with no other block.
	buffer *[]byte
}

// parseTail reads the signatures, and returns what is wrong with the block, if anything.
func (b *Block) parseTail() string {
	end := len(b.Stored)
	if crc32.ChecksumIEEE(b.Stored[:end-4]) != le.Uint32(b.Stored[end-4:]) {
		return "the block does not match its checksum"
	}
	tail := b.Stored[headSize+b.frameSize:]
	if string(tail[:4]) != tailStart || int(le.Uint32(tail[4:])) != len(tail)-8 || int(le.Uint32(b.Stored[end-8:])) != end {
		return "the block's tail is malformed"
	}
	lowest := b.First
	for rest := tail[8 : len(tail)-8]; len(rest) > 0; rest = rest[signatureSize:] {
		s := Signature{le.Uint64(rest), le.Uint64(rest[8:]), [keys.SignatureSize]byte(rest[16:])}
		if s.First > s.Last || s.Last < lowest || s.Last >= b.End() {
			b.Signatures = nil
			return "a signature's range lies outside the block"
		}
		b.Signatures, lowest = append(b.Signatures, s), s.Last+1
	}
	return ""
}

// Lines decodes the block's lines, into buffer if that has room.
func (b *Block) Lines(buffer []byte) ([]byte, error) {
	lines, err := decompress(buffer, b.Stored[headSize:headSize+b.frameSize], b.PlainSize)
	if err != nil {
		return nil, &DamageError{b.Offset, "the block cannot be decompressed"}
	}
	return lines, nil
}

// DamageError reports bytes that are not a sound block.
type DamageError struct {
	Offset int64
	Reason string
}

func (e *DamageError) Error() string { return fmt.Sprintf("at byte %d, %s", e.Offset, e.Reason) }
