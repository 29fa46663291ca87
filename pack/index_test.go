package pack

import (
	"bytes"
	"errors"
	"hash/crc32"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/objects"
)

const testBlockSize = 1000

func sampleIndex(blocks, perBlock int) (stored []byte, spans []Span, digests [][]objects.ID) {
	random := rand.NewChaCha8([32]byte{9})
	var builder IndexBuilder
	for i := range blocks {
		ids := make([]objects.ID, perBlock)
		for j := range ids {
			_, _ = random.Read(ids[j][:])
		}
		span := Span{int64(i * testBlockSize), uint64(i * perBlock), uint64((i + 1) * perBlock), int64(-i), int64(i)}
		builder.Add(span, testBlockSize, ids)
		spans, digests = append(spans, span), append(digests, ids)
	}
	return builder.Encode(), spans, digests
}

func openIndex(stored []byte) (*Index, error) {
	return OpenIndex(bytes.NewReader(stored), int64(len(stored)))
}

func TestLookupMatchesAScan(t *testing.T) {
	for _, shape := range [][2]int{{0, 0}, {1, 1}, {5, 51}, {4, 64}, {40, 130}} {
		stored, spans, digests := sampleIndex(shape[0], shape[1])
		index := must(openIndex(stored))
		if got := must(index.Spans()); !slices.Equal(got, spans) || index.PackSize() != int64(len(spans)*testBlockSize) {
			t.Fatalf("%v: spans %v, pack size %d", shape, got, index.PackSize())
		}
		probes := []objects.ID{{}, {0xff, 0xff, 0xff, 0xff}}
		names := make([]string, len(digests))
		for block, ids := range digests {
			probes = append(probes, ids[0])
			for _, id := range ids {
				names[block] += " " + id.Short()
			}
		}
		for _, probe := range probes {
			for _, digits := range []int{1, 2, 3, 4, 7, 8, 64} {
				var want []int
				for block := range names {
					if strings.Contains(names[block], " "+probe.Short()[:min(digits, 8)]) {
						want = append(want, block)
					}
				}
				if got := must(index.Lookup(probe, digits)); !slices.Equal(got, want) {
					t.Fatalf("%v, %d digits of %s: got %v, want %v", shape, digits, probe, got, want)
				}
			}
		}
	}
}

// readWholeIndex reads every bucket, by a prefix of no digits.
func readWholeIndex(stored []byte) ([]Span, []int, error) {
	index, err := openIndex(stored)
	if err != nil {
		return nil, nil, err
	}
	spans, spansErr := index.Spans()
	blocks, err := index.Lookup(objects.ID{}, 0)
	return spans, blocks, errors.Join(spansErr, err)
}

func TestEveryChangeToAnIndexShows(t *testing.T) {
	stored, spans, _ := sampleIndex(3, 100)
	if got, blocks, err := readWholeIndex(stored); err != nil || !reflect.DeepEqual(got, spans) || len(blocks) != 3 {
		t.Fatalf("sound index: %v, %v, %v", got, blocks, err)
	}
	for i := range stored {
		flipped, zeroed := slices.Clone(stored), slices.Clone(stored)
		flipped[i] ^= 1 << (i % 8)
		clear(zeroed[i:min(i+bucketSize, len(zeroed))])
		for kind, changed := range [][]byte{flipped, zeroed, stored[:i]} {
			if _, _, err := readWholeIndex(changed); !errors.Is(err, ErrBadIndex) && !bytes.Equal(changed, stored) {
				t.Fatalf("change %d at byte %d: %v", kind, i, err)
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	stored, _, _ := sampleIndex(2, 3)
	f.Add(stored)
	f.Fuzz(func(t *testing.T, stored []byte) {
		if stored = slices.Clone(stored); len(stored) >= indexHeaderSize {
			le.PutUint32(stored[32:], crc32.ChecksumIEEE(stored[:32]))
		}
		spans, blocks, err := readWholeIndex(stored)
		if err != nil && !errors.Is(err, ErrBadIndex) || err == nil && len(blocks) > 0 && slices.Max(blocks) >= len(spans) {
			t.Fatalf("blocks %v of %d, error %v", blocks, len(spans), err)
		}
	})
}
