package store

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/objects"
)

func TestABlobOnItsWayToAnEntryIsNotDropped(t *testing.T) {
	writer := newRig(t)
	writer.add("s", "first")
	blob, err := writer.PutBlob("file", strings.NewReader("under way"))
	writer.ok(err)
	cleaner := openRig(t, writer.fs)
	cleaner.WaitAtMost(time.Millisecond)
	if n, err := cleaner.DropUnattached(t.Context()); n != 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	_, err = writer.Append("s", Event{Body: objects.Body{Content: []byte("1"), Blobs: []objects.Blob{blob}}})
	writer.ok(err)
	if n, err := cleaner.DropUnattached(t.Context()); n != 0 || err != nil {
		t.Fatalf("dropped %d, error %v", n, err)
	}
	cleaner.sound("s")
}
