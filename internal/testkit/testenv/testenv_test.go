package testenv

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestPackagesThatCreateRepositoriesKeepOutOfTheUsersConfiguration(t *testing.T) {
	creates := regexp.MustCompile(`\b((store|repo)\.Init|anchortest\.NewRepo|storetest\.OnDisk)\(`)
	isolates := regexp.MustCompile(`\btestenv\.(Main|Isolated)\(`)
	needs, has := map[string]string{}, map[string]bool{}
	root := Root(t)
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != root && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := os.ReadFile(name)
		if creates.Match(text) && !strings.Contains(string(text), "recordtest.New(") { // which moves the home itself
			needs[filepath.Dir(name)] = name
		}
		has[filepath.Dir(name)] = has[filepath.Dir(name)] || isolates.Match(text)
		return err
	})
	if err != nil || len(needs) == 0 {
		t.Fatalf("found %d such packages: %v", len(needs), err)
	}
	for dir, name := range needs {
		if !has[dir] {
			t.Errorf("%s would leave marks behind: give its package a TestMain that calls testenv.Main", name)
		}
	}
}
