package objects

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"path"

	"github.com/go-git/go-billy/v5"
	"github.com/klauspost/compress/zstd"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
)

// A blob's file is one zstd frame, then a skippable frame holding the plain
// size, which bounds what a damaged file can make a reader decode.
const (
	blobTrailerStart = "\x5c\x2a\x4d\x18\x08\x00\x00\x00"
	blobTrailerLen   = int64(len(blobTrailerStart) + 8)
	blobWindow       = 4 << 20
)

// Blob names an attached file.
type Blob struct {
	ID   ID     `json:"id"`
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// BlobPath returns where in a repository a blob is kept.
func BlobPath(id ID) string {
	digits := hex.EncodeToString(id[:])
	return path.Join("objects", digits[:2], digits[2:])
}

// EncodeBlob writes r to w in the stored form. The result has no name.
func EncodeBlob(w io.Writer, r io.Reader) (Blob, error) {
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(blobWindow), zstd.WithZeroFrames(true))
	if err != nil {
		return Blob{}, err
	}
	digest := sha256.New()
	size, err := io.Copy(io.MultiWriter(digest, encoder), r)
	if err = errors.Join(err, encoder.Close()); err != nil {
		return Blob{}, err
	}
	_, err = w.Write(binary.LittleEndian.AppendUint64([]byte(blobTrailerStart), uint64(size)))
	return Blob{ID: ID(digest.Sum(nil)), Size: size}, err
}

// OpenBlob streams a blob and returns its size. The reader ends with io.EOF
// only if what it gave has the right ID.
func OpenBlob(fsys billy.Filesystem, id ID) (io.ReadCloser, int64, error) {
	file, stored, err := disk.OpenSized(fsys, BlobPath(id))
	if disk.Missing(err) {
		return nil, 0, fault.NotFound("blob %s is not in the repository", id)
	} else if err != nil {
		return nil, 0, err
	}
	r := &blobReader{id: id, file: file, hash: sha256.New()}
	if err := r.start(stored); err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return r, r.left, nil
}

type blobReader struct {
	id      ID
	file    billy.File
	stored  io.Reader
	ioErr   error
	decoder *zstd.Decoder
	hash    hash.Hash
	left    int64
}

func (r *blobReader) start(stored int64) (err error) {
	var trailer [blobTrailerLen]byte
	if stored < blobTrailerLen {
		return r.damaged()
	}
	if _, err := r.file.ReadAt(trailer[:], stored-blobTrailerLen); err != nil {
		return err
	}
	r.left = int64(binary.LittleEndian.Uint64(trailer[len(blobTrailerStart):]))
	if string(trailer[:len(blobTrailerStart)]) != blobTrailerStart || r.left < 0 {
		return r.damaged()
	}
	r.stored = io.NewSectionReader(r.file, 0, stored-blobTrailerLen)
	r.decoder, err = zstd.NewReader(readerFunc(r.readStored), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(blobWindow))
	return err
}

// readStored remembers an I/O error, which must not be reported as damage.
func (r *blobReader) readStored(p []byte) (int, error) {
	n, err := r.stored.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.ioErr = err
	}
	return n, err
}

func (r *blobReader) Read(p []byte) (int, error) {
	n, err := r.decoder.Read(p)
	r.left -= int64(n)
	_, _ = r.hash.Write(p[:n]) // never fails
	switch {
	case r.ioErr != nil:
		return 0, r.ioErr
	case err == nil && r.left >= 0:
		return n, nil
	case errors.Is(err, io.EOF) && r.left == 0 && ID(r.hash.Sum(nil)) == r.id:
		return n, io.EOF
	}
	return 0, r.damaged()
}

func (r *blobReader) damaged() error {
	return fault.Damaged("%s does not hold the blob that its name promises", BlobPath(r.id)).
		WithHint("store the file again with: dsm hash-object -w FILE")
}

func (r *blobReader) Close() error {
	r.decoder.Close()
	return r.file.Close()
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
