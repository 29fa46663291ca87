// Package checkpoint reads and writes the C2SP formats of transparency logs:
// signed checkpoints, their keys, witnesses' cosignatures and policy files.
package checkpoint

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
)

// Checkpoint is a signed note that gives the size and root of a log's tree.
type Checkpoint struct {
	Origin string
	Size   uint64
	Root   objects.ID
	// Text is what signatures and timestamps cover.
	Text string
	// Signatures are as they were read. None has been checked.
	Signatures []note.Signature
}

// Sign returns the checkpoint of a tree, signed by its log's key.
func Sign(origin string, size uint64, root objects.ID, key *keys.Private) *Checkpoint {
	c := &Checkpoint{Origin: origin, Size: size, Root: root}
	c.Text = fmt.Sprintf("%s\n%d\n%s\n", origin, size, base64.StdEncoding.EncodeToString(root[:]))
	return c.With(newSignature(origin, keyID(origin, logKeyType, key.Public()), key.Sign([]byte(c.Text))))
}

func newSignature(name string, id uint32, signature []byte) note.Signature {
	raw := append(binary.BigEndian.AppendUint32(nil, id), signature...)
	return note.Signature{Name: name, Hash: id, Base64: base64.StdEncoding.EncodeToString(raw)}
}

// Parse reads a signed note, byte for byte. It checks no signature.
func Parse(signed []byte) (*Checkpoint, error) {
	_, err := note.Open(signed, nil)
	unverified, ok := errors.AsType[*note.UnverifiedNoteError](err)
	if !ok {
		return nil, fault.Invalid("not a signed note: want lines of text, an empty line, then signature lines")
	}
	if note := string(signed); text.Text(note) != note { // a note is printed as it is
		return nil, fault.Invalid("not a signed note: it holds a control character")
	}
	c := &Checkpoint{Text: unverified.Note.Text, Signatures: unverified.Note.UnverifiedSigs}
	lines := strings.Split(strings.TrimSuffix(c.Text, "\n"), "\n")
	if len(lines) < 3 || slices.Contains(lines, "") {
		return nil, fault.Invalid("not a checkpoint: want an origin, a size and a root, a line each")
	}
	c.Origin = lines[0]
	if c.Size, err = ParseSize(lines[1]); err != nil {
		return nil, err
	}
	root, err := base64.StdEncoding.Strict().DecodeString(lines[2])
	if err != nil || len(root) != len(c.Root) {
		return nil, fault.Invalid("the checkpoint's root %.60q is not 32 bytes in base64", lines[2])
	}
	c.Root = objects.ID(root)
	return c, nil
}

// ParseSize reads the size of a tree.
func ParseSize(text string) (uint64, error) {
	size, err := strconv.ParseUint(text, 10, 63)
	if err != nil || strconv.FormatUint(size, 10) != text {
		return 0, fault.Invalid("%.40q is not the size of a tree: want decimal digits with no leading zero", text)
	}
	return size, nil
}

// ParseSaved is [Parse] for a note that went through an editor or a mail client,
// which may add a byte order mark, carriage returns or white space around lines.
func ParseSaved(saved []byte) (*Checkpoint, error) {
	var clean []byte
	for line := range bytes.Lines(bytes.TrimSpace(input.TrimMark(saved))) {
		clean = append(append(clean, bytes.TrimSpace(line)...), '\n')
	}
	return Parse(clean)
}

// Note returns the signed note.
func (c *Checkpoint) Note() []byte {
	signed := []byte(c.Text + "\n")
	for _, s := range c.Signatures {
		signed = append(signed, Line(s)...)
	}
	return signed
}

// Line returns a signature as a line of a note.
func Line(s note.Signature) string { return "— " + s.Name + " " + s.Base64 + "\n" }

// With returns a copy that also has a signature, in place of any by the same key.
func (c *Checkpoint) With(s note.Signature) *Checkpoint {
	signed := *c
	signed.Signatures = append(slices.DeleteFunc(slices.Clone(c.Signatures), func(other note.Signature) bool {
		return other.Name == s.Name && other.Hash == s.Hash
	}), s)
	return &signed
}

// Bare returns a copy with only the log's own signatures.
func (c *Checkpoint) Bare() *Checkpoint {
	bare := *c
	bare.Signatures = slices.DeleteFunc(slices.Clone(c.Signatures), func(s note.Signature) bool { return s.Name != c.Origin })
	return &bare
}

// SignedBy reports whether the checkpoint has a valid signature by a log's key.
func (c *Checkpoint) SignedBy(key keys.Public) bool {
	return c.OnlyBy(LogKey{Origin: c.Origin, Public: key}) != nil
}

// OnlyBy returns a copy with just one valid signature by one of a log's keys. It is
// nil if there is none, or if a line that names one of them fails, which spoils a note.
func (c *Checkpoint) OnlyBy(known ...LogKey) *Checkpoint {
	only := *c
	only.Signatures = nil
	for _, s := range c.Signatures {
		for _, key := range known {
			if named, valid := key.check(c, s); valid {
				only.Signatures = []note.Signature{s}
			} else if named {
				return nil
			}
		}
	}
	if only.Signatures == nil {
		return nil
	}
	return &only
}

// signatureBytes returns what follows the key's ID, in a line that was parsed.
func signatureBytes(s note.Signature) []byte {
	raw, _ := base64.StdEncoding.DecodeString(s.Base64)
	return raw[min(4, len(raw)):]
}
