package verify

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/engine/chain"
)

const sampleStem = "0000000000000007-00112233aabbccdd"

// Every file of anchors/ is a checkpoint, its evidence, a roll or a stray: none is passed over.
func FuzzAnchorNames(f *testing.F) {
	f.Add(sampleStem + ".checkpoint " + sampleStem + ".00112233aabbccdd.tsr 0000000000000001-0000000000000007.00112233aabbccdd.tar.zst notes")
	f.Fuzz(func(t *testing.T, text string) {
		names := slices.Compact(slices.Sorted(strings.FieldsSeq(text)))
		list := listOf(names)
		listed := list.Strays
		for _, r := range list.Rolls {
			listed = append(listed, r.Path)
		}
		for _, n := range list.Loose {
			listed = append(append(listed, n.Path()), n.Attached...)
		}
		for _, name := range names {
			if !slices.Contains(listed, chain.AnchorsDir+"/"+name) {
				t.Fatalf("%q is not in %v", name, listed)
			}
		}
	})
}

// The input is the tar itself, since a change to compressed bytes seldom reaches it.
func FuzzRoll(f *testing.F) {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	decoder, _ := zstd.NewReader(nil)
	stored, err := packRoll([]*Anchor{{Files: []AnchorFile{{Path: sampleStem + checkpointExt, Data: []byte("note")}}}})
	if err != nil {
		f.Fatal(err)
	}
	plain, _ := decoder.DecodeAll(stored, nil)
	f.Add(plain)
	f.Fuzz(func(t *testing.T, plain []byte) {
		files, err := unpackRoll(encoder.EncodeAll(plain, nil))
		if size := len(bytes.Join(slices.Collect(maps.Values(files)), nil)); err == nil && size > maxUnrolled {
			t.Fatalf("%d bytes unpack to %d", len(plain), size)
		}
	})
}
