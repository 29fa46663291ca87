// Package git asks about the work tree around a folder, and changes nothing there. To
// follow a linked one to the main one it runs no git, and reads the files of
// gitrepository-layout(5).
package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
)

// WorkTree is a checkout. Its paths are absolute, with links followed.
type WorkTree struct{ Root string }

// Find returns the work tree that holds a path, which need not exist. It returns
// nil if there is none, or no git that will answer for it.
func Find(path string) *WorkTree {
	for info, err := os.Stat(path); (err != nil || !info.IsDir()) && path != filepath.Dir(path); info, err = os.Stat(path) {
		path = filepath.Dir(path)
	}
	root := (&WorkTree{path}).path("--show-toplevel")
	if root == "" {
		return nil
	}
	return &WorkTree{root}
}

// ExcludeFile returns the ignore rules that all work trees of the repository share
// and that no commit holds.
func (w *WorkTree) ExcludeFile() string {
	return filepath.Join(w.path("--git-common-dir"), "info", "exclude")
}

// Main returns the root of the main work tree, or this one's if the repository is bare.
func (w *WorkTree) Main() string {
	if main, err := filepath.EvalSymlinks(cmp.Or(Main(w.Root), w.Root)); err == nil {
		return main
	}
	return w.Root
}

// All returns the roots of the repository's work trees, the main one first.
func (w *WorkTree) All() []string {
	roots := slices.Compact([]string{w.Main(), w.Root})
	listing, _ := w.run("worktree", "list", "--porcelain")
	// The first record may name a folder of objects, as for a submodule.
	for _, record := range strings.Split(listing, "\n\nworktree ")[1:] {
		line, _, _ := strings.Cut(record, "\n")
		if root, err := filepath.EvalSymlinks(line); err == nil && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots
}

// Tracks reports whether the index holds the file, or any in the folder.
func (w *WorkTree) Tracks(path string) bool {
	files, _ := w.run("--literal-pathspecs", "ls-files", "--", path)
	return files != ""
}

// Ignores reports whether "git add -A", "stash -u" and "clean -fd" pass over a file.
func (w *WorkTree) Ignores(path string) bool {
	_, err := w.run("check-ignore", "--quiet", "--", path)
	return err == nil
}

// Committed returns a file as HEAD has it, or nil.
func (w *WorkTree) Committed(path string) []byte {
	name, err := filepath.Rel(w.Root, path)
	if err == nil {
		name, err = w.run("cat-file", "blob", "HEAD:"+filepath.ToSlash(name))
	}
	if err != nil {
		return nil
	}
	return []byte(name)
}

// path returns what rev-parse prints for an option, or "".
func (w *WorkTree) path(option string) string {
	path, err := w.run("rev-parse", option)
	if path = strings.TrimSuffix(path, "\n"); err != nil || path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(w.Root, path)
	}
	path, _ = disk.RealPath(path)
	return path
}

func (w *WorkTree) run(args ...string) (string, error) {
	return w.output(context.Background(), nil, args...)
}

func (w *WorkTree) output(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	command := w.command(ctx, args...)
	command.Stdin = stdin
	out, err := command.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && len(exit.Stderr) > 0 {
		said, _, _ := strings.Cut(string(exit.Stderr), "\n")
		err = fmt.Errorf("git: %s (%w)", said, err)
	}
	return string(out), err
}

// command returns a git that does not refresh the index, start a monitor or fetch what a partial clone lacks.
func (w *WorkTree) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, "git", append([]string{"-C", w.Root, "-c", "core.fsmonitor=false"}, args...)...)
	// In one of git's own hooks, these would answer for another work tree.
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE" || name == "GIT_COMMON_DIR"
	})
	command.Env = append(command.Env, "GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=")
	command.WaitDelay = time.Second
	return command
}

// Pattern returns the ignore rule for one file, named from the folder that the rules are for.
func Pattern(name string) string {
	// A rule cannot hold a line break, but a wildcard matches one.
	escape := strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, " ", `\ `, "\n", "?", "\r", "?")
	return "/" + escape.Replace(filepath.ToSlash(name))
}
