package doctor

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/git"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/in/hook/install"
)

func (x *exam) checkGit() {
	const name = "git"
	dir, err := disk.RealPath(x.dir)
	tree := git.Find(filepath.Dir(dir))
	if err != nil || tree == nil {
		x.pass(name, "the trail is in no git work tree")
		return
	}
	shown, format, rules := text.Shell(install.Shown(dir)), filepath.Join(dir, "format"), filepath.Join(dir, ".gitignore")
	ignore := "echo '*' > " + text.Shell(install.Shown(rules))
	command := "git"
	if here := git.Find(x.project.Start); here == nil || here.Root != tree.Root {
		command += " -C " + text.Shell(tree.Root)
	}
	mend := ignore + " && " + command + " rm -rfq --cached --ignore-unmatch " + shown
	text, err := os.ReadFile(rules)
	switch committed := tree.Committed(format) != nil; {
	case err == nil && strings.TrimSpace(string(text)) == "":
		x.pass(name, "%s is empty, so git may keep the trail, and may roll it back", install.Shown(rules))
	case committed:
		x.fail(name, mend+" && "+command+" commit -m 'Keep the trail out of git'", `the trail is committed, so "git reset --hard" and "git checkout" roll it back`)
	case tree.Tracks(dir):
		x.fail(name, mend, `the trail is in git's index, so "git stash" and "git reset --hard" take it away`)
	case !tree.Ignores(format):
		x.fail(name, ignore, `git does not ignore the trail, so "git stash -u" and "git clean" take it away`)
	default:
		x.pass(name, "git ignores the trail")
	}
}
