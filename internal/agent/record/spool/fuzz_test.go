package spool

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

// An item gives back its payload, whatever the reason, and once a byte has changed gives nothing.
func FuzzItem(f *testing.F) {
	f.Add("the disk\nis full \xff", []byte("[]\nbody"), uint(3), byte(1))
	f.Add(string(bytes.Repeat([]byte("é"), maxReason)), []byte{}, uint(maxReason), byte('\n'))
	f.Fuzz(func(t *testing.T, reason string, payload []byte, at uint, change byte) {
		q := &Queue{dir: t.TempDir()}
		storetest.Check(t, q.Add(time.Unix(1, 0), 1, reason, []*io.SectionReader{io.NewSectionReader(bytes.NewReader(payload), 0, int64(len(payload)))}))
		listed, err := q.List()
		storetest.Check(t, err)
		item := listed.Items[0]
		stored, file, err := item.Open()
		storetest.Check(t, err)
		if got, err := io.ReadAll(stored); errors.Join(err, file.Close()) != nil || !bytes.Equal(got, payload) {
			t.Errorf("read %q, %v", got, err)
		}
		data, err := os.ReadFile(item.path)
		storetest.Check(t, err)
		data[at%uint(len(data))] ^= max(change, 1)
		storetest.Check(t, os.WriteFile(item.path, data, 0o600))
		if _, _, err := item.Open(); !errors.Is(err, fault.ErrDamaged) {
			t.Errorf("opening a changed item returned %v", err)
		}
	})
}
