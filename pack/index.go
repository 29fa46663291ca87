package pack

import (
	"errors"
	"hash/crc32"
	"io"
	"math"
	"math/bits"
	"slices"

	"github.com/dsmlog/dsm/objects"
)

// An index is a header, a table of blocks, a table of buckets, and the keys in
// order. A key is the first four bytes of a digest, with the number of a block
// that mentions it. So an index only says where to look: the block decides.
// Every part has its own checksum, which lets a lookup read three small pieces
// and still notice damage.
const (
	indexMagic      = "dsmidx1\n"
	indexHeaderSize = 36
	spanSize        = 40
	bucketSize      = 12
	keySize         = 6
	keysPerBucket   = 256
	maxBlocks       = 1 << 16
)

// ErrBadIndex means that an index is damaged. The pack can be read without it.
var ErrBadIndex = errors.New("the index is damaged")

// Span is a block's place in its pack, and the seqs and times that it covers.
type Span struct {
	Offset     int64
	First, End uint64
	// Earliest and Latest are in microseconds since 1970.
	Earliest, Latest int64
}

// IndexBuilder gathers the index of a pack, block by block. The zero value is ready.
type IndexBuilder struct {
	spans []Span
	keys  []uint64
	size  int64
}

// Add notes the next block, its size, and the digests by which to find it.
func (b *IndexBuilder) Add(span Span, size int64, digests []objects.ID) {
	for i := range digests {
		b.keys = append(b.keys, uint64(keyOf(digests[i]))<<16|uint64(len(b.spans)%maxBlocks))
	}
	span.Offset = b.size
	b.spans, b.size = append(b.spans, span), b.size+size
}

func keyOf(id objects.ID) uint32 {
	return uint32(id[0])<<24 | uint32(id[1])<<16 | uint32(id[2])<<8 | uint32(id[3])
}

// Encode returns the index. The same pack always gives the same bytes.
func (b *IndexBuilder) Encode() []byte {
	slices.Sort(b.keys)
	b.keys = slices.Compact(b.keys)
	bucketBits := bits.Len(uint(len(b.keys) / keysPerBucket))

	var spans []byte
	for _, s := range b.spans {
		for _, n := range [...]uint64{uint64(s.Offset), s.First, s.End, uint64(s.Earliest), uint64(s.Latest)} {
			spans = le.AppendUint64(spans, n)
		}
	}
	out := make([]byte, 0, indexHeaderSize+len(spans)+bucketSize<<bucketBits+keySize*len(b.keys))
	out = le.AppendUint64(append(out, indexMagic...), uint64(b.size))
	for _, n := range [...]int{len(b.spans), bucketBits, len(b.keys)} {
		out = le.AppendUint32(out, uint32(n))
	}
	out = le.AppendUint32(out, crc32.ChecksumIEEE(spans))
	out = append(le.AppendUint32(out, crc32.ChecksumIEEE(out)), spans...)

	keys := make([]byte, 0, keySize*len(b.keys))
	next := 0
	for bucket := range uint64(1) << bucketBits {
		start := next
		for ; next < len(b.keys) && b.keys[next]>>(48-bucketBits) == bucket; next++ {
			keys = le.AppendUint16(le.AppendUint32(keys, uint32(b.keys[next]>>16)), uint16(b.keys[next]))
		}
		out = le.AppendUint32(le.AppendUint32(out, uint32(start)), uint32(next-start))
		out = le.AppendUint32(out, bucketSum(out[len(out)-8:], keys[start*keySize:]))
	}
	return append(out, keys...)
}

// bucketSum starts from 1 so that a zeroed bucket is not a sound empty one.
func bucketSum(bounds, keys []byte) uint32 {
	return crc32.Update(crc32.Update(1, crc32.IEEETable, bounds), crc32.IEEETable, keys)
}

// Index reads an index file piece by piece.
type Index struct {
	file                    io.ReaderAt
	packSize                int64
	spans, bucketBits, keys int64
	spansSum                uint32
}

// OpenIndex reads the header of an index of the given size.
func OpenIndex(file io.ReaderAt, size int64) (*Index, error) {
	x := &Index{file: file}
	header, err := x.read(0, indexHeaderSize)
	if err != nil {
		return nil, err
	}
	x.packSize, x.spansSum = int64(le.Uint64(header[8:])), le.Uint32(header[28:])
	x.spans, x.bucketBits, x.keys = int64(le.Uint32(header[16:])), int64(le.Uint32(header[20:])), int64(le.Uint32(header[24:]))
	if string(header[:8]) != indexMagic || crc32.ChecksumIEEE(header[:32]) != le.Uint32(header[32:]) ||
		x.spans > maxBlocks || x.bucketBits > 24 || x.keysOffset()+x.keys*keySize != size {
		return nil, ErrBadIndex
	}
	return x, nil
}

func (x *Index) bucketsOffset() int64 { return indexHeaderSize + x.spans*spanSize }
func (x *Index) keysOffset() int64    { return x.bucketsOffset() + bucketSize<<x.bucketBits }

func (x *Index) read(offset, n int64) ([]byte, error) {
	b := make([]byte, n)
	got, err := x.file.ReadAt(b, offset)
	switch {
	case int64(got) == n:
		return b, nil
	case errors.Is(err, io.EOF):
		return nil, ErrBadIndex
	}
	return nil, err
}

// PackSize returns the size of the pack that the index was made for.
func (x *Index) PackSize() int64 { return x.packSize }

// Spans returns the pack's blocks in order.
func (x *Index) Spans() ([]Span, error) {
	b, err := x.read(indexHeaderSize, x.spans*spanSize)
	if err != nil {
		return nil, err
	}
	if crc32.ChecksumIEEE(b) != x.spansSum {
		return nil, ErrBadIndex
	}
	spans := make([]Span, 0, x.spans)
	for ; len(b) > 0; b = b[spanSize:] {
		spans = append(spans, Span{
			int64(le.Uint64(b)), le.Uint64(b[8:]), le.Uint64(b[16:]), int64(le.Uint64(b[24:])), int64(le.Uint64(b[32:])),
		})
	}
	return spans, nil
}

// Lookup returns the numbers, in order, of the blocks that may mention a digest
// whose first hex digits are those of prefix.
func (x *Index) Lookup(prefix objects.ID, digits int) ([]int, error) {
	open := uint32(math.MaxUint32) >> (4 * min(digits, 8))
	low, high := keyOf(prefix)&^open, keyOf(prefix)|open
	var blocks []int
	for bucket := int64(low) >> (32 - x.bucketBits); bucket <= int64(high)>>(32-x.bucketBits); bucket++ {
		keys, err := x.bucket(bucket)
		if err != nil {
			return nil, err
		}
		for ; len(keys) > 0; keys = keys[keySize:] {
			if key, block := le.Uint32(keys), int(le.Uint16(keys[4:])); int64(block) >= x.spans {
				return nil, ErrBadIndex
			} else if low <= key && key <= high {
				blocks = append(blocks, block)
			}
		}
	}
	slices.Sort(blocks)
	return slices.Compact(blocks), nil
}

func (x *Index) bucket(number int64) ([]byte, error) {
	bounds, err := x.read(x.bucketsOffset()+number*bucketSize, bucketSize)
	if err != nil {
		return nil, err
	}
	start, count := int64(le.Uint32(bounds)), int64(le.Uint32(bounds[4:]))
	if start+count > x.keys {
		return nil, ErrBadIndex
	}
	keys, err := x.read(x.keysOffset()+start*keySize, count*keySize)
	if err == nil && bucketSum(bounds[:8], keys) != le.Uint32(bounds[8:]) {
		return nil, ErrBadIndex
	}
	return keys, err
}
