package remote

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/mirror"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/remotetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
)

// place is where a home can be read, after publish, over a cable.
type place struct {
	url     string
	cable   *cable
	publish func()
}

// exercise runs what every transport must do.
func exercise(t *testing.T, h *home, p place) {
	h.fill(7, 100)
	h.attach(io.LimitReader(rand.Reader, 40<<10))
	h.fill(10, 1)
	h.checkpoint()
	p.publish()
	dir := filepath.Join(t.TempDir(), "mirror")
	whole, err := h.clone(p.url, dir)
	check(t, err)
	if h.mustMatch(dir); whole.Blobs != 1 || whole.Anchors != 1 || h.tipAt(p.url) != h.tipAt(dir) {
		t.Fatalf("the clone took %+v", whole.Transfer)
	}

	// Closing the open pack and merging packs changes every file that a fetch could compare.
	h.fill(1, 10)
	_, err = upkeep.GC(t.Context(), h.Store, nil)
	check(t, err)
	p.publish()
	more, err := Fetch(t.Context(), h.open(dir), "", h.options)
	check(t, err)
	t.Logf("a clone moved %d bytes, and a fetch %d", whole.Bytes, more.Bytes)
	if h.mustMatch(dir); more.Bytes > whole.Bytes/3 {
		t.Errorf("10 entries took %d bytes, and the whole repository %d", more.Bytes, whole.Bytes)
	}
	if p.cable == nil {
		return
	}

	dir = filepath.Join(t.TempDir(), "mirror")
	for _, bytes := range []int64{200, whole.Bytes / 10, whole.Bytes * 3 / 4} {
		p.cable.left.Store(bytes)
		if _, err := h.clone(p.url, dir); err == nil || isFinal(err) || errors.Is(err, fault.ErrNotFound) || holdsRepository(dir) {
			t.Fatalf("cut after %d bytes, the clone returned %v", bytes, err)
		}
	}
	p.cable.left.Store(whole.Bytes / 2)
	if report, err := NewReader(t.Context(), h.options).Verify(p.url, h.trust()); err == nil || isFinal(err) {
		t.Fatalf("a cut connection gave the verdict %+v, %v", report, err)
	}
	p.cable.mend()
	rest, err := h.clone(p.url, dir)
	check(t, err)
	if h.mustMatch(dir); rest.Bytes > whole.Bytes*4/5 {
		t.Errorf("the resumed clone moved %d bytes of %d", rest.Bytes, whole.Bytes)
	}
}

func TestOverAPath(t *testing.T) {
	t.Parallel()
	h := newHome(t, nil)
	exercise(t, h, place{url: h.Dir(), publish: func() {}})
}

func TestOverHTTP(t *testing.T) {
	t.Parallel()
	h := newHome(t, nil)
	c := newCable(t, web(t, h.Dir(), plainly))
	exercise(t, h, place{"http://" + c.address, c, func() {}})
}

func TestOverSSH(t *testing.T) {
	t.Parallel()
	address, env := remotetest.SSH(t, "")
	h, c := newHome(t, env), newCable(t, address)
	exercise(t, h, place{"ssh://" + c.address + h.Dir(), c, func() {}})

	dir := filepath.Join(t.TempDir(), "pushed")
	c.left.Store(200 << 10)
	if _, err := h.push("ssh://" + c.address + dir); !errors.Is(err, errHungUp) || holdsRepository(dir) {
		t.Fatalf("a cut push returned %v", err)
	}
	c.mend()
	h.mustPush("ssh://" + c.address + dir)
	h.mustMatch(dir)
}

func TestAForcedCommandKeepsConsentWithTheHost(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "pushed")
	address, env := remotetest.SSH(t, "receive-pack "+dir)
	h, url := newHome(t, env), "ssh://"+address+"/ignored"
	h.fill(1, 2)
	h.mustPush(url)
	h.erase("a@0")
	h.options.Apply.Erasures = true
	if removals := h.mustPush(url).Removals; len(removals) != 1 || removals[0].Applied ||
		!strings.Contains(Remedy(removals[0], h.options.Apply), "authorized_keys") || strings.Contains(Remedy(removals[0], mirror.Consent{}), "host") {
		t.Errorf("the push did %+v", removals)
	}
	var said strings.Builder
	h.options.Stderr = &said
	if _, err := h.clone(url, filepath.Join(t.TempDir(), "x")); err == nil || !strings.Contains(err.Error(), "receive-pack") || said.Len() > 0 {
		t.Errorf("a clone through it returned %v, and the host said %q", err, &said)
	}
}

func TestAWebServerThatCannotSeek(t *testing.T) {
	t.Parallel()
	for name, around := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"with lengths": withoutRanges,
		"without": func(w http.ResponseWriter, r *http.Request, files http.Handler) {
			withoutRanges(chunked{w}, r, files)
		},
	} {
		h := newHome(t, nil)
		h.fill(2, 100)
		h.attach(strings.NewReader(name))
		dir := filepath.Join(t.TempDir(), "mirror")
		_, err := h.clone(web(t, h.Dir(), around), dir)
		check(t, err)
		h.mustMatch(dir)
	}
}

type chunked struct{ http.ResponseWriter }

func (c chunked) WriteHeader(status int) {
	c.Header().Del("Content-Length")
	c.ResponseWriter.WriteHeader(status)
	c.ResponseWriter.(http.Flusher).Flush()
}

func TestAWriterBetweenAnyTwoRequestsRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	start := newHome(t, nil)
	start.fill(2, 60)
	start.fill(4, 10)
	for k, struck := int64(1), true; struck; k++ {
		var seen atomic.Int64
		h := start.twin()
		url := web(t, h.Dir(), func(w http.ResponseWriter, r *http.Request, files http.Handler) {
			if seen.Add(1) == k {
				_, err := upkeep.GC(t.Context(), h.Store, nil)
				check(t, err)
				h.fill(1, 50)
			}
			files.ServeHTTP(w, r)
		})
		h.tipAt(url)
		struck = seen.Load() >= k
	}
}

func TestADishonestWebServer(t *testing.T) {
	t.Parallel()
	h := newHome(t, nil)
	h.fill(1, 100)
	blob := h.attach(strings.NewReader("small"))
	elsewhere := web(t, t.TempDir(), func(http.ResponseWriter, *http.Request, http.Handler) { t.Error("a redirect was followed") })
	for _, c := range []struct {
		name, path, want string
		answer           func(http.ResponseWriter, *http.Request)
	}{
		{"escaping names", "cache/list/packs/a", "no listed pack", func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "../../format\n/etc/passwd\n..\n../_journal/0000000000000000-0000000000000099.pack\n")
		}},
		{"a redirect", ".pack", "redirects to", func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere, http.StatusFound) }},
		{"an error", "pins/a", "503", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }},
		{"a vast blob", blob.ID.String()[5:], "its entry says", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9000000000") }},
		{"a vast listing", "list/anchors", "past the limit", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9000000000") }},
		{"another range", "pins/a", "not asked for", func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Range", "bytes 0-9/999999999999999")
			w.WriteHeader(http.StatusPartialContent)
		}},
	} {
		parent := t.TempDir()
		_, err := h.clone(web(t, h.Dir(), func(w http.ResponseWriter, r *http.Request, files http.Handler) {
			if strings.HasSuffix(r.URL.Path, c.path) {
				files = http.HandlerFunc(c.answer)
			}
			files.ServeHTTP(w, r)
		}), filepath.Join(parent, "mirror"))
		if left, _ := os.ReadDir(parent); err == nil || !strings.Contains(err.Error(), c.want) || len(left) > 1 || holdsRepository(filepath.Join(parent, "mirror")) {
			t.Errorf("%s: the clone returned %v, and left %v", c.name, err, left)
		}
	}
}

func TestAWebServersListsDoNotHideARollback(t *testing.T) {
	t.Parallel()
	h, dir := newHome(t, nil), t.TempDir()
	h.fill(1, 1)
	_, err := upkeep.GC(t.Context(), h.Store, nil)
	check(t, err)
	old := h.twin()
	check(t, os.RemoveAll(filepath.Join(old.Dir(), "cache")))
	h.checkpoint()
	_, err = h.clone(h.Dir(), dir)
	check(t, err)
	if _, err := Fetch(t.Context(), h.open(dir), web(t, old.Dir(), plainly), h.options); !isFinal(err) || !strings.Contains(err.Error(), "rollback") {
		t.Errorf("the fetch returned %v", err)
	}
}

func TestAHostsShellTakesAPathAsText(t *testing.T) {
	t.Parallel()
	const odd = `/a\'; echo $(x) "*" \\ #\`
	for _, shell := range []string{"sh", "zsh", "fish"} {
		for dir, want := range map[string]string{odd: odd, "~": "./", "~/-x": "./-x", "~$x/y": "~$x/y"} {
			cmd := exec.Command(testenv.Tool(t, shell), "-c", "printf %s "+shellPath(dir))
			cmd.Env = append(testenv.NoAWS(), "HOME="+t.TempDir())
			if got, err := cmd.Output(); err != nil || string(got) != want {
				t.Errorf("%s took %s for %s: %v", shell, dir, got, err)
			}
		}
	}
	if got := shellPath("~bob/a b"); got != "~bob/'a b'" {
		t.Errorf("another user's directory is %s", got)
	}
}

func TestOnlyTheTrailIsServed(t *testing.T) {
	h := newHome(t, nil)
	check(t, mirror.AddRemote(h.Store, "somewhere"))
	check(t, os.WriteFile(filepath.Join(h.Dir(), "..", "outside"), []byte("secret"), 0o600))
	check(t, os.Symlink("../../outside", filepath.Join(h.Dir(), "pins", "link")))
	server := &fileServer{source: &localSource{h.Files().FS, new(atomic.Int64)}, open: map[int]io.ReaderAt{}}
	for _, name := range []string{"remotes", "../outside", "pins/../../outside", "pins/../remotes", "/etc/passwd", `pins\..\remotes`, "pins/link", "", "."} {
		var reply message
		_, err := server.answer(message{Op: opOpen, Name: name}, &reply)
		if _, _ = server.answer(message{Op: opList, Name: name}, &reply); !disk.Missing(err) && !isFinal(err) || len(reply.Entries) > 0 {
			t.Errorf("%q: %v, %+v", name, err, reply)
		}
	}
}

func TestAddresses(t *testing.T) {
	for text, want := range map[string]address{
		"ssh://me@example.com:2222/srv/a%20b": {overSSH, "ssh://me@example.com:2222/srv/a%20b", "me@example.com", "2222", "/srv/a b"},
		"me@example.com:trail":                {overSSH, "ssh://me@example.com/~/trail", "me@example.com", "", "~/trail"},
		"example.com:/srv/a b#1":              {overSSH, "ssh://example.com/srv/a%20b%231", "example.com", "", "/srv/a b#1"},
		"example.com:~bob/trail":              {overSSH, "ssh://example.com/~bob/trail", "example.com", "", "~bob/trail"},
		"[::1]:/srv":                          {overSSH, "ssh://[::1]/srv", "::1", "", "/srv"},
		"HTTPS://example.com/a/":              {scheme: overHTTP, text: "https://example.com/a"},
		"s3://bucket":                         {inS3, "s3://bucket", "bucket", "", ""},
		"s3://bucket/a b%/c/":                 {inS3, "s3://bucket/a b%/c", "bucket", "", "a b%/c/"},
		"/srv/a:b":                            {onDisk, "/srv/a:b", "", "", "/srv/a:b"},
		"file:///srv/a%20b":                   {onDisk, "/srv/a b", "", "", "/srv/a b"},
	} {
		if got, err := parseAddress(text); err != nil || got != want {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "a\nb", "-oProxyCommand=x:y", "ssh://me@-x/y", "ssh://h;x/y", "ssh://%60x%60@h/y", "ssh://h/a%0Ab", "ssh://host", "host:", "http://", "s3:///x", "git://example.com/x",
		"s3://id:hunter2@bucket", "https://hunter2@example.com", "ssh://me:hunter2@example.com/x", "https://example.com/x?key=hunter2", "https://me:hunter2%@x"} {
		if _, err := parseAddress(text); !errors.Is(err, fault.ErrInvalid) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
