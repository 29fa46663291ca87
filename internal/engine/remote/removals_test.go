package remote

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/verdict"
)

func TestAMirrorOverSSH(t *testing.T) {
	t.Parallel()
	// Both ends of the protocol are dsm's own, so a shell here can stand in for the host.
	env := map[string]string{"DSM_SSH_COMMAND": `sh -c 'exec sh -c "$3"' ssh`, "DSM_SSH_DSM": "'" + testenv.Binary(t) + "'"}
	h, dir := newHome(t, env), filepath.Join(t.TempDir(), "pushed")
	url := "ssh://host.invalid" + dir
	h.fill(1, 3)
	blob := h.attach(strings.NewReader("a scan"))
	old := h.twin()
	h.fill(1, 1)
	h.mustPush(url)
	h.erase("a@3")
	h.mustPush(url)

	// The host keeps the bytes, and serves them to nobody.
	kept, err := h.open(dir).Reader().ShowingErased()
	check(t, err)
	r, err := kept.Resolve("a@3")
	check(t, err)
	s := newSession(t.Context(), h.options)
	a, err := parseAddress(url)
	check(t, err)
	check(t, s.read(a, func(far *store.Store) error {
		prying, err := far.Reader().ShowingErased()
		check(t, err)
		seen, err := prying.Resolve("a@3")
		if check(t, err); r.Erased || !seen.Erased {
			t.Error("the erased body was not kept, or was served")
		}
		if _, _, err := prying.OpenBlob(blob.ID); !errors.Is(err, fault.ErrNotFound) {
			t.Errorf("asking for the erased attachment returned %v", err)
		}
		return nil
	}))
	second := filepath.Join(t.TempDir(), "second")
	_, err = h.clone(url, second)
	check(t, err)
	h.mustMatch(second)

	// A home that was rolled back fails the copy's verdict, from afar too, until it is whole again.
	if _, err := old.push(url); err == nil {
		t.Fatal("a home that is behind could push")
	}
	if report, err := NewReader(t.Context(), h.options).Verify(url, h.trust()); err != nil || report.OK() {
		t.Errorf("after a rollback the verdict is %+v, %v", report, err)
	}
	h.mustPush(url)
	h.tipAt(url)
}

// keepPart leaves the copy at url with the start of a pruned shard, and requires a reader
// to verify some of its entries.
func (h *home) keepPart(url, readAt string, verified uint64) {
	h.fill(1, 2)
	h.mustPush(url)
	h.fill(1, 2)
	check(h.t, errors.Join(enginetest.Seal(h.Store, "a"), archive.Record(h.Store, "a", "archive.tar"), archive.Prune(h.Store, "a")))
	for range 2 {
		if removals := h.mustPush(url).Removals; len(removals) != 1 || removals[0].Applied {
			h.t.Errorf("the push listed %+v", removals)
		}
	}
	report, err := NewReader(h.t.Context(), h.options).Verify(readAt, h.trust())
	if check(h.t, err); !report.OK() || !slices.Contains(report.Unchecked, verdict.PrunedEntries) || report.Shards[0].Verified != verified {
		h.t.Errorf("the verdict is %+v", report)
	}
	_, err = h.clone(readAt, filepath.Join(h.t.TempDir(), "clone"))
	check(h.t, err)
}

func TestAPartOverHTTP(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "pushed")
	newHome(t, nil).keepPart(dir, web(t, dir, plainly), 2)

	// A reader that is shown no file "mirror" takes the part for the tombstone.
	dir = filepath.Join(t.TempDir(), "pushed")
	newHome(t, nil).keepPart(dir, web(t, dir, func(w http.ResponseWriter, r *http.Request, files http.Handler) {
		if r.URL.Path == "/mirror" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		files.ServeHTTP(w, r)
	}), 0)
}

func testPart(_ *testing.T, h *home, url string) { h.keepPart(url, url, 2) }

func TestEachTransportChecksAndResendsAttachments(t *testing.T) {
	t.Parallel()
	env := map[string]string{"DSM_SSH_COMMAND": `sh -c 'exec sh -c "$3"' ssh`, "DSM_SSH_DSM": "'" + testenv.Binary(t) + "'"}
	h, dir := newHome(t, env), filepath.Join(t.TempDir(), "pushed")
	h.attach(strings.NewReader("a scan"))
	for _, url := range []string{dir, "ssh://host.invalid" + dir, web(t, dir, plainly)} {
		h.mustPush(dir)
		clone := filepath.Join(t.TempDir(), "clone")
		_, err := h.clone(url, clone)
		check(t, err)
		check(t, os.RemoveAll(filepath.Join(clone, "objects")))
		if result, err := Fetch(t.Context(), h.open(clone), "", h.options); err != nil || result.Blobs != 1 {
			t.Errorf("%s: the fetch gave %+v, %v", url, result, err)
		}
		h.mustMatch(clone)

		check(t, os.RemoveAll(filepath.Join(dir, "objects")))
		how := h.trust()
		if report, err := NewReader(t.Context(), h.options).Verify(url, how); err != nil || report.OK() {
			t.Errorf("%s: with the attachment gone, the verdict is %+v, %v", url, report, err)
		}
		how.SkipAttachments = true
		if report, err := NewReader(t.Context(), h.options).Verify(url, how); err != nil || !report.OK() || !slices.Contains(report.Unchecked, verdict.Attachments) {
			t.Errorf("%s: with attachments skipped, the verdict is %+v, %v", url, report, err)
		}
	}
}
