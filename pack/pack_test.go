package pack

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// sampleContents has count pairs of lines, which take size bytes in all.
func sampleContents(first uint64, count, size int) Contents {
	var lines []byte
	for i := range 2*count - 1 {
		lines = fmt.Appendf(lines, "line %d of block %d\n", i, first)
	}
	lines = append(append(lines, bytes.Repeat([]byte("x"), size-len(lines)-1)...), '\n')
	last := first + uint64(count) - 1
	return Contents{first, count, lines, []Signature{{0, last, [64]byte{byte(last), 63: 1}}}}
}

func readerOf(stored []byte) *Reader { return NewReader(bytes.NewReader(stored), int64(len(stored))) }

func readContents(r *Reader, offset int64) (Contents, error) {
	block, err := r.Block(offset)
	if err != nil {
		return Contents{}, err
	}
	lines, err := block.Lines(nil)
	return Contents{block.First, block.Count, lines, block.Signatures}, err
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

// reseal repairs a lone block's checksums, as a forger would.
func reseal(block []byte) []byte {
	le.PutUint32(block[headSize-4:], crc32.ChecksumIEEE(block[:headSize-4]))
	le.PutUint32(block[len(block)-4:], crc32.ChecksumIEEE(block[:len(block)-4]))
	return block
}

func TestBlocksReadBackInBothDirections(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	var stored, plain []byte
	var written []Contents
	offsets, next := []int64{0}, uint64(0)
	for _, size := range []int{512, 4050, 128<<10 - 1, 128 << 10, 128<<10 + 1, 600, 256 << 10, 1<<20 + 1, 700} {
		for _, compress := range []bool{false, true} {
			c := sampleContents(next, 1+random.IntN(4), size)
			if random.IntN(3) == 0 {
				c.Signatures = nil
			}
			stored, plain, next = c.Encode(stored, compress), append(plain, c.Lines...), next+uint64(c.Count)
			written, offsets = append(written, c), append(offsets, int64(len(stored)))
		}
	}
	r := readerOf(stored)
	for i, want := range written {
		if got, err := readContents(r, offsets[i]); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("block %d differs, error %v", i, err)
		}
	}
	for i := range slices.Backward(written) {
		if head, err := r.HeadBefore(offsets[i+1]); err != nil || head.Offset != offsets[i] || head.Compressed() != (i%2 == 1) {
			t.Fatalf("block %d from its end: %+v, %v", i, head, err)
		}
	}
	stream := must(zstd.NewReader(bytes.NewReader(stored)))
	defer stream.Close()
	if got, err := io.ReadAll(stream); err != nil || !bytes.Equal(got, plain) {
		t.Errorf("as a plain zstd stream: %d bytes of %d, error %v", len(got), len(plain), err)
	}
}

// Some flips in a zstd frame decode to the same lines; the checksum still sees them.
func TestEveryFlipAndCutIsDamage(t *testing.T) {
	for _, compress := range []bool{false, true} {
		c := sampleContents(3, 2, 256)
		block := c.Encode(nil, compress)
		for bit := range 8 * len(block) {
			stored := slices.Concat(block, block)
			stored[bit/8] ^= 1 << (bit % 8)
			r := readerOf(stored)
			if _, err := r.Block(0); !isDamage(err) {
				t.Fatalf("bit %d: %v", bit, err)
			}
			if next, err := r.Resync(0); err != nil || next != int64(len(block)) {
				t.Fatalf("bit %d: resumed at %d, error %v", bit, next, err)
			}
		}
		for end := range block {
			shrunk := NewReader(bytes.NewReader(block[:end]), int64(len(block)))
			for _, r := range []*Reader{readerOf(block[:end]), shrunk} {
				if _, err := r.Block(0); !isDamage(err) {
					t.Fatalf("cut at %d: %v", end, err)
				}
			}
		}
	}
}

func TestResyncAcrossChunks(t *testing.T) {
	c := sampleContents(0, 1, 128)
	block, falseStarts := c.Encode(nil, false), bytes.Repeat([]byte(headStart), 600)
	for gap := minReadAhead - 2*headSize; gap < minReadAhead+headSize; gap++ {
		if got, err := readerOf(slices.Concat(falseStarts[:gap], block)).Resync(0); err != nil || got != int64(gap) {
			t.Fatalf("gap of %d: resumed at %d, error %v", gap, got, err)
		}
	}
	if got, err := readerOf(falseStarts).Resync(0); err != nil || got != int64(len(falseStarts)) {
		t.Errorf("no block: resumed at %d, error %v", got, err)
	}
}

func TestImpossibleClaimsAreDamage(t *testing.T) {
	signed := func(signatures ...Signature) func(*Contents) {
		return func(c *Contents) { c.Signatures = signatures }
	}
	for name, spoil := range map[string]func(*Contents){
		"no entries":             func(c *Contents) { c.Count, c.Signatures = 0, nil },
		"more entries than room": func(c *Contents) { c.Count = 3 },
		"seq too large":          func(c *Contents) { c.First, c.Signatures = maxSeq, nil },
		"range before the block": signed(Signature{Last: 2}),
		"range after the block":  signed(Signature{Last: 5}),
		"range backwards":        signed(Signature{First: 4, Last: 3}),
		"ranges out of order":    signed(Signature{Last: 4}, Signature{Last: 3}),
		"range twice":            signed(Signature{Last: 4}, Signature{Last: 4}),
	} {
		c := sampleContents(3, 2, 256)
		spoil(&c)
		if _, err := readerOf(c.Encode(nil, false)).Block(0); !isDamage(err) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// An offset may come from an index, which anyone can write.
func TestAnyOffsetIsSafe(t *testing.T) {
	c := sampleContents(0, 1, 128)
	r := readerOf(c.Encode(nil, false))
	for _, offset := range []int64{math.MinInt64, -1, 1, r.Size() + 1, math.MaxInt64 - 8, math.MaxInt64} {
		_, blockErr := r.Block(offset)
		if _, err := r.HeadBefore(offset); !isDamage(err) || !isDamage(blockErr) {
			t.Errorf("offset %d: %v and %v", offset, blockErr, err)
		}
	}
}

// By default the decoder would follow a frame to 64 GiB.
func TestFrameCannotOutgrowItsHead(t *testing.T) {
	var streamed bytes.Buffer // a streamed frame does not state its size
	encoder := must(zstd.NewWriter(&streamed, zstd.WithEncoderConcurrency(1)))
	must(encoder.Write(make([]byte, 32<<20)))
	if err := encoder.Close(); err != nil {
		t.Fatal(err)
	}
	exact := appendRaw(nil, make([]byte, 8192))
	for name, frame := range map[string][]byte{
		"stated size": fast.appendFrame(nil, 32<<20, [][]byte{make([]byte, 32<<20)}), "no stated size": streamed.Bytes(),
		"two frames": slices.Concat(exact, exact), "short": appendRaw(nil, make([]byte, 8191)), "empty": nil,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		lines, err := decompress(nil, frame, 8192)
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || lines != nil || allocated > 4<<20 {
			t.Errorf("%s: %d bytes out, %d allocated, error %v", name, len(lines), allocated, err)
		}
	}
}

type failingFile struct{}

func (failingFile) ReadAt([]byte, int64) (int, error) { return 0, io.ErrClosedPipe }

func TestReadErrorIsNotDamage(t *testing.T) {
	r := NewReader(failingFile{}, 1000)
	_, blockErr := r.Block(0)
	_, resyncErr := r.Resync(0)
	_, indexErr := OpenIndex(failingFile{}, 1000)
	for _, err := range []error{blockErr, resyncErr, indexErr} {
		if !errors.Is(err, io.ErrClosedPipe) || isDamage(err) {
			t.Errorf("got %v", err)
		}
	}
}

// Checksums are repaired first, or the fuzzer would never get past them.
func FuzzBlock(f *testing.F) {
	c := sampleContents(3, 2, 256)
	f.Add(c.Encode(nil, false))
	f.Add(c.Encode(nil, true))
	f.Fuzz(func(t *testing.T, stored []byte) {
		if len(stored) >= headSize {
			stored = reseal(slices.Clone(stored))
		}
		r := readerOf(stored)
		if next, err := r.Resync(0); err != nil || next > r.Size() {
			t.Fatalf("resumed at %d, error %v", next, err)
		}
		got, err := readContents(r, 0)
		if isDamage(err) {
			return
		}
		if again, againErr := readContents(readerOf(got.Encode(nil, false)), 0); err != nil || !reflect.DeepEqual(again, got) {
			t.Fatalf("the block changed on being written again: %v, %v", err, againErr)
		}
	})
}
