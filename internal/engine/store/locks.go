package store

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
)

// access is how the repository's own lock is held. Exclusive access keeps every
// other writer out, so it needs no shard's lock.
type access bool

// The two kinds of access.
const (
	Shared    access = false
	Exclusive access = true
)

// acquire returns a lock that is no part of a lockSet, held until it is closed.
func acquire(fsys billy.Filesystem, name string, how access, wait time.Duration) (*disk.Lock, error) {
	lock := disk.NewLock(fsys, name)
	if err := lock.Acquire(bool(how), wait); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// Holding runs work under such a lock.
func Holding(fsys billy.Filesystem, name string, how access, wait time.Duration, work func() error) error {
	lock, err := acquire(fsys, name, how, wait)
	if err != nil {
		return err
	}
	defer lock.Close()
	return work()
}

// lockSet is the locks that come before the journal's, in their order.
type lockSet struct {
	s *Store
	// Everyone passes through the gate on the way to the repository's lock. An
	// exclusive holder waits inside it, so busy writers cannot starve a revocation.
	gate, repository *disk.Lock
	shard            *disk.Lock
}

func (s *Store) newLockSet(shard string) *lockSet {
	l := &lockSet{s: s, gate: disk.NewGate(s.fs, chain.LocksDir+"/gate"), repository: disk.NewLock(s.fs, chain.LocksDir+"/repository")}
	if shard != "" {
		l.shard = s.shardLock(shard)
	}
	return l
}

// shardLock folds case, so that two names for one directory share a lock.
func (s *Store) shardLock(shard string) *disk.Lock {
	return disk.NewLock(s.fs, chain.LocksDir+"/shard-"+strings.ToLower(shard))
}

// WaitAtMost sets how long writers wait for each lock from now on. With 0 the
// options decide again.
func (s *Store) WaitAtMost(wait time.Duration) { s.wait.Store(int64(wait)) }

// Patience returns how long to wait for a lock.
func (s *Store) Patience() time.Duration {
	if wait := s.wait.Load(); wait != 0 {
		return time.Duration(wait)
	} else if s.Options.Impatient && s.stuck.Load() {
		return disk.Brief
	}
	return s.Options.LockTimeout
}

// acquire takes one lock of the set.
func (l *lockSet) acquire(lock *disk.Lock, how access) error {
	err := lock.Acquire(bool(how), l.s.Patience())
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.s.stuck.Store(true)
	} else if dir := l.s.reader.Memory.Dir; disk.Missing(err) && dir != "" {
		return gone(dir)
	}
	return err
}

func (l *lockSet) hold(how access, work func() error) error {
	if err := l.s.reader.RefuseMirror(); err != nil {
		return err
	}
	if err := l.acquire(l.gate, Exclusive); err != nil {
		return err
	}
	err := l.acquire(l.repository, how)
	l.gate.Release()
	if err != nil {
		return err
	}
	defer l.repository.Release()
	if l.shard != nil {
		if err := l.acquire(l.shard, Exclusive); err != nil {
			return err
		}
		defer l.shard.Release()
	}
	l.s.stuck.Store(false)
	return work()
}

func (l *lockSet) close() {
	l.gate.Close()
	l.repository.Close()
	if l.shard != nil {
		l.shard.Close()
	}
}

// Locked runs work under the repository's lock and, if one is named, a shard's.
// The shard is never the journal, whose lock record takes.
func (s *Store) Locked(how access, shard string, work func() error) error {
	if err := s.reader.RefuseSwapped(); err != nil {
		return err
	}
	l := s.newLockSet(shard)
	defer l.close()
	return l.hold(how, work)
}
