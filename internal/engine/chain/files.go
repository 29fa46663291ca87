// Package chain reads, checks and rewrites the files of shards. It takes no lock, holds
// no key and never replays the journal: its callers bring the state.
//
// Its nouns, beyond those of packages objects and pack:
//
//   - A piece is a stretch of a pack file: a block, or bytes that are not one.
//   - A frame is a piece decoded and checked as far as it can be on its own.
//   - A check follows frames in order and reaches a verdict. Verification, replay of
//     the journal, a transfer and a writer's look at the tip are all checks.
package chain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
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
	// only is nil except in a bundle or an archive, where it names the shards that are there.
	only []string
}

// New returns the repository at the root of a filesystem. Zero values give the defaults.
func New(fsys billy.Filesystem, clock func() time.Time, packLimit, frameLimit int) *Files {
	if clock == nil {
		clock = time.Now
	}
	return &Files{FS: fsys, PackLimit: cmp.Or(packLimit, 4<<20), FrameLimit: min(cmp.Or(frameLimit, 256<<10), 512<<10), clock: clock}
}

// OfBundle returns the files of a bundle, in which the bodies that disclosed
// withholds may be absent. The caller checks that an admin signed that choice.
func OfBundle(fsys billy.Filesystem, disclosed Query) *Files {
	files := New(fsys, nil, 0, 0)
	files.disclosed = &disclosed
	return files
}

// HoldOnly says that the files are those of the journal and these shards, whatever else the journal names.
func (files *Files) HoldOnly(shards ...string) {
	files.only = slices.Sorted(slices.Values(append(slices.Clip(shards), journal.Shard)))
}

// LeavesOut reports whether the files are a bundle's or an archive's, and a shard is not among them.
func (files *Files) LeavesOut(shard string) bool {
	_, held := slices.BinarySearch(files.only, shard)
	return files.only != nil && !held
}

// Withholds reports whether the files are a bundle's that was not made for an entry.
func (files *Files) Withholds(e *objects.Entry) bool {
	return files.disclosed != nil && files.disclosed.Withholds(e)
}

// On returns the files of another filesystem, with the same clock and limits.
func (files *Files) On(fsys billy.Filesystem) *Files {
	return New(fsys, files.clock, files.PackLimit, files.FrameLimit)
}

// PlainLimit is the size of lines past which packs are not merged. It bounds the work of
// rewriting one, for which writers wait.
func (files *Files) PlainLimit() int { return 16 * files.PackLimit }

// Now returns the time that a commit would be given.
func (files *Files) Now() time.Time { return files.clock().UTC().Truncate(time.Microsecond) }

// CutLabel names quarantined files that no journal record numbers.
func (files *Files) CutLabel() string { return "cut-" + files.Now().Format("20060102T150405.000000") }

// Fingerprint changes whenever a pin or a pack of the shards is written to. It
// reads names, sizes and times, and no content.
func (files *Files) Fingerprint(shards ...string) (objects.ID, error) {
	var text []byte
	for _, shard := range shards {
		listed, err := disk.List(files.FS, PackDir(shard))
		if err != nil {
			return objects.ID{}, err
		}
		if info, err := files.FS.Lstat(pin.Path(shard)); err == nil {
			listed = append(listed, info)
		} else if !disk.Missing(err) {
			return objects.ID{}, err
		}
		for _, file := range listed {
			text = fmt.Appendf(text, "%s %q %d %d\n", shard, file.Name(), file.Size(), file.ModTime().UnixNano())
		}
	}
	return objects.Sum(text), nil
}

// ReadCache returns what [Files.WriteCache] kept, or nil. Anyone who can write
// the directory may have put it there.
func (files *Files) ReadCache(name string) []byte {
	data, _ := disk.ReadFile(files.FS, path.Join(CacheDir, name), MaxSettings)
	return data
}

// WriteCache keeps data that can be made again, so a failure costs only time.
func (files *Files) WriteCache(name string, data []byte) {
	_ = disk.WriteCache(files.FS, path.Join(CacheDir, name), data)
}

// ReadUnshared leaves value as it is if the file is missing.
func (files *Files) ReadUnshared(name string, value any) error {
	text, err := disk.ReadFile(files.FS, name, MaxSettings)
	if disk.Missing(err) {
		return nil
	} else if err == nil && json.Unmarshal(text, value) != nil {
		return fault.Damaged("the file %s in %s is damaged", name, files.FS.Root()).WithHint("restore it from a backup, or remove it")
	}
	return err
}

// WriteUnshared keeps a value durably, as JSON.
func (files *Files) WriteUnshared(name string, value any) error {
	text, err := json.Marshal(value)
	if err == nil {
		err = disk.MakeDir(files.FS, path.Dir(name))
	}
	if err != nil {
		return err
	}
	return disk.WriteFile(files.FS, name, append(text, '\n'))
}

// Quarantine keeps data durably under a name in the quarantine.
func (files *Files) Quarantine(name string, data io.Reader) error {
	if err := disk.MakeDir(files.FS, path.Dir(name)); err != nil {
		return err
	}
	return disk.Replace(files.FS, name, func(w io.Writer) error {
		_, err := io.Copy(w, data)
		return err
	})
}

// ResetPin rewrites the ref and then the pin, without the pin's damaged lines.
func (files *Files) ResetPin(shard string, to journal.Mark, action, reason string) error {
	for _, dir := range []string{PinsDir, RefsDir} {
		if err := disk.MakeDir(files.FS, dir); err != nil {
			return err
		}
	}
	if err := refs.Replace(files.FS, shard, to.Tip); err != nil {
		return err
	}
	line := pin.Line{Size: to.Size, Tip: to.Tip, Time: files.Now(), Action: action, Reason: reason}
	return pin.Lower(files.FS, shard, line)
}

// RefuseNewName holds a shard that has not been begun to [objects.CheckNewShardName].
// A reserved one is named after an agent, whose name was judged when it was registered.
func (files *Files) RefuseNewName(shard string) error {
	err := objects.CheckNewShardName(shard)
	if err == nil || objects.Reserved(shard) {
		return nil
	}
	if packs, statErr := disk.StampOf(files.FS, PackDir(shard)); statErr == nil && packs.Exists() {
		return nil
	}
	return err
}

// MaxSettings bounds the small files that are read whole.
const MaxSettings = 64 << 20
