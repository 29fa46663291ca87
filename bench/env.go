package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// env holds what suites share. Costly parts are made on first use.
type env struct {
	ctx      context.Context
	n        int    // entries in the large repository
	root     string // scratch directory, removed at the end
	keyDir   string // private keys of every repository
	profiles string
	paths    int

	// binary returns the path of dsm, built from this checkout.
	binary   func() (string, error)
	launcher func() (string, error)
	// large returns a signed repository with n events in eventShard. Suites
	// share it: one that writes takes a copy with copyRepo.
	large func() (repository, error)
}

func newEnv(ctx context.Context, entries int, parent, profiles string) (*env, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(parent, ".scratch-")
	if err != nil {
		return nil, err
	}
	// Writers keep their marks there.
	if err := errors.Join(testenv.MoveConfigDir(filepath.Join(root, "config")), testenv.LeaveAWS()); err != nil {
		return nil, err
	}
	e := &env{ctx: ctx, n: entries, root: root, keyDir: filepath.Join(root, "keys"), profiles: profiles}
	e.binary = sync.OnceValues(func() (string, error) { return e.build("..", "./cmd/dsm") })
	e.launcher = sync.OnceValues(func() (string, error) { return e.build(".", "./launch") })
	e.large = sync.OnceValues(func() (repository, error) { return e.filledRepo(e.n) })
	return e, nil
}

// build compiles a package of the module in dir and returns the program's path.
func (e *env) build(dir, pkg string) (string, error) {
	path := filepath.Join(e.root, "bin", filepath.Base(pkg))
	cmd := exec.CommandContext(e.ctx, "go", "build", "-o", path, pkg)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s (run this from the bench directory): %w\n%s", pkg, err, out)
	}
	// How a file was written shapes its pages in the cache, and so its start: a copy, as
	// from the build cache, starts sooner than the linker's output. So all are copied.
	program, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return path, errors.Join(os.Remove(path), os.WriteFile(path, program, 0o700))
}

// path returns a scratch path that does not exist yet.
func (e *env) path(name string) string {
	e.paths++
	return filepath.Join(e.root, fmt.Sprintf("%d-%s", e.paths, name))
}

// discard removes scratch data and waits for the disk, so that the next trial
// does not pay for it.
func discard(paths ...string) error {
	var err error
	for _, path := range paths {
		err = errors.Join(err, os.RemoveAll(path))
	}
	syscall.Sync()
	return err
}

// diskBytes sums the lengths of the files at or beneath path.
func diskBytes(path string) (int64, error) {
	var total int64
	err := filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			total += info.Size()
		}
		return err
	})
	return total, err
}

// tool returns where scripts/tools installs a program of a counterpart.
func tool(counterpart, program string) string {
	tools := cmp.Or(os.Getenv("DSM_TOOLS_DIR"), ".tools")
	if !filepath.IsAbs(tools) {
		tools = filepath.Join("..", tools)
	}
	return filepath.Join(tools, counterpart, "bin", program)
}
