package remote

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/verdict"
)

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
		if report, _, err := Verify(t.Context(), url, how, h.options); err != nil || report.OK() {
			t.Errorf("%s: with the attachment gone, the verdict is %+v, %v", url, report, err)
		}
		how.SkipAttachments = true
		if report, _, err := Verify(t.Context(), url, how, h.options); err != nil || !report.OK() || !slices.Contains(report.Unchecked, verdict.Attachments) {
			t.Errorf("%s: with attachments skipped, the verdict is %+v, %v", url, report, err)
		}
	}
}
