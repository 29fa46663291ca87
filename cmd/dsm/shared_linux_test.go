package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/storetest"
	"github.com/dsmlog/dsm/internal/testenv"
)

// accounts runs dsm as users who need no entry in the system's list of them.
type accounts struct {
	*testing.T
	root, setpriv string
}

const sharedGroup, owner, member, outsider = 61000, 61001, 61002, 61003

func newAccounts(t *testing.T) accounts {
	setpriv, err := exec.LookPath("setpriv")
	if err != nil || os.Geteuid() != 0 {
		t.Skip("needs root and setpriv, to act as other users")
	}
	root, err := os.MkdirTemp("", "dsm-accounts-") //nolint:usetesting // others cannot enter a test's folder
	storetest.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	binary, err := os.ReadFile(testenv.Binary(t))
	storetest.Check(t, errors.Join(err, os.Chmod(root, 0o777), os.WriteFile(filepath.Join(root, "dsm"), binary, 0o755)))
	return accounts{t, root, setpriv}
}

func (a accounts) try(user int, script string) (string, error) {
	group := sharedGroup
	if user == outsider {
		group = outsider
	}
	cmd := exec.CommandContext(a.Context(), a.setpriv, fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", group), "--clear-groups", "sh", "-ec", script)
	cmd.Dir, cmd.Env = a.root, []string{"PATH=" + a.root + ":/usr/bin:/bin", fmt.Sprint("HOME=", a.root, "/", user)}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (a accounts) run(user int, script string) {
	a.Helper()
	if out, err := a.try(user, script); err != nil {
		a.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (a accounts) shutOut(user int) {
	a.Helper()
	if out, err := a.try(user, "dsm log"); err == nil || !strings.Contains(out, "permission denied") {
		a.Errorf("user %d: %v\n%s", user, err, out)
	}
}

func TestARepositoryIsItsOwnersAlone(t *testing.T) {
	a := newAccounts(t)
	a.run(owner, "umask 002; dsm init; dsm append s x")
	a.shutOut(member)
	// Once the root is opened by hand, the umask has decided for all below it.
	a.run(owner, "chmod 770 .dsm")
	a.run(member, "dsm key new > member.key")
	a.run(owner, `umask 002; dsm key add "$(cat member.key)" --agent member --role admin`)
	a.run(member, "dsm append t y; dsm checkpoint")
}

func TestTheGroupCanWriteASharedRepository(t *testing.T) {
	a := newAccounts(t)
	a.run(member, "dsm key new > member.key; echo text > file")
	a.run(owner, `umask 077; dsm init --shared; dsm append s x --attach file; dsm key add "$(cat member.key)" --agent member --role admin`)
	for _, user := range []int{member, owner, member} {
		a.run(user, `umask 077; dsm append s y --attach dsm; dsm append "t$$" z; dsm checkpoint; dsm gc; dsm append s again
			dsm erase s --reason private; dsm update-ref s s@1 --allow-truncation --reason tidy; dsm fsck`)
	}
	a.run(owner, "dsm fsck")
	a.shutOut(outsider)
}
