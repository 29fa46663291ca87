package remote

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/verdict"
)

// keepPart leaves the copy at url with the start of a pruned shard, which a reader
// that is shown no file "mirror" takes for the tombstone.
func (h *home) keepPart(url, readAt string) {
	h.fill(1, 2)
	h.mustPush(url)
	h.fill(1, 2)
	check(h.t, errors.Join(enginetest.Seal(h.Store, "a"), archive.Record(h.Store, "a", "archive.tar"), archive.Prune(h.Store, "a")))
	for range 2 {
		if removals := h.mustPush(url).Removals; len(removals) != 1 || removals[0].Applied {
			h.t.Errorf("the push listed %+v", removals)
		}
	}
	report, _, err := Verify(h.t.Context(), readAt, h.trust(), h.options)
	if check(h.t, err); !report.OK() || !slices.Contains(report.Unchecked, verdict.PrunedEntries) || report.Shards[0].Verified > 0 {
		h.t.Errorf("the verdict is %+v", report)
	}
	_, err = h.clone(readAt, filepath.Join(h.t.TempDir(), "clone"))
	check(h.t, err)
}

func TestAPartOverHTTP(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "pushed")
	newHome(t, nil).keepPart(dir, web(t, dir, plainly))
}

func testPart(_ *testing.T, h *home, url string) { h.keepPart(url, url) }
