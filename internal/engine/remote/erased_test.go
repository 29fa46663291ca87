package remote

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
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
	if report, _, err := Verify(t.Context(), url, h.trust(), h.options); err != nil || report.OK() {
		t.Errorf("after a rollback the verdict is %+v, %v", report, err)
	}
	h.mustPush(url)
	h.tipAt(url)
}
