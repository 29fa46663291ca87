package local

import (
	"os"
	"path/filepath"
)

// Keeper holds the state of one repository's journal as this user last worked it out.
// Unlike the cache in the repository, only this user can have put it there.
type Keeper struct{ file string }

// Keeper returns that of a marked repository. A nil mark has none.
func (m *Mark) Keeper() *Keeper {
	if m == nil {
		return nil
	}
	return &Keeper{filepath.Join(m.dir, "journal")}
}

// KeeperOfCopy returns that of a mirror or a bucket, which has no mark, or else nil. Only
// a transfer creates one, so that reading another's repository leaves nothing behind.
func KeeperOfCopy(address string, create bool) *Keeper {
	root, err := Dir()
	if err != nil || address == "" {
		return nil
	}
	k := &Keeper{filepath.Join(root, "copies", nameOf(address))}
	if create {
		err = os.MkdirAll(filepath.Dir(k.file), 0o700)
	} else {
		_, err = os.Lstat(k.file)
	}
	if err != nil {
		return nil
	}
	return k
}

// Journal returns the state, or nothing.
func (k *Keeper) Journal() []byte {
	if info, err := os.Stat(k.file); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	state, _ := os.ReadFile(k.file)
	return state
}

// KeepJournal replaces what [Keeper.Journal] returns. It brings no forgotten mark back.
func (k *Keeper) KeepJournal(state []byte) error { return replace(k.file, state) }
