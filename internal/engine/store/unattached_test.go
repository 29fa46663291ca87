package store_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
	"github.com/dsmlog/dsm/objects"
)

func TestABlobOnItsWayToAnEntryIsNotDropped(t *testing.T) {
	writer := enginetest.NewRig(t)
	writer.Add("s", "first")
	blob, err := writer.PutBlob("file", strings.NewReader("under way"))
	writer.Ok(err)
	cleaner := enginetest.OpenRig(t, writer.FS)
	cleaner.WaitAtMost(time.Millisecond)
	if n, err := upkeep.DropUnattached(t.Context(), cleaner.Store); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	_, err = writer.Append("s", store.Event{Body: objects.Body{Content: []byte("1"), Blobs: []objects.Blob{blob}}})
	writer.Ok(err)
	if n, err := upkeep.DropUnattached(t.Context(), cleaner.Store); n != 0 || err != nil {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	cleaner.Sound("s")
}
