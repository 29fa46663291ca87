package git

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Tracks reports whether git has a file of dir in its index. It asks git, if dir
// lies in a work tree, and takes any failure for a no.
func Tracks(dir, name string) bool {
	for top := dir; ; top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			break
		} else if top == filepath.Dir(top) {
			return false
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	// A monitor is a program that the work tree's configuration names.
	return exec.CommandContext(ctx, "git", "-C", dir, "-c", "core.fsmonitor=", "ls-files", "--error-unmatch", "--", name).Run() == nil
}
