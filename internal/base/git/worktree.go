package git

import (
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Upwards yields an absolute folder and each one above it. On leaving a linked
// worktree it first does the same from that folder's twin in the main work tree.
func Upwards(start string) iter.Seq[string] {
	return func(yield func(string) bool) { climb(start, true, yield) }
}

func climb(start string, follow bool, yield func(string) bool) bool {
	for dir := start; yield(dir); dir = filepath.Dir(dir) {
		if follow {
			if main := Main(dir); main != "" {
				if !climb(filepath.Join(main, strings.TrimPrefix(start, dir)), false, yield) {
					return false
				}
				follow = false
			}
		}
		if dir == filepath.Dir(dir) {
			return true
		}
	}
	return false
}

// Main returns the main work tree of the linked worktree whose top is dir. It
// returns "" for any other folder, and where the repository is bare.
func Main(dir string) string {
	gitDir, ok := strings.CutPrefix(readText(filepath.Join(dir, ".git")), "gitdir: ")
	if !ok {
		return ""
	}
	gitDir = resolve(dir, gitDir)
	common := readText(filepath.Join(gitDir, "commondir"))
	if common == "" { // a submodule, which is its own main work tree
		return ""
	}
	common = resolve(gitDir, common)
	// A submodule's git directory lies in its parent's, and names its work tree.
	if named := coreWorktree(readText(filepath.Join(common, "config"))); named != "" {
		return resolve(common, named)
	}
	if filepath.Base(common) != ".git" {
		return ""
	}
	return filepath.Dir(common)
}

// resolve takes ".." from the real folder, as git does.
func resolve(base, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	if resolved, err := filepath.EvalSymlinks(base); err == nil {
		base = resolved
	}
	return filepath.Join(base, path)
}

// coreWorktree reads core.worktree in the form in which git writes it.
func coreWorktree(config string) (path string) {
	core := false
	for line := range strings.Lines(config) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			core = strings.EqualFold(line, "[core]")
		} else if key, value, _ := strings.Cut(line, "="); core && strings.EqualFold(strings.TrimSpace(key), "worktree") {
			path = strings.TrimSpace(value)
		}
	}
	if unquoted, err := strconv.Unquote(`"` + strings.Trim(path, `"`) + `"`); err == nil {
		return unquoted
	}
	return path
}

// readText returns a small regular file without its last line end, or "".
func readText(name string) string {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > 1<<20 {
		return ""
	}
	text, _ := os.ReadFile(name)
	return strings.TrimRight(string(text), "\r\n")
}
