package store

import (
	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
)

// View reads a repository as its journal says that it is. It is safe for concurrent use.
type View struct {
	*Files
	// mirror is set in a mirror. It is the directory itself, of which Files is a view.
	mirror billy.Filesystem
	// earlier is set in a transfer's stage, whose entries are older than its journal.
	// It still has the erasures that a truncation is about to take with them.
	earlier *journal.State
	memory  *memory

	journal journalCache
	// showsErased lifts the rule that erased.go owns.
	showsErased bool
	erasedBlobs erasedBlobs
}

// newView returns a view of some files. With dir, their path on this machine, it holds them
// to this user's mark. A mirror is read through any fetch that is committed but not yet in place.
func newView(files *Files, dir string, isMirror bool) *View {
	v := &View{Files: files, memory: &memory{dir: dir}}
	if isMirror {
		v.mirror, v.Files = files.FS, files.On(overlay.Committed(files.FS))
	}
	return v
}

// unveiled returns a view of whatever is stored, for those who destroy it.
func (s *View) unveiled() *View {
	if s.showsErased {
		return s
	}
	raw := &View{Files: s.Files, mirror: s.mirror, memory: new(memory), showsErased: true}
	s.journal.mu.Lock()
	defer s.journal.mu.Unlock()
	raw.journal.quick, raw.journal.full = s.journal.quick, s.journal.full
	return raw
}

// Dir returns the repository's directory.
func (s *View) Dir() string { return s.FS.Root() }
