// Package parallel spreads a stream of work over the cores and keeps its order.
package parallel

import (
	"iter"
	"runtime"
)

// maxBytes bounds the data under way, unless one job alone is larger.
const maxBytes = 16 << 20

// Map yields work's result for each job, in order. The source and the caller's
// loop run on the caller's goroutine, and no work outlives the loop. It looks
// further ahead as it goes, so a caller that stops early wastes little.
func Map[Job, Result any](jobs iter.Seq[Job], bytes func(Job) int, work func(Job) Result) iter.Seq[Result] {
	type running struct {
		result chan Result
		bytes  int
	}
	return func(yield func(Result) bool) {
		var queue []running
		defer func() {
			for _, r := range queue {
				<-r.result
			}
		}()
		held, ahead := 0, 0
		next := func() bool {
			oldest := queue[0]
			queue, held = queue[1:], held-oldest.bytes
			ahead = min(ahead+1, 2*runtime.GOMAXPROCS(0))
			return yield(<-oldest.result)
		}
		for job := range jobs {
			r := running{make(chan Result, 1), bytes(job)}
			if queue, held = append(queue, r), held+r.bytes; ahead == 0 {
				r.result <- work(job)
			} else {
				go func() { r.result <- work(job) }()
			}
			for len(queue) > ahead || held > maxBytes {
				if !next() {
					return
				}
			}
		}
		for len(queue) > 0 && next() {
		}
	}
}
