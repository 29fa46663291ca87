package collector

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// metrics are written in Prometheus's text format by hand: its client library would be
// started by every hook. Anyone may read them, so they name no agent and no shard.
type metrics struct {
	routes                                    []*routeCounts
	events, duplicates, failedLines, troubles atomic.Uint64
	connections                               atomic.Int64

	// commits has a count for each of commitSeconds, and one for the longer ones.
	commits    [len(commitSeconds) + 1]atomic.Uint64
	commitTime atomic.Int64

	jobs []*job
}

var commitSeconds = [...]float64{0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5}

// statuses are those that a route can answer. gRPC's are counted as HTTP's.
var statuses = [...]int{200, 400, 401, 403, 404, 413, 415, 429, 503}

type routeCounts struct {
	name   string
	counts [len(statuses)]atomic.Uint64
}

func (m *metrics) route(name string) *routeCounts {
	for _, r := range m.routes {
		if r.name == name {
			return r
		}
	}
	m.routes = append(m.routes, &routeCounts{name: name})
	return m.routes[len(m.routes)-1]
}

func (r *routeCounts) add(status int) {
	if i := slices.Index(statuses[:], status); i >= 0 {
		r.counts[i].Add(1)
	}
}

func (m *metrics) noteCommit(took time.Duration) {
	bucket, _ := slices.BinarySearch(commitSeconds[:], took.Seconds())
	m.commits[bucket].Add(1)
	m.commitTime.Add(int64(took))
}

// family starts a metric, and returns the function that writes its samples.
func family(w io.Writer, name, kind, help string) func(suffix string, value any) {
	_, _ = fmt.Fprintf(w, "# HELP dsm_%s %s\n# TYPE dsm_%[1]s %[3]s\n", name, help, kind) // a scraper that has gone comes again
	return func(suffix string, value any) { _, _ = fmt.Fprintf(w, "dsm_%s%s %v\n", name, suffix, value) }
}

func (s *Server) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	m := &s.metrics
	requests := family(w, "requests_total", "counter", "Requests that were answered.")
	for _, r := range m.routes {
		for i, status := range statuses {
			requests(fmt.Sprintf(`{route=%q,code="%d"}`, r.name, status), r.counts[i].Load())
		}
	}
	family(w, "events_total", "counter", "Appends, captured events, spans and log records that were made durable.")("", m.events.Load())
	family(w, "duplicates_total", "counter", "Such events that had been stored before.")("", m.duplicates.Load())
	family(w, "failed_lines_total", "counter", "Lines of a batch that were answered with an error.")("", m.failedLines.Load())
	family(w, "store_errors_total", "counter", "Failures to write or read the repository.")("", m.troubles.Load())
	family(w, "connections", "gauge", "Open connections.")("", m.connections.Load())
	family(w, "reserved_bytes", "gauge", "Room that is reserved for requests under way.")("", s.budget.inUse())

	commits, count := family(w, "commit_duration_seconds", "histogram", "Time that a shared commit took."), uint64(0)
	for i, bound := range commitSeconds {
		count += m.commits[i].Load()
		commits(fmt.Sprintf(`_bucket{le="%v"}`, bound), count)
	}
	count += m.commits[len(commitSeconds)].Load()
	commits(`_bucket{le="+Inf"}`, count)
	commits("_sum", time.Duration(m.commitTime.Load()).Seconds())
	commits("_count", count)

	byTask := func(name, kind, help string, value func(*job) any) {
		sample := family(w, name, kind, help)
		for _, j := range m.jobs {
			sample(fmt.Sprintf("{task=%q}", j.name), value(j))
		}
	}
	byTask("task_runs_total", "counter", "Runs of a scheduled task.", func(j *job) any { return j.runs.Load() })
	byTask("task_failures_total", "counter", "Runs of a scheduled task that failed.", func(j *job) any { return j.failures.Load() })
	byTask("task_last_success_timestamp_seconds", "gauge", "When a scheduled task last worked, or 0.", func(j *job) any { return j.succeeded.Load() })
}
