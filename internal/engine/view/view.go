// Package view replays a repository's journal, and reads entries and attachments as
// that allows: held to their signatures, and without what was erased. It takes none of
// the repository's locks and changes no evidence.
package view

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/overlay"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// View reads a repository as its journal says that it is. It is safe for concurrent use.
type View struct {
	Files *chain.Files
	// MirrorFS is set in a mirror. It is the directory itself, of which Files is a view.
	MirrorFS billy.Filesystem
	// Earlier is set in a transfer's stage, whose entries are older than its journal.
	// It still has the erasures that a truncation is about to take with them.
	Earlier *journal.State
	Memory  *memory

	journal journalCache
	// showsErased lifts the rule that erased.go owns.
	showsErased bool
	erasedBlobs erasedBlobs
}

// New returns a view of some files. With dir, their path on this machine, it holds them
// to this user's mark. A mirror is read through any fetch that is committed but not yet in place.
func New(files *chain.Files, dir string, isMirror bool) *View {
	v := &View{Files: files, Memory: &memory{Dir: dir}}
	if isMirror {
		v.MirrorFS, v.Files = files.FS, files.On(overlay.Committed(files.FS))
	}
	return v
}

// Unveiled returns a view of whatever is stored, for those who destroy it.
func (v *View) Unveiled() *View {
	if v.showsErased {
		return v
	}
	raw := &View{Files: v.Files, MirrorFS: v.MirrorFS, Memory: new(memory), showsErased: true}
	v.journal.mu.Lock()
	defer v.journal.mu.Unlock()
	raw.journal.quick, raw.journal.full = v.journal.quick, v.journal.full
	return raw
}

// Dir returns the repository's directory.
func (v *View) Dir() string { return v.Files.FS.Root() }

// IsHome reports whether this is a directory that is written to, and not a mirror or a view of another place.
func (v *View) IsHome() bool { return v.MirrorFS == nil && v.Memory.Dir != "" }

// IsMirror reports whether the repository is a copy, and not a home.
func (v *View) IsMirror() bool { return v.MirrorFS != nil }

// RefuseMirror refuses to write to a mirror.
func (v *View) RefuseMirror() error {
	if v.MirrorFS == nil {
		return nil
	}
	return fault.Refused("%s is a mirror, which changes only by fetch or push", v.Dir()).
		WithHint("%s", cmp.Or(v.WayHome(), "do this in the repository that it mirrors; if this copy is to take its place, "+v.promotion()))
}

func (v *View) promotion() string {
	return "delete the file " + filepath.Join(v.Dir(), chain.MirrorFile)
}

// WayHome is the advice for a mirror that stands where its home did, and else "".
func (v *View) WayHome() string {
	settings, _ := ReadMirror(v.Files.FS) // without them, the mark may still tell
	if _, marked := v.Memory.own(); settings.Origin != v.Dir() {
		if marked.IsZero() {
			return ""
		} else if identity, _ := v.Files.FirstEntry(); marked != identity.ID {
			return ""
		}
	}
	return "a mirror was put in the place of its home: to make it the home, " + v.promotion() + ", then run: dsm reconcile"
}

// RetakeHint is how a copy mends one of its blobs.
func RetakeHint(file string, damaged bool) string {
	const again = "fetch or push again, which brings it back"
	if damaged {
		return "delete the copy's " + file + ", then " + again
	}
	return again
}

// MirrorSettings is what a mirror remembers.
type MirrorSettings struct {
	// Origin is where it fetches from. It is empty in a mirror that is pushed to.
	Origin string `json:"origin,omitempty"`
	// Keys are those it was cloned under, or else the first key that it saw.
	Keys []keys.Public `json:"keys,omitempty"`
	// Kept gives, by shard, the bodies that an admin has erased and this copy still holds.
	Kept map[string][]verdict.Range `json:"kept,omitempty"`
	// KeptShards are those that an admin has pruned and this copy still holds.
	KeptShards []string `json:"kept_shards,omitempty"`
	// OriginGave has, for each shard that another source has since extended, its size
	// after the last transfer from the origin. An origin that has that much only lags.
	OriginGave map[string]uint64 `json:"origin_gave,omitempty"`
	// Blobs is a digest of the names in objects/, as of a transfer that left none lacking.
	Blobs string `json:"blobs,omitempty"`
}

// ReadMirror reads the settings of the mirror at the root of a filesystem.
func ReadMirror(fsys billy.Filesystem) (m MirrorSettings, err error) {
	text, err := disk.ReadFile(fsys, chain.MirrorFile, chain.MaxSettings)
	if err == nil && json.Unmarshal(text, &m) != nil {
		err = fault.Damaged("the file %q in %s is damaged", chain.MirrorFile, fsys.Root()).WithHint("clone the repository again")
	}
	return m, err
}

// Write stores them durably.
func (m *MirrorSettings) Write(fsys billy.Filesystem) error {
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(fsys, chain.MirrorFile, append(text, '\n'))
}

// MirrorSettings returns what a mirror remembers, and refuses any other repository.
func (v *View) MirrorSettings() (MirrorSettings, error) {
	if v.MirrorFS == nil {
		return MirrorSettings{}, fault.Refused("%s is not a mirror", v.Dir()).WithHint("name one with --data-dir, or make one with: dsm clone URL DIR")
	}
	return ReadMirror(v.Files.FS)
}

// Remotes returns the places that this repository has pushed to.
func (v *View) Remotes() ([]string, error) {
	text, err := disk.ReadFile(v.Files.FS, chain.RemotesFile, chain.MaxSettings)
	if err != nil && !disk.Missing(err) {
		return nil, err
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }), nil
}
