package web_test

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/fleet"
	"github.com/dsmlog/dsm/internal/out/web"
	"github.com/dsmlog/dsm/internal/testkit/browsertest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// fleetSite serves a folder with a trail for each machine, whose keys it trusts.
func fleetSite(t *testing.T, names ...string) (*site, map[string]*site) {
	root, machines := t.TempDir(), map[string]*site{}
	var trusted fleet.Keys
	for _, name := range names {
		m := &site{t: t, dir: filepath.Join(root, name), session: name + "-1"}
		m.writer = must(store.Init(m.dir, store.InitOptions{Options: store.Options{KeyDir: t.TempDir()}}))
		t.Cleanup(func() { _ = m.writer.Close() })
		m.add(shape.TypePrompt, "Refund the order of "+name)
		m.add(shape.TypeResult, shape.Result{Outcome: shape.ToolError}.Content(), m.add(shape.TypeIntent, shape.Intent{Action: "refund"}.Content()))
		machines[name], trusted = m, append(trusted, fleet.Key{Public: must(m.writer.Reader().RootKey()), Machine: "<i>" + name})
	}
	s := serve(t, web.Options{Fleet: func(ctx context.Context) (*fleet.Fleet, error) {
		return fleet.Find(ctx, []string{root}, fleet.Options{Keys: trusted})
	}})
	s.dir = root
	return s, machines
}

// placeOf returns the address of the first place that the front page lists for some words.
func (s *site) placeOf(words string) string {
	_, body := s.get("?name=" + words)
	return regexp.MustCompile(`r/\w+/`).FindString(body)
}

func TestOneRepositoryThatFailsHidesNoOther(t *testing.T) {
	s, machines := fleetSite(t, "ash", "birch", "cedar", "elm", "fir")
	s.says("", "Every repository is intact", "5 repositories verified", "<i>ash", "3 entries in 1 shard")
	for name := range machines { // more than are kept open
		s.says(s.placeOf(name)+"entry?id=sessions@1", intact, "!signer was not checked", "Fleet / <i>"+name, "Outcome tool error · sessions@2")
	}
	ash, birch := s.placeOf("ash"), s.placeOf("birch")
	s.says("search?q=birch-1", "Fleet / <i>birch", "Refund the order of birch")
	s.says("search?q="+s.URL()+ash+"session%3Fid%3Dash-1", "Refund the order of ash")

	machines["birch"].alter("order of birch", "order of BIRCH")
	s.says(birch, altered)
	s.says(ash, intact)
	storetest.Check(t, os.RemoveAll(machines["elm"].dir))
	storetest.Check(t, os.Remove(filepath.Join(machines["fir"].dir, "format")))
	for _, page := range []string{"", "sessions", "search?q=refund"} {
		s.says(page, "2 of 4 repositories did not verify, and 2 repositories are missing", "<i>ash", "<i>cedar", "!BIRCH")
	}
	s.says("", "TAMPERED", "Missing. No repository rests on these trusted keys: <i>elm")
	s.says(s.placeOf("fir"), "The record cannot be checked")
	s.says("r/0/", "no such repository")

	machines["birch"].alter("order of BIRCH", "order of birch")
	machines["cedar"].session = "cedar-2"
	machines["cedar"].add(shape.TypePrompt, "Something new")
	s.says("sessions", "1 of 4 repositories", "Something new", "Refund the order of birch")
}

func TestAForkFailsBothCopies(t *testing.T) {
	s, machines := fleetSite(t, "ash", "birch")
	ash := machines["ash"]
	twin := &site{t: t, dir: filepath.Join(s.dir, "twin"), session: ash.session}
	storetest.Check(t, os.CopyFS(twin.dir, os.DirFS(ash.dir)))
	twin.writer = must(store.Open(twin.dir, ash.writer.Options))
	defer twin.writer.Close()
	twin.add(shape.TypePrompt, "one way")
	s.says("", "2 repositories verified", "a copy of")
	s.says("search?q=ash-1", "one way") // in the copy that has the most
	place := s.placeOf("twin")

	ash.add(shape.TypePrompt, "another way")
	s.says(place+"integrity", "Another copy contradicts this one", "have forked")
	s.says("", "1 of 2 repositories did not verify")
	storetest.Check(t, os.RemoveAll(ash.dir))
	s.says("", "Every repository is intact")
	s.says(place, intact)
}

func testFleet(t *testing.T, b *browsertest.Browser) {
	s, machines := fleetSite(t, "ash", "birch")
	fits(b, s, []string{"", "sessions", "search?q=refund", s.placeOf("ash")})
	b.Visit(s.URL() + "sessions")
	b.Click(".item", "order of birch")
	shows(b, ".step.failed", "refund")
	b.Click(".brand a", "Fleet")
	b.Loading(func() {
		storetest.Check(t, os.Truncate(filepath.Join(machines["ash"].dir, "packs", "sessions", "open.pack"), 9))
	}) // the page reloads by itself
	b.Await(`document.querySelector("#strip.bad") != null`)
	b.Click("#places a", "TAMPERED")
	shows(b, "#strip", altered)
	b.Visit("about:blank")
}
