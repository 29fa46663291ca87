package local_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// world is a working directory in which repositories come and go.
type world struct{ *testing.T }

func newWorld(t *testing.T) world {
	t.Chdir(t.TempDir())
	return world{t}
}

func (w world) check(err error) { w.Helper(); storetest.Check(w.T, err) }

func (w world) init(dir string) {
	w.Helper()
	s, err := store.Init(dir, store.InitOptions{NoSign: true})
	w.check(err)
	w.check(s.Close())
}

func (w world) write(dir string) {
	w.Helper()
	s, err := store.Open(dir, store.Options{})
	w.check(err)
	_, err = s.Append("s", store.Event{Body: objects.Body{Content: []byte("1")}})
	w.check(err)
	w.check(s.Close())
}

func (w world) copy(from, to string) { w.Helper(); w.check(os.CopyFS(to, os.DirFS(from))) }

func (w world) spool(dir string) string {
	w.Helper()
	spool, err := local.SpoolDir(dir)
	w.check(err)
	return spool
}

func (w world) spools(want string, dirs ...string) {
	w.Helper()
	for _, dir := range dirs {
		if got := w.spool(dir); got != want {
			w.Errorf("the spool of %s is %s, want %s", dir, got, want)
		}
	}
}

func (w world) apart(a, b string) {
	w.Helper()
	if w.spool(a) == w.spool(b) {
		w.Errorf("%s and %s share a spool", a, b)
	}
}

func TestTheSpoolWaitsForTheRepositoryAtItsPath(t *testing.T) {
	w := newWorld(t)
	spool := w.spool("a")
	w.init("a")
	w.spools(spool, "a")
	w.check(os.RemoveAll("a"))
	w.spools(spool, "a")
	w.init("a")
	w.write("a")
	w.spools(spool, "a")
	w.check(local.Forget("a"))
	w.write("a")
	w.spools(spool, "a")
	if _, err := os.Stat(spool); err == nil {
		t.Error("the spool's folder was created")
	}
}

func TestTheSpoolStaysWithTheMarkedRepositoryInASwap(t *testing.T) {
	w := newWorld(t)
	w.init("a")
	w.init("stranger")
	spool := w.spool("a")
	w.check(os.Rename("a", "away"))
	w.copy("stranger", "a")
	w.spools(spool, "a", "away")
	w.apart("a", "stranger")
}

func TestTheSpoolFollowsAMove(t *testing.T) {
	w := newWorld(t)
	w.init("a")
	spool := w.spool("a")
	w.check(os.Rename("a", "b"))
	w.spools(spool, "a", "b")
	w.write("b")
	w.spools(spool, "a", "b")

	// As between filesystems.
	w.copy("b", "c")
	w.check(os.RemoveAll("b"))
	w.write("c")
	w.spools(spool, "a", "b", "c")

	// The old paths are free for others.
	w.init("a")
	w.copy("c", "b")
	w.apart("a", "c")
	w.apart("b", "c")
	w.write("b")
	w.apart("b", "c")
	w.check(os.RemoveAll("c"))
	w.init("c")
	w.spools(spool, "c")
}

func TestACopyHasItsOwnSpoolAndMark(t *testing.T) {
	w := newWorld(t)
	w.init("a")
	w.copy("a", "b")
	w.apart("a", "b")
	spool := w.spool("b")
	w.write("b")
	w.check(os.Rename("b", "moved"))
	w.spools(spool, "moved")

	// A later copy does not inherit from one that was thrown away.
	w.check(os.RemoveAll("moved"))
	w.copy("a", "c")
	w.apart("b", "c")
	w.apart("a", "c")
}

func TestLinksLeadToOneMark(t *testing.T) {
	w := newWorld(t)
	w.init("real/.dsm")
	spool := w.spool("real/.dsm")
	if os.Symlink("real", "folder") != nil || os.Symlink("real/.dsm", "link") != nil {
		t.Skip("no symbolic links")
	}
	w.write("link")
	w.write("folder/.dsm")
	w.spools(spool, "link", "folder/.dsm", "real/.dsm")

	// Starting afresh where only a link was leaves the repository its mark.
	w.check(os.Remove("link"))
	w.init("link")
	w.apart("link", "real/.dsm")
	site, err := local.Locate("real/.dsm")
	if w.check(err); len(site.Mark(site.Identity()).Tips("s")) != 1 {
		t.Error("the repository lost its mark")
	}
}

func TestAnyPathCanBeMarked(t *testing.T) {
	w := newWorld(t)
	dir := filepath.Join("end \n\xff", ".dsm")
	if os.MkdirAll(dir, 0o700) != nil {
		t.Skip("the filesystem refuses the name")
	}
	w.init(dir)
	w.copy(dir, "copy")
	w.apart(dir, "copy")
	spool := w.spool(dir)
	w.check(os.Rename(dir, "moved"))
	w.spools(spool, "moved")
}
