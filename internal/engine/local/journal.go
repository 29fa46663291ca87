package local

import (
	"os"
	"path/filepath"
)

// Journal returns the state of the repository's journal that this user last worked
// out, or nothing. Unlike the cache in the repository, only this user can have put it there.
func (m *Mark) Journal() []byte {
	name := filepath.Join(m.dir, "journal")
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	state, _ := os.ReadFile(name)
	return state
}

// KeepJournal replaces what [Mark.Journal] returns. It brings no forgotten mark back.
func (m *Mark) KeepJournal(state []byte) error {
	return replace(filepath.Join(m.dir, "journal"), state)
}
