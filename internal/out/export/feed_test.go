package export

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

var errKilled = errors.New("killed")

// A first run writes the cursor when it is new, before the rows, and after them.
const lastSave = 3

type rig struct {
	t *testing.T
	Feed
	s *store.Store
}

func newRig(t *testing.T, s *store.Store, format Format) *rig {
	dir := t.TempDir()
	return &rig{t, Feed{Shard: "log", Format: format, Cursor: filepath.Join(dir, "cursor"), Output: Output{Path: filepath.Join(dir, "out")}}, s}
}

func filled(t *testing.T, s *store.Store, n int) *store.Store {
	for i := range n {
		_, err := s.Append("log", store.Event{Type: "event", Body: store.Text(fmt.Appendf(nil, "a \"b\",\n%d", i))})
		storetest.Check(t, err)
	}
	return s
}

func (r *rig) run() {
	r.t.Helper()
	_, err := r.Run(r.t.Context(), r.s)
	storetest.Check(r.t, err)
}

// killedAt ends a run just before or after it has written the cursor so many times, and reports whether it got that far.
func (r *rig) killedAt(saves int, after bool) bool {
	_, err := (&run{Feed: r.Feed, source: r.s, save: func(c cursor) error {
		if saves--; saves > 0 || after {
			storetest.Check(r.t, c.write(r.Cursor))
		}
		if saves == 0 {
			return errKilled
		}
		return nil
	}}).do(r.t.Context())
	if !errors.Is(err, errKilled) {
		storetest.Check(r.t, err)
	}
	return err != nil
}

func (r *rig) whole() string {
	var out bytes.Buffer
	_, err := Write(r.t.Context(), r.s, r.Shard, Options{Format: r.Format}, &out)
	storetest.Check(r.t, err)
	return out.String()
}

func read(name string) string {
	text, _ := os.ReadFile(name)
	return string(text)
}

func (r *rig) mustHave(want string) {
	r.t.Helper()
	if got := read(r.Path); got != want {
		r.t.Fatalf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTwoKillsAtAnyStep(t *testing.T) {
	s := storetest.InMemory(t)
	const steps = 2 * lastSave
	for i := range steps * steps {
		r, first, second := newRig(t, filled(t, s, 1), CSV), i/steps, i%steps
		r.killedAt(1+first/2, first%2 == 1)
		filled(t, s, 1)
		r.killedAt(1+second/2, second%2 == 1)
		r.run()
		r.mustHave(r.whole())
	}
}

func TestAKillAtAnyStepWhileTwoShardsGrow(t *testing.T) {
	for step := 0; ; step++ {
		s := storetest.InMemory(t)
		add := func(shard, kind string) {
			_, err := s.Append(shard, store.Event{Type: kind, Body: store.Text([]byte("x"))})
			storetest.Check(t, err)
		}
		r := newRig(t, s, "jsonl")
		r.Shard = "sessions"
		add("sessions", "event")
		_, err := seal.Drain((*repo.Repo)(s), "sessions", "")
		storetest.Check(t, err)
		add("sessions-2", "event")
		killed := r.killedAt(1+step/2, step%2 == 1)
		add("sessions", "session_end")
		add("sessions-2", "event")
		r.run()
		want := r.whole()
		r.Shard = "sessions-2"
		sorted := func(rows string) []string { return slices.Sorted(strings.Lines(rows)) }
		if want += r.whole(); !slices.Equal(sorted(read(r.Path)), sorted(want)) {
			t.Fatalf("step %d: got\n%s\nwant\n%s", step, read(r.Path), want)
		} else if !killed {
			return
		}
	}
}

func TestAWriteThatIsTornAnywhere(t *testing.T) {
	s := filled(t, storetest.InMemory(t), 3)
	for _, format := range []Format{"jsonl", CSV} {
		want := newRig(t, s, format).whole()
		for size := range len(want) + 1 {
			if nearEnd := strings.Contains(want[max(size-2, 0):min(size+1, len(want))], "\n"); !nearEnd && size%61 != 0 {
				continue
			}
			r := newRig(t, s, format)
			if !r.killedAt(lastSave, false) {
				t.Fatal("it was not killed")
			}
			storetest.Check(t, os.Truncate(r.Path, int64(size)))
			r.run()
			r.mustHave(want)
		}
	}
}

func TestRotatedAfterAKill(t *testing.T) {
	r := newRig(t, filled(t, storetest.InMemory(t), 3), "jsonl")
	rows := strings.SplitAfter(r.whole(), "\n")
	r.killedAt(lastSave, false)
	storetest.Check(t, errors.Join(os.Truncate(r.Path, int64(len(rows[0])+9)), os.Remove(r.Path)))
	r.run()
	r.mustHave(rows[1] + rows[2])
}

// A power cut may leave a file its length, and zeros for its bytes.
func TestNoRowJoinsAnotherLine(t *testing.T) {
	r := newRig(t, filled(t, storetest.InMemory(t), 2), "jsonl")
	rows := strings.SplitAfter(r.whole(), "\n")
	r.killedAt(lastSave, false)
	left := rows[0] + strings.Repeat("\x00", len(rows[1]))
	storetest.Check(t, os.WriteFile(r.Path, []byte(left), 0o600))
	r.run()
	r.mustHave(left + "\n" + rows[1])
}

func TestTwoRunsAtOnce(t *testing.T) {
	r := newRig(t, filled(t, storetest.InMemory(t), 1), CSV)
	var runs sync.WaitGroup
	for range 4 {
		runs.Go(func() {
			for range 5 {
				_, appendErr := r.s.Append("log", store.Event{Type: "event", Body: store.Text([]byte("x"))})
				if _, err := r.Run(t.Context(), r.s); errors.Join(appendErr, err) != nil {
					t.Error(appendErr, err)
				}
			}
		})
	}
	runs.Wait()
	r.mustHave(r.whole())
}
