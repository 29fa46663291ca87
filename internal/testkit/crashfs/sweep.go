package crashfs

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// stride is the step from one interrupted operation to the next.
var stride = testenv.Stride(17)

// A Sweep interrupts a scenario at each of its operations in turn, and checks
// what is left. S is whatever the scenario was promised before it stopped, such
// as the IDs that were acknowledged.
type Sweep[S any] struct {
	// Start is the filesystem before the scenario. Each run gets a clone.
	Start *FS
	// Run is the scenario. It stops at its first error, and leaves nothing
	// running or locked.
	Run func(fs *FS) (S, error)
	// Check examines, and may change, one filesystem that a run left behind.
	Check func(t testing.TB, fs *FS, outcome Outcome[S])
}

// An Outcome is how one run of a scenario ended.
type Outcome[S any] struct {
	State S
	Err   error
	// Survived says that the process lives on, and that the filesystem is the
	// one Run was given, working again. Handles in State can still be used.
	Survived bool
}

// Test runs [Sweep.Crash] and [Sweep.Fail] as parallel subtests.
func (s Sweep[S]) Test(t *testing.T) {
	t.Run("crash", func(t *testing.T) { t.Parallel(); s.Crash(t) })
	t.Run("fail", func(t *testing.T) { t.Parallel(); s.Fail(t) })
}

// Crash stops the scenario before each operation that changes the filesystem,
// and after the last. It checks what a kill leaves, and what power cuts leave
// that keep none, or random parts, of what was unsynced.
func (s Sweep[S]) Crash(t testing.TB) {
	t.Helper()
	for k := 0; ; k += stride {
		fault := &fault{skip: k, crash: true}
		fs, outcome := s.run(t, fault)
		seen := []map[string][]byte{fs.Files()}
		s.check(t, fault, "a kill", fs.Clone(), outcome)
		for i, share := range []float64{0, 0.5, 0.8} {
			after := fs.PowerCut(share, uint64(k<<8|i))
			files := after.Files()
			if !slices.ContainsFunc(seen, func(other map[string][]byte) bool { return maps.EqualFunc(files, other, bytes.Equal) }) {
				seen = append(seen, files)
				s.check(t, fault, fmt.Sprintf("a power cut keeping %.0f%%", 100*share), after, outcome)
			}
		}
		if !fault.struck {
			return
		}
	}
}

// Fail makes each operation fail once: with ENOSPC if it needs space, a write
// being cut short, and otherwise with EIO. It checks the filesystem as the
// process goes on to use it, and as a power cut would leave it.
func (s Sweep[S]) Fail(t testing.TB) {
	t.Helper()
	for k := 0; ; k += stride {
		fault := &fault{skip: k}
		fs, outcome := s.run(t, fault)
		if !fault.struck {
			return
		}
		if fault.op.Changes() {
			s.check(t, fault, "an error and a power cut", fs.PowerCut(0, 0), outcome)
		}
		outcome.Survived = true
		s.check(t, fault, "an error", fs, outcome)
	}
}

func (s Sweep[S]) run(t testing.TB, fault *fault) (*FS, Outcome[S]) {
	t.Helper()
	fs := s.Start.Clone()
	state, err := s.Run(fs.With(fault.hook))
	fault.mu.Lock()
	defer fault.mu.Unlock()
	fault.over = true
	if !fault.struck && err != nil {
		t.Fatalf("the scenario failed with no fault injected: %v", err)
	}
	if fault.seen == 0 {
		t.Fatal("the scenario has no operation to interrupt")
	}
	return fs, Outcome[S]{State: state, Err: err}
}

func (s Sweep[S]) check(t testing.TB, fault *fault, event string, fs *FS, outcome Outcome[S]) {
	t.Helper()
	defer func() { // also runs when Check calls Fatal
		if t.Failed() {
			t.Fatalf("after %s at %v; the scenario returned: %v", event, fault, outcome.Err)
		}
	}()
	s.Check(t, fs, outcome)
}

// A fault strikes one operation, or for a crash all operations from that one.
type fault struct {
	skip  int
	crash bool

	mu           sync.Mutex
	seen         int
	op           Op
	struck, over bool
}

func (f *fault) hook(op Op) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.crash && (f.struck || f.over):
		return ErrCrashed
	case f.struck || f.over || f.crash && !op.Changes():
		return nil
	}
	if f.seen++; f.seen <= f.skip {
		return nil
	}
	f.op, f.struck = op, true
	switch {
	case f.crash:
		return ErrCrashed
	case op.Kind == Write || op.Kind == OpenWrite || op.Kind == Mkdir:
		return syscall.ENOSPC
	}
	return syscall.EIO
}

func (f *fault) String() string {
	if !f.struck {
		return "the end"
	}
	return fmt.Sprintf("operation %d (%v)", f.skip, f.op)
}
