// Package room allocates the buffers that may have to hold a very large body.
//
// Such a body passes through a few buffers, each dead once the next is filled. The
// collector lets the heap double before it looks, so by itself it would keep them all.
package room

import (
	"runtime"
	"runtime/debug"
	"slices"
)

// Large is the size from which a buffer is worth a collection. It is above that of
// any block but one that holds such a body.
const Large = 20 << 20

// Make returns an empty buffer with room for n bytes. What is never written to
// of a large one takes no memory.
func Make(n int) []byte {
	if n >= Large {
		// In a program with a far larger heap, this would cost much and save little.
		var heap runtime.MemStats
		if runtime.ReadMemStats(&heap); heap.HeapAlloc/8 < uint64(n) {
			debug.FreeOSMemory()
		}
	}
	return make([]byte, 0, n)
}

// Grow is [slices.Grow] by way of [Make].
func Grow(b []byte, n int) []byte {
	if n < Large || n <= cap(b)-len(b) {
		return slices.Grow(b, n)
	}
	return append(Make(len(b)+n), b...)
}
