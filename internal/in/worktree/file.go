package worktree

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// What one look reads. Past these, a file is known by its size and time alone.
const (
	maxText   = 4 << 20
	maxTexts  = 32 << 20
	maxHashed = 128 << 20
	maxReads  = 2000
)

// file is what stands at a path. A folder, a pipe or a device is no file.
type file struct {
	Path raw
	shape.FileVersion
	Size int64
	Time time.Time
	// Text is whole unless NoText says why there is none.
	Text   []byte
	NoText string
	// Guessable means that Sum would give away a secret of a text that is not kept.
	Guessable bool
}

// sameAs goes by size and time only where a content is not known.
func (f file) sameAs(other file) bool {
	if !f.Exists || !other.Exists {
		return f.Exists == other.Exists
	} else if f.Sum == "" || other.Sum == "" {
		return f.Mode == other.Mode && f.Size == other.Size && f.Time.Equal(other.Time)
	}
	return f.Mode == other.Mode && f.Sum == other.Sum
}

// reader reads the files of one look, within its limits.
type reader struct {
	secrets       redact.Redactor
	texts, hashed int64
	reads         int
}

func newReader(secrets redact.Redactor) *reader {
	return &reader{secrets: secrets, texts: maxTexts, hashed: maxHashed, reads: maxReads}
}

// stat returns a file that has not been read.
func stat(path string) file {
	f := file{Path: raw(path)}
	info, err := os.Lstat(path)
	switch {
	case disk.Missing(err) || errors.Is(err, syscall.ENOTDIR):
		return f
	case err != nil:
	case info.Mode()&fs.ModeSymlink != 0:
		f.Mode = shape.ModeLink
	case !info.Mode().IsRegular():
		return f
	case info.Mode()&0o100 != 0:
		f.Mode = shape.ModeExecutable
	default:
		f.Mode = shape.ModeFile
	}
	if f.Exists, f.NoText = true, shape.NoDiffUnread; err == nil {
		f.Size, f.Time = info.Size(), info.ModTime()
	}
	return f
}

// read adds the content. With a reason for no diff, it keeps only the hash.
func (r *reader) read(f file, noDiff string) file {
	switch r.reads--; {
	case !f.Exists || f.Mode == "" || r.reads < 0:
	case f.Mode == shape.ModeLink:
		if target, err := os.Readlink(string(f.Path)); err == nil {
			r.take(&f, int64(len(target)), strings.NewReader(target))
		}
	default:
		// A pipe that has taken its place must not be waited for.
		if in, err := os.OpenFile(string(f.Path), os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
			defer disk.Close(in)
			if info, err := in.Stat(); err == nil && info.Mode().IsRegular() {
				r.take(&f, info.Size(), in)
			}
		}
	}
	return r.without(f, noDiff)
}

func (r *reader) without(f file, noDiff string) file {
	if noDiff != "" && f.Exists {
		f.Guessable = f.Guessable || f.NoText == "" && r.secrets.Guessable(string(f.Path), f.Text)
		f.Text, f.NoText = nil, noDiff
	}
	return f
}

func (r *reader) take(f *file, size int64, in io.Reader) {
	if size > maxText {
		f.NoText = shape.NoDiffLarge
	}
	if size > r.hashed {
		return
	}
	r.hashed -= size
	sum := sha256.New()
	if size > maxText || size > r.texts {
		if _, err := io.CopyN(sum, in, size); err != nil {
			return
		}
	} else {
		text := make([]byte, size)
		if _, err := io.ReadFull(io.TeeReader(in, sum), text); err != nil {
			return
		}
		f.Text, f.NoText, r.texts = text, "", r.texts-size
	}
	f.Sum = hex.EncodeToString(sum.Sum(nil))
}

func sumOf(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
