package web

import (
	"crypto/sha256"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/parallel"
	"github.com/dsmlog/dsm/internal/base/readfs"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
)

// A verdict holds for as long as the bytes that it was reached on. A file's times do not
// tell: they can be put back, and a failing disk never sets them. So each page reads
// every file of the evidence, and compares a quick hash whose key never leaves this process.
var seed = sync.OnceValue(maphash.MakeSeed)

type sum struct {
	size int64
	hash uint64
	// problem is why the file could not be read.
	problem string
}

// sums is by path, from the trail's root.
type sums map[string]sum

// evidence yields the files that a verdict may rest on, or a bundle itself. info is nil for what cannot be read.
func evidence(root string, withBlobs bool) iter.Seq2[string, fs.FileInfo] {
	const deepest = 6 // for a link that leads in a circle
	var walk func(name string, yield func(string, fs.FileInfo) bool) bool
	walk = func(name string, yield func(string, fs.FileInfo) bool) bool {
		info, err := os.Stat(filepath.Join(root, name))
		if err != nil || !info.IsDir() || strings.Count(name, "/") == deepest {
			return yield(name, info)
		}
		children, err := os.ReadDir(filepath.Join(root, name))
		if err != nil {
			return yield(name, nil)
		}
		for _, child := range children {
			counts := name != "" || (chain.Shown(child.Name()) || child.Name() == overlay.Dir) && (withBlobs || child.Name() != chain.BlobsDir)
			if counts && !walk(path.Join(name, child.Name()), yield) {
				return false
			}
		}
		return true
	}
	return func(yield func(string, fs.FileInfo) bool) { walk("", yield) }
}

// A URL has no files to look at, so what is there counts as changed each minute.
func isURL(root string) bool { return strings.Contains(root, "://") }

func minute() int64 { return time.Now().Unix() / 60 }

// pulseOf changes when a file seems to have. It only tells an open page when to ask again.
func pulseOf(roots ...string) string {
	hash := sha256.New()
	for _, root := range roots {
		if isURL(root) {
			fmt.Fprintln(hash, minute())
			continue
		}
		for name, info := range evidence(root, false) {
			if info != nil {
				fmt.Fprintln(hash, name, info.Size(), info.ModTime().UnixNano(), local.Fingerprint(filepath.Join(root, name)))
			}
		}
	}
	return objects.ID(hash.Sum(nil)).Short()
}

// change is how the files differ from those of earlier sums.
type change struct {
	// grown are the shards whose files were added to, as an append does, and other is set for anything else.
	grown []string
	other bool
}

func (c change) isNone() bool { return !c.other && c.grown == nil }

// sumsOf reads the evidence, and compares it with earlier sums.
func sumsOf(root string, earlier sums) (now sums, c change) {
	if isURL(root) {
		now = sums{"": {size: minute()}}
		return now, change{other: now[""] != earlier[""]}
	}
	type summed struct {
		name         string
		whole, start sum
	}
	names := func(yield func(string) bool) {
		for name := range evidence(root, true) {
			if !yield(name) {
				return
			}
		}
	}
	now = make(sums, len(earlier))
	for f := range parallel.Map(names, func(string) int { return bufferSize }, func(name string) summed {
		whole, start := sumOf(filepath.Join(root, name), earlier[name].size)
		return summed{name, whole, start}
	}) {
		now[f.name] = f.whole
		before, known := earlier[f.name]
		shard := path.Base(f.name)
		if shard == chain.OpenPackName {
			shard = path.Base(path.Dir(f.name))
		}
		switch {
		case known && before == f.whole:
		case !known && strings.HasPrefix(f.name, chain.BlobsDir+"/"): // it counts once an entry names it
		case known && f.name == path.Join(chain.RefsDir, shard), // which each append replaces
			known && before == f.start && (f.name == chain.OpenPackPath(shard) || f.name == pin.Path(shard)):
			if !slices.Contains(c.grown, shard) {
				c.grown = append(c.grown, shard)
			}
		default:
			c.other = true
		}
	}
	for name := range earlier {
		if _, still := now[name]; !still {
			c.other = true
		}
	}
	return now, c
}

const bufferSize = 128 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// sumOf returns the sum of a file, and that of its first bytes.
func sumOf(name string, first int64) (whole, start sum) {
	file, size, err := readfs.OpenRegular(name)
	if err != nil {
		return sum{problem: err.Error()}, sum{problem: err.Error()}
	}
	defer disk.Close(file)
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	var hash maphash.Hash
	hash.SetSeed(seed())
	readTo := func(end int64) sum {
		n, err := io.CopyBuffer(&hash, io.LimitReader(file, end-whole.size), buffer[:])
		if whole.size, whole.hash = whole.size+n, hash.Sum64(); err != nil {
			whole.problem = err.Error()
		}
		return whole
	}
	start = readTo(min(first, size))
	return readTo(size), start
}
