package store

import (
	"cmp"
	"time"

	"github.com/go-git/go-billy/v5"
)

// Files is a repository's files, and how packs are written there.
type Files struct {
	FS billy.Filesystem
	// PackLimit is the size in bytes at which the open pack closes, and
	// FrameLimit the plain size of a full block.
	PackLimit, FrameLimit int

	clock func() time.Time
	// disclosed is nil except in a bundle, where it picks the bodies that must be there.
	disclosed *Query
}

// newFiles returns the repository at the root of a filesystem. Zero values give the defaults.
func newFiles(fsys billy.Filesystem, clock func() time.Time, packLimit, frameLimit int) *Files {
	if clock == nil {
		clock = time.Now
	}
	return &Files{FS: fsys, PackLimit: cmp.Or(packLimit, 4<<20), FrameLimit: min(cmp.Or(frameLimit, 256<<10), 512<<10), clock: clock}
}

// OfBundle returns the files of a bundle, in which the bodies that disclosed
// withholds may be absent. The caller checks that an admin signed that choice.
func OfBundle(fsys billy.Filesystem, disclosed Query) *Files {
	files := newFiles(fsys, nil, 0, 0)
	files.disclosed = &disclosed
	return files
}

// On returns the files of another filesystem, with the same clock and limits.
func (s *Files) On(fsys billy.Filesystem) *Files {
	return newFiles(fsys, s.clock, s.PackLimit, s.FrameLimit)
}

// Now returns the time that a commit would be given.
func (s *Files) Now() time.Time { return s.clock().UTC().Truncate(time.Microsecond) }

// cutLabel names quarantined files that no journal record numbers.
func (s *Files) cutLabel() string { return "cut-" + s.Now().Format("20060102T150405.000000") }
