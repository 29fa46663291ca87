package view

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/go-git/go-billy/v5"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
)

// packFingerprint changes with any change to a pack's file, and is "" if there is none.
func (v *View) packFingerprint(p chain.PackName) string {
	info, err := v.Files.FS.Lstat(p.Path())
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return fmt.Sprint(info.Size(), info.ModTime().UnixNano(), " ", local.Fingerprint(filepath.Join(v.Memory.Dir, p.Path())))
}

// Draft is a part that is being made.
type Draft struct {
	stretch *Stretch
	file    billy.File
	name    string
}

// PartPath returns where a stretch's part of some name is, in the repository.
func (st *Stretch) PartPath(name string) string { return path.Join(st.pack.PartDir(), name) }

// OpenPart opens a stretch's part, and returns its size. Anyone who can write the
// directory may have put it there.
func (st *Stretch) OpenPart(name string) (billy.File, int64, error) {
	return disk.OpenSized(st.v.Files.FS, st.PartPath(name))
}

// PartStamp tells whether a part has been replaced.
func (st *Stretch) PartStamp(name string) disk.Stamp {
	stamp, _ := disk.StampOf(st.v.Files.FS, st.PartPath(name)) // as good as missing
	return stamp
}

// NewDraft starts a part of a stretch that has a stamp. The caller defers Discard.
func (st *Stretch) NewDraft() (*Draft, error) {
	name := st.PartPath(rand.Text())
	file, err := disk.Open(st.v.Files.FS, name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return &Draft{st, file, name}, nil
}

// Keep puts a part in place, unless its pack has changed since the stretch was made. It syncs nothing.
func (d *Draft) Keep(name string, data []byte) error {
	st := d.stretch
	if st.v.packFingerprint(st.pack) != st.fingerprint {
		return overtakenBy("rewritten", st.Shard)
	}
	_, err := d.file.Write(data)
	if err = errors.Join(err, d.file.Close()); err != nil {
		return err
	}
	return st.v.Files.FS.Rename(d.name, st.PartPath(name))
}

// Discard removes what was not kept. The draft may be nil.
func (d *Draft) Discard() {
	if d != nil {
		disk.Close(d.file)
		_ = d.stretch.v.Files.FS.Remove(d.name)                   // gc sweeps up what stays
		_ = d.stretch.v.Files.FS.Remove(d.stretch.pack.PartDir()) // if it is empty
	}
}
