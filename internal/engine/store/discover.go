package store

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
)

// absence is the error for a directory that holds no repository.
type absence struct {
	error
	marked bool
}

func (a *absence) Unwrap() error { return a.error }

func notARepository(dir string) error {
	return &absence{error: fault.NotFound("%s is not a dsm repository", dir).WithHint("create one with: dsm init")}
}

func gone(dir string) error {
	return &absence{marked: true, error: fault.NotFound("the repository that this user wrote at %s is gone", dir).
		WithHint("put it back, start a new one there with: dsm init, or drop its mark with: dsm doctor --forget")}
}

// IsGone reports whether an error of [Open], [Discover] or [DiscoverFrom] says that
// a repository which this user wrote has vanished, and not that there never was one.
func IsGone(err error) bool {
	a, ok := errors.AsType[*absence](err)
	return ok && a.marked
}

// markedAt returns the identity that this user's mark expects in dir, or the zero ID.
func markedAt(dir string) objects.ID {
	site, err := local.Locate(dir)
	if err != nil {
		return objects.ID{}
	}
	return site.Identity()
}

// InitDir returns where a new repository goes: in explicit, else in
// $DSM_DATA_DIR, else in ./.dsm.
func InitDir(explicit string) string { return cmp.Or(explicit, os.Getenv("DSM_DATA_DIR"), defaultDir) }

// Discover returns the directory that a command works on: explicit, else
// $DSM_DATA_DIR, else what [DiscoverFrom] finds from the working directory.
func Discover(explicit string) (string, error) {
	if dir := cmp.Or(explicit, os.Getenv("DSM_DATA_DIR")); dir != "" {
		return dir, nil
	}
	return DiscoverFrom(".")
}

// DiscoverFrom returns the nearest .dsm at or above start, else start's "data" if
// that holds a store, whether ours or one with a shards directory. From a linked
// git worktree that has none of its own, it looks in the main work tree first.
//
// It does not pass over a repository that is gone. It then returns that directory
// together with an error for which [IsGone] holds. It refuses a stranger's.
func DiscoverFrom(start string) (string, error) {
	start, err := filepath.Abs(start)
	if err != nil {
		return "", err
	}
	var lost string
	var lostIdentity objects.ID
	for folder := range git.Upwards(start) {
		dir := filepath.Join(folder, defaultDir)
		if info, err := os.Stat(dir); err == nil && info.IsDir() {
			if lost == "" || local.IdentityOf(dir) == lostIdentity { // it was moved up here
				return found(dir)
			}
			break
		}
		if lost == "" {
			if lostIdentity = markedAt(dir); !lostIdentity.IsZero() {
				lost = dir
			}
		}
	}
	if lost != "" {
		return lost, gone(lost)
	}
	data := filepath.Join(start, "data")
	if _, err := os.Stat(filepath.Join(data, chain.FormatFile)); err == nil {
		return found(data)
	}
	if _, err := os.Stat(filepath.Join(data, "shards")); err == nil { // which is only ever read
		return data, nil
	}
	return "", fault.NotFound("no dsm repository at or above %s", start).
		WithHint("create one with: dsm init, or name one with --data-dir")
}

func found(dir string) (string, error) {
	if err := refuseStranger(dir); err != nil {
		return "", err
	}
	return dir, nil
}

// CheckShardIn refuses a name that the repository which [Discover] finds could never
// write, so that nothing waits in a spool for it. One that is away may have the shard.
func CheckShardIn(explicitDir, shard string) error {
	if err := objects.CheckShardName(shard); err != nil || objects.CheckNewShardName(shard) == nil {
		return err
	}
	dir, _ := Discover(explicitDir)
	s, err := Open(dir, Options{})
	if err != nil {
		return nil
	}
	defer s.Close()
	return s.files.RefuseNewName(shard)
}

// refuseStranger keeps a repository that another account has left in a shared folder
// from collecting this user's records. Having written to it, or holding one of its
// keys, shows that the user knows it.
func refuseStranger(dir string) error {
	uid, foreign := otherOwner(dir)
	if !foreign || !markedAt(dir).IsZero() {
		return nil
	}
	known, err := holdsKeyOf(dir)
	if known {
		return nil
	}
	why := "you hold no key for it"
	if errors.Is(err, fs.ErrPermission) {
		why = "you may not read it"
	}
	return fault.Refused("%s belongs to the account %s, and %s", dir, disk.AccountName(uid), why).
		WithHint("make your own with: dsm init, or have its owner add your key, or name it with --data-dir")
}

// otherOwner looks at a link and at what it leads to. Under sudo, as in git, the
// account that called it is no other.
func otherOwner(dir string) (uid int, foreign bool) {
	for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
		if info, err := stat(dir); err == nil {
			if uid, foreign = disk.Foreign(info); foreign && (os.Geteuid() != 0 || os.Getenv("SUDO_UID") != strconv.Itoa(uid)) {
				return uid, true
			}
		}
	}
	return 0, false
}

func holdsKeyOf(dir string) (bool, error) {
	s, err := OpenFS(onDisk(dir), Options{})
	if err != nil {
		return false, err
	}
	r, err := s.reader.QuickJournal()
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(r.Keys, func(k journal.Key) bool {
		key, _ := s.keyring.privateKey(k.Public)
		return key != nil
	}), nil
}
