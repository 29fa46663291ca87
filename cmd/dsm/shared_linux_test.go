package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// accounts runs dsm as users who need no entry in the system's list of them.
type accounts struct {
	*testing.T
	root, setpriv string
}

const sharedGroup, owner, member, outsider, superuser = 61000, 61001, 61002, 61003, 0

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
	if user == outsider || user == superuser {
		group = user
	}
	cmd := exec.CommandContext(a.Context(), a.setpriv, fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", group), "--clear-groups", "sh", "-ec", script)
	cmd.Dir, cmd.Env = a.root, append(testenv.NoAWS(), "PATH="+a.root+":/usr/bin:/bin", fmt.Sprint("HOME=", a.root, "/", user))
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (a accounts) run(user int, script string) {
	a.Helper()
	if out, err := a.try(user, script); err != nil {
		a.Fatalf("%s: %v\n%s", script, err, out)
	}
}

func (a accounts) fails(user int, script, with string) {
	a.Helper()
	if out, err := a.try(user, script); err == nil || !strings.Contains(out, with) {
		a.Errorf("user %d, %s: want %q, got %v\n%s", user, script, with, err, out)
	}
}

func (a accounts) shutOut(user int) {
	a.Helper()
	a.fails(user, "dsm log", "you may not read it")
	a.fails(user, "dsm log --data-dir .dsm", "belongs to the account")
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

func TestAnOwnerAdministersWhatAnAgentWrites(t *testing.T) {
	a := newAccounts(t)
	a.run(member, "dsm key new > bot.key")
	a.run(owner, `umask 077; dsm init --shared; dsm key add "$(cat bot.key)" --agent bot --shard sessions`)
	a.run(member, "umask 077; dsm run --strict -- echo secret; dsm run --strict -- seq 300000 > /dev/null")
	for _, work := range []string{"erase sessions@0 --reason r", "checkpoint", "update-ref sessions sessions@0 --allow-truncation --reason r"} {
		a.fails(member, "dsm "+work, "admin key")
	}
	a.fails(member, "dsm append other x", "other")
	// None of the owner's work stops the agent, or looks like a loss to its mark.
	a.run(owner, `umask 077; dsm gc; dsm erase sessions@1 --reason r; dsm update-ref sessions sessions@1 --allow-truncation --reason r; dsm checkpoint`)
	a.run(member, "dsm verify; dsm run --strict -- true; dsm fsck")

	// Events wait in the agent's spool, which the owner neither sees nor delivers.
	a.run(owner, "chmod g-rwx .dsm")
	a.run(member, "dsm run -- echo spooled")
	a.run(owner, "chmod g+rwx .dsm; dsm flush; dsm log | (! grep spooled)")
	a.run(member, "dsm flush; dsm log | grep spooled; cp -r .dsm old; dsm run --strict -- true")

	// The owner's mark covers the agent's entries through a checkpoint.
	a.run(owner, "dsm checkpoint")
	a.run(member, `for d in packs pins refs; do cp -rT old/$d .dsm/$d; done`)
	a.fails(owner, "dsm verify", "behind_local_mark")
	a.fails(member, "dsm verify", "behind_local_mark")
}

func TestRootLeavesARepositoryToItsOwner(t *testing.T) {
	a := newAccounts(t)
	a.run(owner, "dsm init; dsm run --strict -- echo secret; rm -r .dsm/locks .dsm/tmp .dsm/cache .dsm/.gitignore")
	a.fails(superuser, "dsm gc", "you hold no key")
	a.run(superuser, fmt.Sprintf(`umask 077; SUDO_UID=%d dsm gc; dsm gc --data-dir .dsm; export HOME=$PWD/%[1]d
		dsm erase sessions@1 --reason r; dsm append new x --attach dsm; dsm checkpoint; dsm update-ref sessions sessions@0 --allow-truncation --reason r
		find .dsm $HOME/.config/dsm ! -uid %[1]d -o ! -gid %d | (! grep .)`, owner, sharedGroup))
	a.run(owner, "dsm run --strict -- true; dsm append new y; dsm gc; dsm fsck")

	a.run(superuser, "chown 0 .dsm/pins/new")
	a.fails(owner, "dsm append new z", "pins/new belongs to the account root\nhint: as root, give the files back with: chown -R")
}

func TestRootLeavesArchivesAndOutputsToTheirOwners(t *testing.T) {
	a := newAccounts(t)
	a.run(owner, `dsm init; dsm append s secret; dsm append s kept; dsm append t x; dsm seal --shard s --archive cold --prune; chmod 640 cold/*
		mkdir .claude; echo '{}' > .claude/settings.local.json; touch page.html bundle.tar entries.jsonl`)
	a.run(superuser, fmt.Sprintf(`umask 077; export HOME=$PWD/%[1]d DSM_DATA_DIR=.dsm
		dsm erase s@0 --reason r; test "$(stat -c %%a cold/*)" = 640; dsm seal --shard t --archive new/cold --prune
		dsm report -o page.html; dsm bundle -o bundle.tar; dsm export _journal -o entries.jsonl; dsm hook install claude-code; grep dsm .claude/settings.local.json
		find cold new .claude/settings.local.json page.html bundle.tar entries.jsonl ! -uid %[1]d -o ! -gid %[2]d | (! grep .)`, owner, sharedGroup))
	a.run(owner, "dsm seal-verify; dsm restore new/cold/*")

	// Whoever leaves a file in a public folder does not get root's output.
	a.run(superuser, "mkdir -m 1777 public")
	a.run(outsider, "touch public/page.html")
	a.run(superuser, `dsm report --data-dir .dsm -o public/page.html; test "$(stat -c %u public/page.html)" = 0`)

	a.run(superuser, "chown 0:0 cold/*")
	for _, script := range []string{"dsm seal-verify", "dsm restore cold/*", "dsm verify cold/*", "dsm erase s@1 --reason r"} {
		a.fails(owner, script, "belongs to the account root\nhint: run dsm as that account or")
	}
	a.run(owner, "dsm reconcile 2>&1 | (! grep delete)")
}

func TestRootGivesAwayNoFileButItsOwnNewOnes(t *testing.T) {
	a := newAccounts(t)
	a.run(owner, "dsm init; dsm append s x")
	a.run(superuser, `touch roots; ln -f roots .dsm/locks/gate; dsm gc --data-dir .dsm; test "$(stat -c %u roots)" = 0`)
}

func TestAStrangersRepositoryIsNotFound(t *testing.T) {
	a := newAccounts(t)
	a.run(outsider, "dsm init --no-sign; chmod -R a+rwX .dsm")
	a.run(owner, "mkdir below; cd below; dsm run -- echo private 2> ../said || true; grep 'belongs to the account' ../said")
	a.fails(owner, `cd below; echo '{"hook_event_name":"Stop","session_id":"private"}' | dsm hook`, "belongs to the account")
	a.fails(owner, "mkdir linked; cd linked; ln -s ../.dsm .dsm; dsm append s private", "belongs to the account")
	a.run(outsider, "dsm log | (! grep private)")
	// Once it has been named and written to it is known, and its owner can go on.
	a.run(owner, "umask 077; dsm append s x --data-dir .dsm; cd below; dsm append s y")
	a.run(outsider, "dsm append s z; dsm gc; dsm fsck")
	a.run(member, "mkdir own; cd own; dsm init; dsm append s x")
}

func TestTheSetUpWithTwoAccountsAsDocumented(t *testing.T) {
	a := newAccounts(t)
	text, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "setup.md"))
	storetest.Check(t, err)
	a.run(superuser, fmt.Sprintf("mkdir project; chown %d:%d project; chmod 2770 project", owner, sharedGroup))
	ran := 0
	for block := range strings.SplitSeq(string(text), "```") {
		for heading, user := range map[string]int{"# as the owner": owner, "# as the agent": member} {
			if script, ok := strings.CutPrefix(block, "sh no-run\n"); ok && strings.HasPrefix(script, heading) {
				a.run(user, "cd project\n"+script)
				ran++
			}
		}
	}
	a.run(owner, "dsm log --data-dir ~/trail-mirror | grep hello")
	if ran != 4 {
		t.Errorf("ran %d blocks", ran)
	}
}
