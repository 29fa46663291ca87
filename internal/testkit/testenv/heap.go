package testenv

import "runtime"

// LiveBytes returns the size of all that the process still refers to.
func LiveBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools hold
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
