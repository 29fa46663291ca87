// Package testenv finds what a test needs from outside its package: the
// conformance fixtures, a counterpart program, or the dsm binary.
//
// Plain "go test" needs only Go, so a missing counterpart skips the test and
// names it. When CI is set it fails the test, so that CI cannot pass by
// skipping.
package testenv

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

// Conformance returns a path under $DSM_CONFORMANCE_DIR. The fixtures are not
// part of the repository, so the test is skipped when the variable is unset.
func Conformance(t testing.TB, elem ...string) string {
	t.Helper()
	dir := os.Getenv("DSM_CONFORMANCE_DIR")
	if dir == "" {
		t.Skip("DSM_CONFORMANCE_DIR is not set: no conformance fixtures")
	}
	path := filepath.Join(dir, filepath.Join(elem...))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("DSM_CONFORMANCE_DIR lacks a fixture: %v", err)
	}
	return path
}

// Tool returns the path of a counterpart program. A bare name is looked for in
// the bin folder of [ToolsDir] and then on PATH. A name with slashes, such as
// "python/bin/python", is relative to ToolsDir.
func Tool(t testing.TB, name string) string {
	t.Helper()
	candidates := []string{filepath.Join(ToolsDir(t), name)}
	if filepath.Base(name) == name {
		candidates = []string{filepath.Join(ToolsDir(t), "bin", name), name}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name)
	return ""
}

// Missing ends a test whose counterpart is not installed.
func Missing(t testing.TB, counterpart string) {
	t.Helper()
	message := counterpart + " is not installed: run `make tools`"
	if os.Getenv("CI") != "" {
		t.Fatal(message)
	}
	t.Skip(message)
}

// ToolsDir returns the folder that "make tools" installs into: $DSM_TOOLS_DIR,
// or else .tools in the module's root.
func ToolsDir(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("DSM_TOOLS_DIR")
	if dir == "" {
		dir = ".tools"
	}
	if filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(Root(t), dir)
}

// Root returns the module's root folder.
func Root(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// Binary returns the path of a dsm binary built from this tree, once for each
// test process. It is built without the race detector, to start quickly.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := buildBinary()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Taken at start-up, since a test may change its folder or its HOME, and with
// HOME the build cache.
var (
	packageDir, errPackageDir = os.Getwd()
	startEnv                  = os.Environ()
)

func moduleRoot() (string, error) {
	if errPackageDir != nil {
		return "", errPackageDir
	}
	for dir := packageDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testkit", "testenv")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("no dsm source tree above " + packageDir)
}

var buildBinary = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	// Packages are tested in parallel, so each links a copy of its own.
	pkg, err := filepath.Rel(root, packageDir)
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, ".tools", "test", pkg, "bin", "dsm")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", path, "./cmd/dsm")
	build.Dir, build.Env = root, startEnv
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building dsm: %w\n%s", err, out)
	}
	return path, nil
})

// Main runs a package's tests with a configuration folder of their own, so that
// they leave no key, mark or spool in the user's, and with no way to AWS.
func Main(m *testing.M) { os.Exit(Isolated(m).Run()) }

// Isolated is [Main] for a TestMain that hands m to something else.
func Isolated(m *testing.M) interface{ Run() int } { return isolated{m} }

type isolated struct{ m *testing.M }

func (i isolated) Run() int {
	config, err := os.MkdirTemp("", "dsm-config-")
	if err == nil {
		defer func() { _ = os.RemoveAll(config) }()
		err = errors.Join(MoveConfigDir(config), LeaveAWS())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 2
	}
	return i.m.Run()
}

// MoveConfigDir gives this process and its children another configuration folder,
// and leaves the go command its own settings and caches.
func MoveConfigDir(to string) error {
	moved := map[string]string{"XDG_CONFIG_HOME": to, "AppData": to}
	if config, err := os.UserConfigDir(); err == nil {
		moved["GOENV"] = cmp.Or(os.Getenv("GOENV"), filepath.Join(config, "go", "env"))
	}
	if home := os.Getenv("HOME"); runtime.GOOS == "darwin" {
		moved["HOME"] = to
		moved["GOPATH"] = cmp.Or(os.Getenv("GOPATH"), filepath.Join(home, "go"))
		moved["GOCACHE"] = cmp.Or(os.Getenv("GOCACHE"), filepath.Join(home, "Library", "Caches", "go-build"))
	}
	var err error
	for name, value := range moved {
		err = errors.Join(err, os.Setenv(name, value))
	}
	return err
}

// Stride returns how far a test that tries every one of many cases should step:
// 1, or n under the race detector, which makes hashing ten times as slow.
func Stride(n int) int {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return n
	}
	return 1
}
