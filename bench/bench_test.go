package main

import (
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
)

func testEnv(t *testing.T) *env {
	t.Helper()
	e, err := newEnv(t.Context(), minEntries, t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestEventsAreJSONOfTheStatedSize(t *testing.T) {
	const count = 20_000
	total := 0
	for event := range events(count) {
		if !json.Valid(event) {
			t.Fatalf("not JSON: %s", event)
		}
		total += len(event) + 1
	}
	if mean := float64(total) / count; mean < 213.5 || mean > 215 {
		t.Errorf("mean size is %.1f, want 214", mean)
	}
}

func TestMediansTakeTurns(t *testing.T) {
	var order []time.Duration
	sequence := func(times ...time.Duration) trial {
		return func() (time.Duration, error) {
			order, times = append(order, times[0]), times[1:]
			return order[len(order)-1], nil
		}
	}
	got, err := medians(3, sequence(9, 1, 2), sequence(10, 30, 20))
	if err != nil || !slices.Equal(got, []time.Duration{2, 20}) || !slices.Equal(order, []time.Duration{9, 10, 30, 1, 2, 20}) {
		t.Errorf("medians %d in order %d, error %v", got, order, err)
	}
}

func TestTableJudgesTargets(t *testing.T) {
	var result table
	result.add("a", rate(123_456, time.Second), rate(100_000, time.Second).of("p"), atLeast(1.2))
	result.add("b", took(3*time.Millisecond), took(2*time.Millisecond), atMost(1.3))
	result.add("c", megabytes(100e6), value{}, under(megabytes(100e6)))
	want := `| a | 123,000/s | 100,000/s (p) | 1.23× | ≥ 1.2× | met |
| b | 3 ms | 2 ms | 1.5× | ≤ 1.3× | **missed** |
| c | 100 MB |  |  | < 100 MB | **missed** |
`
	if !strings.HasSuffix(result.String(), want) {
		t.Errorf("got\n%swant\n%s", &result, want)
	}
}

func TestPeakMemoryLeavesOutTheBenchmark(t *testing.T) {
	e := testEnv(t)
	ballast := slices.Repeat([]byte{1}, 64e6)
	u, err := e.run(program("true"))
	runtime.KeepAlive(ballast)
	if err != nil || u.peakBytes < 1e5 || u.peakBytes > 20e6 {
		t.Errorf("peak of `true` is %d bytes, error %v", u.peakBytes, err)
	}
	if _, err := e.run(program("false")); err == nil {
		t.Error("a failing command passed")
	}
}
