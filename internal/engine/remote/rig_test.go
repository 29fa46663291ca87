package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/remotetest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/seal"
)

// TestMain lets no name be looked up, here or by a proxy, so that a setting which the
// AWS SDK overlooks fails a test and does not lead it to Amazon.
func TestMain(m *testing.M) {
	net.DefaultResolver.PreferGo = true
	net.DefaultResolver.Dial = func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("tests stay on loopback")
	}
	if err := os.Setenv("NO_PROXY", "*"); err != nil {
		panic(err)
	}
	testenv.Main(m)
}

var check = storetest.Check

// home is a repository on disk whose packs close early.
type home struct {
	*store.Store
	t       testing.TB
	options Options
}

func newHome(t testing.TB, env map[string]string) *home {
	options := Options{
		Store:  store.Options{Key: keys.Generate(), PackLimit: 64 << 10, FrameLimit: 16 << 10},
		Getenv: func(name string) string { return cmp.Or(env[name], os.Getenv(name)) },
	}
	s, err := store.Init(filepath.Join(t.TempDir(), "home"), store.InitOptions{Options: options.Store})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return &home{s, t, options}
}

// with returns h with one variable changed.
func (h *home) with(name, value string) *home {
	changed := *h
	changed.options.Getenv = func(key string) string {
		if key == name {
			return value
		}
		return h.options.Getenv(key)
	}
	return &changed
}

// twin returns a copy of h that goes its own way.
func (h *home) twin() *home {
	dir := filepath.Join(h.t.TempDir(), "twin")
	check(h.t, os.CopyFS(dir, os.DirFS(h.Dir())))
	return &home{h.open(dir), h.t, h.options}
}

func (h *home) open(dir string) *store.Store {
	s, err := store.Open(dir, h.options.Store)
	check(h.t, err)
	h.t.Cleanup(func() { _ = s.Close() })
	return s
}

// fill makes commits of n entries, which do not compress to nothing.
func (h *home) fill(commits, n int) {
	for range commits {
		events := make([]store.Event, n)
		for i := range events {
			noise := make([]byte, 600)
			_, _ = rand.Read(noise) // never fails
			events[i].Content = fmt.Appendf(nil, "%q", base64.StdEncoding.EncodeToString(noise))
		}
		_, err := h.Append("a", events...)
		check(h.t, err)
	}
}

func (h *home) attach(file io.Reader) objects.Blob {
	blob, err := h.PutBlob("file", file)
	check(h.t, err)
	_, err = h.Append("a", store.Event{Body: objects.Body{Blobs: []objects.Blob{blob}}})
	check(h.t, err)
	return blob
}

func (h *home) checkpoint() {
	_, err := enginetest.Checkpoint(h.Store)
	check(h.t, err)
}

func (h *home) erase(rev string) {
	check(h.t, enginetest.Erase(h.Store, seal.EraseOptions{Revs: []string{rev}}))
}

func (h *home) trust() verify.Options {
	return verify.Options{Keys: []keys.Public{h.options.Store.Key.Public()}}
}

func (h *home) push(url string) (*Result, error) { return Push(h.t.Context(), h.Store, url, h.options) }

func (h *home) mustPush(url string) *Result {
	h.t.Helper()
	result, err := h.push(url)
	check(h.t, err)
	return result
}

func (h *home) clone(url, dir string) (*Result, error) {
	return Clone(h.t.Context(), url, dir, h.trust().Keys, h.options)
}

// tipAt returns the tip of the shard at an address, which must verify.
func (h *home) tipAt(url string) objects.ID {
	h.t.Helper()
	report, err := NewReader(h.t.Context(), h.options).Verify(url, h.trust())
	if check(h.t, err); !report.OK() {
		h.t.Fatalf("%s is %s: %+v %+v", url, report.Status, report.Findings, report.Shards[0].Findings)
	}
	return report.Shards[0].Tip
}

// mustMatch requires a mirror to be sound and to have h's tip.
func (h *home) mustMatch(dir string) {
	h.t.Helper()
	report, err := h.open(dir).Reader().Fsck(h.t.Context(), h.trust())
	if check(h.t, err); !report.OK() || report.Shards[0].Tip != h.tipAt(h.Dir()) {
		h.t.Fatalf("the mirror is %s, or behind: %+v", report.Status, report.Shards[0])
	}
}

// web serves a directory, through a handler that may interfere.
func web(t testing.TB, dir string, around func(http.ResponseWriter, *http.Request, http.Handler)) string {
	files := http.FileServer(http.Dir(dir))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/") || strings.Contains(r.URL.Path, "..") {
			t.Errorf("the client asked for %s", r.URL.Path)
		}
		around(w, r, files)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func plainly(w http.ResponseWriter, r *http.Request, files http.Handler) { files.ServeHTTP(w, r) }

func withoutRanges(w http.ResponseWriter, r *http.Request, files http.Handler) {
	r.Header.Del("Range")
	files.ServeHTTP(w, r)
}

// cable relays connections to a server until it has carried a number of bytes.
type cable struct {
	address string
	left    atomic.Int64
}

func newCable(t testing.TB, server string) *cable {
	listener := remotetest.Listen(t)
	c := &cable{address: listener.Addr().String()}
	c.mend()
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("tcp", strings.TrimPrefix(server, "http://")); err == nil {
				go c.relay(near, far)
				go c.relay(far, near)
			}
		}
	}()
	return c
}

func (c *cable) mend() { c.left.Store(1 << 60) }

func (c *cable) relay(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	for buffer := make([]byte, 8<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || c.left.Add(-int64(n)) < 0 {
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
