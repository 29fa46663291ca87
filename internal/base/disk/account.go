package disk

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// account is who owns a file, and what the file lets others do.
type account struct {
	uid, gid int
	access   fs.FileMode
}

// Foreign reports whether another account than this process's owns a file, and which.
func Foreign(info fs.FileInfo) (uid int, foreign bool) {
	a, known := accountOf(info)
	return a.uid, known && a.uid != os.Geteuid()
}

// AccountName returns a user's name, or else number.
func AccountName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return u.Username
	}
	return strconv.Itoa(uid)
}

func (t *tree) findHost() *account {
	info, err := t.boundOS.Lstat(t.keystone)
	starting := Missing(err) && os.Geteuid() == 0 // root starts a tree for whoever owns the directory
	if starting {
		info, err = os.Stat(t.Root())
	}
	if err != nil {
		return nil
	}
	if _, foreign := Foreign(info); !foreign {
		return nil
	}
	host, _ := accountOf(info)
	if starting {
		host.access = 0
	}
	return &host
}

// give hands over what this process has just made. Only root can change the owner,
// so another account can but grant the access by which it came in itself.
func (a *account) give(file *os.File) {
	if a == nil {
		return
	}
	access := a.access & 0o066
	if file.Chown(a.uid, a.gid) != nil && file.Chown(-1, a.gid) != nil {
		access = access & 0o006 * 0o011
	}
	if info, err := file.Stat(); err == nil {
		if info.IsDir() {
			access |= access & 0o044 >> 2
		}
		_ = file.Chmod(info.Mode() | access)
	}
}

// createForHost gives away only a file that it has made, and that no link has led
// out of the tree: root must not be a way to own others.
func (t *tree) createForHost(name string, mode fs.FileMode) error {
	root, err := os.OpenRoot(t.Root())
	if err != nil {
		return err
	}
	defer Close(root)
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	t.share(file, 0o060)
	t.host().give(file)
	return file.Close()
}

// explain adds to a refusal of access whose file is in the way, and the remedy.
func (t *tree) explain(name string, err error) error {
	if !errors.Is(err, fs.ErrPermission) || errors.Is(err, fault.ErrBlocked) {
		return err
	}
	info, statErr := t.boundOS.Lstat(name)
	for statErr != nil && filepath.Dir(name) != name {
		name = filepath.Dir(name)
		info, statErr = t.boundOS.Lstat(name)
	}
	root, rootErr := os.Stat(t.Root())
	if statErr != nil || rootErr != nil {
		return err
	}
	uid, foreign := Foreign(info)
	if !foreign {
		return err
	}
	refusal := fault.Blocked("%w: %s belongs to the account %s", err, filepath.Join(t.Root(), name), AccountName(uid))
	if owner, guest := Foreign(root); !guest {
		return refusal.WithHint("as root, give the files back with: chown -R %s %q", AccountName(owner), t.Root())
	}
	return refusal.WithHint("run dsm as that account, or have it share the repository with a group of yours, as docs/setup.md shows")
}
