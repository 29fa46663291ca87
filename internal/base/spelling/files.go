package spelling

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	// A file is searched in windows that overlap by more than any spelling's length.
	window  = 1 << 20
	overlap = 32 << 10
	// maxExpansion bounds what one search decompresses, and maxZip a file that it must hold whole.
	maxExpansion = 1 << 30
	maxZip       = 32 << 20
	headSize     = 512
)

type format int

const (
	unknown format = iota
	opaque
	utf16Big
	utf16Little
	gzipped
	zlibbed
	bzipped
	zstandard
	zipped
	tarred
)

var magics = [...]struct {
	start string
	format
}{
	{"\x1f\x8b\x08", gzipped}, {"\x28\xb5\x2f\xfd", zstandard}, {"PK\x03\x04", zipped},
	{"\x78\x9c", zlibbed}, {"\x78\xda", zlibbed}, {"\x78\x01", zlibbed}, {"\xfe\xff", utf16Big}, {"\xff\xfe", utf16Little},
	{"%PDF-", opaque}, {"\x89PNG", opaque}, {"\xff\xd8\xff\xe0", opaque}, {"\xff\xd8\xff\xe1", opaque}, {"\xff\xd8\xff\xdb", opaque},
	{"GIF8", opaque}, {"RIFF", opaque}, {"\xfd7zXZ", opaque}, {"7z\xbc\xaf", opaque},
}

func formatOf(head []byte) format {
	has := func(at int, text string) bool {
		return len(head) >= at+len(text) && string(head[at:at+len(text)]) == text
	}
	switch {
	case len(head) < 4:
		return unknown
	case has(257, "ustar"):
		return tarred
	case has(0, "BZh") && has(4, "1AY&SY"):
		return bzipped
	}
	for i := range magics {
		if head[0] == magics[i].start[0] && has(0, magics[i].start) {
			return magics[i].format
		}
	}
	return unknown
}

// File searches a file of any size and kind. It opens gzip, zlib, bzip2, zstd, zip and tar.
// Any other that is not text is searched for the text in it, and is at best [Unread], as is
// one that cannot be read to its end.
func (f *Finder) File(r io.Reader) Result {
	s := f.begin()
	return s.end(s.file(r, 0))
}

// embedded searches bytes that were decoded on a guess, and that may be noise.
func (s *search) embedded(data []byte, layer int) bool {
	// One line of a wrapped file is no failure to read it: the lines are joined in a later step.
	// And a mark of two bytes is too often chance.
	const line = 128
	if kind := formatOf(data); kind != unknown {
		unread := s.unread
		if s.file(bytes.NewReader(data), layer) {
			return true
		} else if kind != opaque && (len(data) <= line || len(data) < overlap && (kind == zlibbed || kind == utf16Big || kind == utf16Little)) {
			s.unread = unread
		}
	}
	return s.binary(data, layer)
}

func (s *search) file(r io.Reader, layer int) bool {
	if layer > maxLayers {
		return s.giveUp()
	}
	buffered := bufio.NewReader(r)
	head, _ := buffered.Peek(headSize) // an error comes again with the next read
	switch kind := formatOf(head); kind {
	case gzipped:
		z, err := gzip.NewReader(buffered)
		return err == nil && s.text([]byte(z.Name+"\n"+z.Comment), layer+1) || s.expanded(z, err, layer)
	case zlibbed:
		z, err := zlib.NewReader(buffered)
		return s.expanded(z, err, layer)
	case bzipped:
		return s.expanded(bzip2.NewReader(buffered), nil, layer)
	case zstandard:
		z, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZip))
		if err == nil {
			defer z.Close()
		}
		return s.expanded(z, err, layer)
	case zipped:
		return s.zip(buffered, layer)
	case tarred:
		return s.tar(buffered, layer)
	default:
		return s.windows(buffered, kind, layer)
	}
}

func (s *search) expanded(r io.Reader, err error, layer int) bool {
	if err != nil {
		return s.giveUp()
	}
	return s.file(&metered{r, s}, layer+1)
}

// metered fails once a search has decompressed too much.
type metered struct {
	io.Reader
	s *search
}

func (m *metered) Read(p []byte) (int, error) {
	if m.s.expandable <= 0 {
		return 0, errors.New("too much to decompress")
	}
	n, err := m.Reader.Read(p)
	m.s.expandable -= int64(n)
	return n, err
}

func (s *search) zip(r io.Reader, layer int) bool {
	whole, _ := io.ReadAll(io.LimitReader(r, maxZip)) // a part has no directory, and fails below
	z, err := zip.NewReader(bytes.NewReader(whole), int64(len(whole)))
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) || len(whole) == maxZip {
		return s.windows(io.MultiReader(bytes.NewReader(whole), r), opaque, layer)
	}
	return s.text([]byte(z.Comment), layer+1) || slices.ContainsFunc(z.File, func(member *zip.File) bool {
		content, err := member.Open()
		if err == nil {
			defer content.Close()
		}
		return s.text([]byte(member.Name+"\n"+member.Comment), layer+1) || s.expanded(content, err, layer)
	})
}

func (s *search) tar(r io.Reader, layer int) bool {
	members := tar.NewReader(r)
	for {
		h, err := members.Next()
		if errors.Is(err, io.EOF) {
			return s.windows(r, unknown, layer) // what may follow the end
		} else if h == nil {
			return s.giveUp()
		}
		if s.text([]byte(h.Name+"\n"+h.Linkname+"\n"+h.Uname+"\n"+h.Gname), layer+1) || s.expanded(members, nil, layer) {
			return true
		}
	}
}

func (s *search) windows(r io.Reader, kind format, layer int) bool {
	buffer := bytes.NewBuffer(s.borrow())
	defer func() { buffer.Reset(); s.release(buffer.Bytes()) }()
	for {
		n, err := buffer.ReadFrom(io.LimitReader(r, window))
		data := buffer.Bytes()
		if kind == utf16Big || kind == utf16Little {
			data = fromUTF16(nil, data, int(kind-utf16Big))
		}
		if kind != opaque && s.isText(data) {
			if s.text(data, layer) {
				return true
			}
		} else if s.binary(data, layer) || s.giveUp() {
			return true
		}
		if err != nil {
			return s.giveUp()
		} else if n < window {
			return false
		}
		buffer.Next(buffer.Len() - overlap)
	}
}

// isText is false for an older character set too, if that could spell a text in a way of its own.
func (s *search) isText(data []byte) bool {
	const cutRunes = 6
	return !slices.ContainsFunc(data, isControl) && (!s.wide || len(bytes.ToValidUTF8(data, nil)) >= len(data)-cutRunes)
}
