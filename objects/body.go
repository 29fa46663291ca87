package objects

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Base64 is the [Body.Encoding] of content that is not JSON or not UTF-8.
const Base64 = "base64"

// Body is what an entry records.
type Body struct {
	// Content is any JSON value. It keeps its bytes, less the white space
	// between tokens, so numbers keep every digit.
	Content json.RawMessage
	// Encoding is empty, or Base64 when Content is a string of captured bytes.
	Encoding string
	// Metadata is a JSON object, kept as Content is. Nil means an empty one.
	Metadata json.RawMessage
	Blobs    []Blob
	// Aka is the hash that an imported record had at its source.
	Aka string
	// Original is the text that an imported record had at its source.
	Original string
}

// AppendSalted appends the body's stored form, under a fresh random salt.
func (b *Body) AppendSalted(dst []byte) ([]byte, error) {
	if err := b.check(); err != nil {
		return dst, err
	}
	var salt [16]byte
	_, _ = rand.Read(salt[:]) // never fails
	out := append(hex.AppendEncode(append(dst, `{"salt":"`...), salt[:]), `","content":`...)
	out, err := jsonx.Compact(out, orDefault(b.Content, "null"))
	if err != nil {
		return dst, fault.Invalid("content is %w", err)
	}
	out = append(out, `,"metadata":`...)
	start := len(out)
	if len(b.Metadata) == 0 {
		out = append(out, "{}"...)
	} else if out, err = jsonx.Compact(out, b.Metadata); err != nil {
		return dst, fault.Invalid("metadata is %w", err)
	}
	if out[start] != '{' {
		return dst, fault.Invalid("metadata is not a JSON object")
	}
	out = b.appendOptional(out)
	if b.Original != "" {
		out = jsonx.Quote(append(out, `,"original":`...), b.Original)
	}
	if out = append(out, '}'); len(out)-len(dst) > MaxBody {
		return dst, tooLarge(len(out) - len(dst))
	}
	return out, nil
}

func (b *Body) check() error {
	if size := len(b.Content) + len(b.Metadata) + len(b.Original); size > MaxBody {
		return tooLarge(size)
	}
	if b.Encoding != "" && b.Encoding != Base64 {
		return fault.Invalid("unknown content encoding %q", b.Encoding)
	}
	if !utf8.ValidString(b.Original) {
		return fault.Invalid("the original text is not valid UTF-8")
	}
	err := CheckLabel("aka", b.Aka)
	for _, blob := range b.Blobs {
		err = cmp.Or(err, CheckLabel("attachment name", blob.Name))
	}
	return err
}

func tooLarge(size int) error {
	return fault.Invalid("a body of %d bytes is past the limit of %d MiB", size, MaxBody>>20).
		WithHint("store it as an attachment: dsm append SHARD --attach FILE")
}

func orDefault(value []byte, fallback string) []byte {
	if len(value) == 0 {
		return []byte(fallback)
	}
	return value
}

func (b *Body) appendOptional(dst []byte) []byte {
	if b.Encoding != "" {
		dst = jsonx.Quote(append(dst, `,"encoding":`...), b.Encoding)
	}
	if len(b.Blobs) > 0 {
		dst = append(dst, `,"blobs":[`...)
		for _, blob := range b.Blobs {
			dst = blob.ID.appendQuoted(append(dst, `{"id":`...))
			dst = jsonx.Quote(append(dst, `,"name":`...), blob.Name)
			dst = append(strconv.AppendInt(append(dst, `,"size":`...), blob.Size, 10), "},"...)
		}
		dst[len(dst)-1] = ']'
	}
	if b.Aka != "" {
		dst = jsonx.Quote(append(dst, `,"aka":`...), b.Aka)
	}
	return dst
}

// Parse sets b from a stored body. Content and Metadata are slices of line.
// Members that a later version may add are passed over.
func (b *Body) Parse(line []byte) error {
	*b = Body{}
	valid := utf8.Valid(line)
	text := func(dst *string, value []byte) {
		var ok bool
		*dst, ok = jsonx.String(value)
		valid = valid && ok
	}
	err := jsonx.Members(line, func(name, value []byte) {
		switch string(name) {
		case "content":
			b.Content = value
		case "metadata":
			b.Metadata = value
		case "encoding":
			text(&b.Encoding, value)
		case "aka":
			text(&b.Aka, value)
		case "original":
			text(&b.Original, value)
		case "blobs":
			var blobs []Blob
			valid = valid && json.Unmarshal(value, &blobs) == nil
			b.Blobs = blobs
		}
	})
	if err == nil && (!valid || b.Content == nil || !bytes.HasPrefix(b.Metadata, []byte("{"))) {
		err = errors.New("a member is missing or malformed")
	}
	if err != nil {
		return fmt.Errorf("not a body: %w", err)
	}
	return nil
}
