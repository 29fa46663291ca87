package objects_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/go-git/go-billy/v5/memfs"
	"github.com/go-git/go-billy/v5/util"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

func encodeBlob(plain []byte) (objects.Blob, []byte) {
	var stored bytes.Buffer
	blob := must(objects.EncodeBlob(&stored, bytes.NewReader(plain)))
	return blob, stored.Bytes()
}

func readBlob(id objects.ID, stored []byte) ([]byte, error) {
	fsys := memfs.New()
	if err := util.WriteFile(fsys, objects.BlobPath(id), stored, 0o600); err != nil {
		return nil, err
	}
	r, _, err := objects.OpenBlob(fsys, id)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func TestBlobsReadBack(t *testing.T) {
	for _, size := range []int{0, 1, 255, 128 << 10, 5 << 20} {
		plain := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(plain[:size/2])
		blob, stored := encodeBlob(plain)
		got, err := readBlob(blob.ID, stored)
		if err != nil || !bytes.Equal(got, plain) || blob != (objects.Blob{ID: objects.Sum(plain), Size: int64(size)}) {
			t.Errorf("%d bytes: %+v gave %d, error %v", size, blob, len(got), err)
		}
	}
}

var sampleBlob = bytes.Repeat([]byte("an attached file\n"), 20)

func checkStoredBlob(t *testing.T, stored []byte) {
	t.Helper()
	got, err := readBlob(objects.Sum(sampleBlob), stored)
	if !errors.Is(err, fault.ErrDamaged) && (err != nil || !bytes.Equal(got, sampleBlob)) {
		t.Fatalf("%x gave %q, error %v", stored, got, err)
	}
}

func TestDamagedBlobsFailOrReadAsBefore(t *testing.T) {
	_, stored := encodeBlob(sampleBlob)
	for bit := range 8 * len(stored) {
		changed := slices.Clone(stored)
		changed[bit/8] ^= 1 << (bit % 8)
		checkStoredBlob(t, changed)
		checkStoredBlob(t, stored[:bit/8])
	}
	_, other := encodeBlob(bytes.ToUpper(sampleBlob))
	checkStoredBlob(t, other)
}

func TestBlobStopsAtItsStatedSize(t *testing.T) {
	blob, stored := encodeBlob(make([]byte, 1<<20))
	binary.LittleEndian.PutUint64(stored[len(stored)-8:], 100)
	if got, err := readBlob(blob.ID, stored); !errors.Is(err, fault.ErrDamaged) || len(got) > 100 {
		t.Errorf("got %d bytes, error %v", len(got), err)
	}
}

func TestBlobErrorsKeepTheirCause(t *testing.T) {
	if _, _, err := objects.OpenBlob(memfs.New(), objects.Sum(nil)); !errors.Is(err, fault.ErrNotFound) {
		t.Errorf("missing blob: %v", err)
	}
	if _, err := objects.EncodeBlob(io.Discard, iotest.ErrReader(io.ErrClosedPipe)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("failing source: %v", err)
	}
}

func FuzzOpenBlob(f *testing.F) {
	_, stored := encodeBlob(sampleBlob)
	f.Add(stored)
	f.Fuzz(checkStoredBlob)
}
