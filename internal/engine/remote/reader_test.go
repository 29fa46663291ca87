package remote

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/verdict"
)

// conflictsAt returns how many proofs fail the verdict at an address, and how many are only noted.
func (h *home) conflictsAt(url string) (failing, noted int) {
	h.t.Helper()
	report, err := NewReader(h.t.Context(), h.options).Verify(url, h.trust())
	check(h.t, err)
	count := func(findings []verdict.Finding) int {
		return len(slices.DeleteFunc(findings, func(f verdict.Finding) bool { return f.Code != "origin_conflict" }))
	}
	if failing, noted = count(report.Findings), count(report.Notes); report.OK() != (failing == 0) {
		h.t.Fatalf("%s is %s with %d failing proofs", url, report.Status, failing)
	}
	return failing, noted
}

// refusedPushes pushes to url from a stale mirror, a home that was rolled back and one that has forked.
func (h *home) refusedPushes(url, readAt string) {
	want := func(after string, failing, noted int) {
		h.t.Helper()
		if f, n := h.conflictsAt(readAt); f != failing || n != noted {
			h.t.Fatalf("after %s, %d proofs fail %s and %d are noted", after, f, readAt, n)
		}
	}
	refused := func(pusher *home) {
		h.t.Helper()
		if _, err := pusher.push(url); !errors.Is(err, fault.ErrDamaged) || !strings.Contains(fault.Hint(err), "the proof is in "+url) {
			h.t.Fatalf("the push returned %v, with the hint %q", err, fault.Hint(err))
		}
	}
	h.fill(1, 2)
	old, stale := h.twin(), filepath.Join(h.t.TempDir(), "stale")
	h.mustPush(stale)
	h.fill(1, 1)
	h.mustPush(url)

	refused(&home{h.open(stale), h.t, h.options})
	want("a stale mirror's push", 0, 1)
	refused(old)
	want("a rollback", 1, 0)
	h.mustPush(url)
	want("the home is whole again", 0, 0)

	old.fill(1, 2)
	refused(old)
	refused(old)
	h.fill(1, 1)
	h.mustPush(url)
	want("a fork and an honest push", 1, 0)
	dir := filepath.Join(h.t.TempDir(), "clone")
	_, err := h.clone(readAt, dir)
	check(h.t, err)
	h.mustMatch(dir) // the copy's own entries stand
}

func TestARefusedPushFailsTheCopysVerdict(t *testing.T) {
	t.Parallel()
	folder, served := filepath.Join(t.TempDir(), "folder"), filepath.Join(t.TempDir(), "served")
	newHome(t, nil).refusedPushes(folder, folder)
	newHome(t, nil).refusedPushes(served, web(t, served, plainly))
}

func testRefusedPushes(t *testing.T, h *home, url string) {
	h.refusedPushes(url, url)
	b := h.bucket(url)
	proofs, err := b.list(dataFolder+"conflicts/", true)
	check(t, err)
	for name := range proofs {
		check(t, b.remove(dataFolder+"conflicts/"+name))
	}
	h.tipAt(url)
}

// traffic counts what reaches a server.
type traffic struct {
	mu          sync.Mutex
	requests    []string
	connections map[string]bool
}

func (c *traffic) count(w http.ResponseWriter, r *http.Request, server http.Handler) {
	c.mu.Lock()
	if c.requests = append(c.requests, r.URL.String()+" "+r.Header.Get("Range")); c.connections == nil {
		c.connections = map[string]bool{}
	}
	c.connections[r.RemoteAddr] = true
	c.mu.Unlock()
	server.ServeHTTP(w, r)
}

// newUsualHome has packs and blocks of the sizes that users have.
func newUsualHome(t *testing.T, like *home) *home {
	options := like.options
	options.Store.PackLimit, options.Store.FrameLimit = 0, 0
	s, err := store.Init(filepath.Join(t.TempDir(), "home"), store.InitOptions{Options: options.Store})
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return &home{s, t, options}
}

func testFewRequests(t *testing.T, h *home, prefix string) {
	h = newUsualHome(t, h)
	h.fill(10, 20)
	h.checkpoint()
	var want []string
	for i := range 6 {
		want = append(want, fmt.Sprintf("%s/%d/%d", prefix, i/3, i))
		h.mustPush(want[i])
	}
	var seen traffic
	reader := NewReader(t.Context(), h.through(seen.count).options)
	found, _, err := reader.Repositories(prefix)
	if check(t, err); !slices.Equal(found, want) {
		t.Fatalf("found %v", found)
	}
	seen.requests, seen.connections = nil, nil
	for _, url := range found {
		report, err := reader.Verify(url, h.trust())
		if check(t, err); !report.OK() {
			t.Errorf("%s is %s", url, report.Status)
		}
	}
	// Two listings, the manifest, the checkpoint, and a pack each for the journal and the shard.
	if len(seen.requests) > 6*len(found) || len(seen.connections) > len(found) {
		t.Errorf("%d connections for:\n%s", len(seen.connections), strings.Join(seen.requests, "\n"))
	}

	h.fill(10, 1500)
	moved := h.mustPush(want[0]).Bytes
	seen.requests = nil
	_, err = reader.Verify(want[0], h.trust())
	if check(t, err); int64(len(seen.requests)) > 12+2*moved/maxWindow {
		t.Errorf("for %d bytes:\n%s", moved, strings.Join(seen.requests, "\n"))
	}
}

func TestFewRequestsOverHTTP(t *testing.T) {
	t.Parallel()
	h := newUsualHome(t, newHome(t, nil))
	h.fill(10, 20)
	h.checkpoint()
	var seen traffic
	h.tipAt(web(t, h.Dir(), seen.count))
	if len(seen.requests) > 24 {
		t.Errorf("%d requests:\n%s", len(seen.requests), strings.Join(seen.requests, "\n"))
	}
}

func testUnlistableFolder(t *testing.T, h *home, prefix string) {
	h.fill(1, 1)
	h.mustPush(prefix + "/denied/one")
	h.mustPush(prefix + "/open")
	reader := NewReader(t.Context(), h.through(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.Contains(r.URL.Query().Get("prefix"), "/denied/") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		server.ServeHTTP(w, r)
	}).options)
	found, _, err := reader.Repositories(prefix)
	if check(t, err); !slices.Equal(found, []string{prefix + "/denied", prefix + "/open"}) {
		t.Fatalf("found %v", found)
	}
	if _, err := reader.Verify(found[0], h.trust()); err == nil || !strings.Contains(err.Error(), "403") {
		t.Errorf("reading the folder returned %v", err)
	}
}
