package local

import (
	"cmp"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/objects"
)

// maxErased bounds the runs that are remembered of a shard.
const maxErased = 1 << 15

// Erased is a run of entries whose bodies this user erased. It holds no content.
type Erased struct {
	First, Last uint64
	// At is Last or a later seq, and ID the [Short] ID of the entry there. They
	// tell the chain that had the run from any other with the same seqs.
	At, ID uint64
	// Record is the [Short] ID of the erasure's journal record.
	Record uint64
}

// Short returns as much of an ID as an [Erased] keeps.
func Short(id objects.ID) uint64 { return binary.BigEndian.Uint64(id[:]) }

// A file of erasures is the seq that they all lie below, the runs, and a checksum.
const word, runSize = 8, 5 * 8

const erasedSuffix = ".erased"

func (m *Mark) erasedFile(shard string) string {
	return filepath.Join(m.dir, "erasures", shard+erasedSuffix)
}

func (m *Mark) readErased(shard string, limit int64) []byte {
	if m == nil {
		return nil
	}
	info, err := os.Stat(m.erasedFile(shard))
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(m.erasedFile(shard))
	if err != nil {
		return nil
	}
	defer disk.Close(file)
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

// ErasedBelow returns a seq from which on no erasure is remembered, without reading them.
func (m *Mark) ErasedBelow(shard string) uint64 {
	if data := m.readErased(shard, word); len(data) == word {
		return binary.BigEndian.Uint64(data)
	}
	return 0
}

// Erasures returns what is remembered of a shard, oldest first. A nil mark has none.
func (m *Mark) Erasures(shard string) (runs []Erased) {
	data := m.readErased(shard, 2*word+maxErased*runSize)
	end := len(data) - word
	if end < word || (end-word)%runSize != 0 || Short(objects.Sum(data[:end])) != binary.BigEndian.Uint64(data[end:]) {
		return nil
	}
	for run := range slices.Chunk(data[word:end], runSize) {
		field := func(i int) uint64 { return binary.BigEndian.Uint64(run[i*word:]) }
		runs = append(runs, Erased{field(0), field(1), field(2), field(3), field(4)})
	}
	return runs
}

// RememberErasure adds the runs of one journal record, once. The caller holds the shard's lock.
func (m *Mark) RememberErasure(shard string, added []Erased) error {
	runs := m.Erasures(shard)
	if len(added) == 0 || slices.Contains(runs, added[len(added)-1]) {
		return nil
	}
	runs = coarsen(append(runs, added...), maxErased)
	furthest := slices.MaxFunc(runs, func(a, b Erased) int { return cmp.Compare(a.Last, b.Last) })
	data := binary.BigEndian.AppendUint64(nil, furthest.Last+1)
	for _, r := range runs {
		for _, field := range [...]uint64{r.First, r.Last, r.At, r.ID, r.Record} {
			data = binary.BigEndian.AppendUint64(data, field)
		}
	}
	// Not MkdirAll: a mark that was forgotten meanwhile stays forgotten.
	_ = os.Mkdir(filepath.Dir(m.erasedFile(shard)), 0o700)
	return replace(m.erasedFile(shard), binary.BigEndian.AppendUint64(data, Short(objects.Sum(data))))
}

// coarsen joins neighbours of one record in pairs until the runs fit, and else drops
// the oldest. A joined run is missed only in a copy that ends inside it.
func coarsen(runs []Erased, limit int) []Erased {
	for len(runs) > limit {
		excess, kept := len(runs)-limit, runs[:0]
		for i := 0; i < len(runs); i++ {
			r := runs[i]
			if next := i + 1; excess > 0 && next < len(runs) && runs[next].Record == r.Record && runs[next].First == r.Last+1 {
				runs[next].First = r.First
				r, i, excess = runs[next], next, excess-1
			}
			kept = append(kept, r)
		}
		if len(kept) == len(runs) {
			return runs[excess:]
		}
		runs = kept
	}
	return runs
}
