package disk

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestLockModesBetweenHandles(t *testing.T) {
	for _, c := range []struct{ first, second, admitted bool }{
		{false, false, true}, {false, true, false}, {true, false, false}, {true, true, false},
	} {
		fsys := testDir(t)
		holder, waiter := NewLock(fsys, "lock"), NewLock(fsys, "lock")
		check(t, holder.Acquire(c.first, 0))
		err := waiter.Acquire(c.second, time.Millisecond)
		if c.admitted && err != nil || !c.admitted && !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%+v: got %v", c, err)
		}
		// A wait that timed out must not keep the lock when it comes.
		holder.Close()
		check(t, waiter.Acquire(true, time.Minute))
		waiter.Close()
	}
}

func TestExclusiveLockAdmitsOneAtATime(t *testing.T) {
	fsys := testDir(t)
	var inside atomic.Int32
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			lock := NewLock(fsys, "lock")
			defer lock.Close()
			for range 20 {
				if err := lock.Acquire(true, time.Minute); err != nil || inside.Add(1) != 1 {
					t.Errorf("%d holders, error %v", inside.Load(), err)
					return
				}
				time.Sleep(50 * time.Microsecond)
				inside.Add(-1)
				lock.Release()
			}
		})
	}
	writers.Wait()
}
