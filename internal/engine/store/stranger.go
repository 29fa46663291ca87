package store

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
)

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
	r, err := s.quickJournal()
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(r.Keys, func(k journal.Key) bool {
		key, _ := s.keyring.privateKey(k.Public)
		return key != nil
	}), nil
}
