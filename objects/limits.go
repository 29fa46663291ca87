package objects

import (
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// MaxBody is the size of the largest body, in bytes. Larger data is a blob.
const MaxBody = 64 << 20

const (
	maxLabel     = 256
	maxShardName = 128
	maxLinks     = 1024
	// maxSeq is the largest integer that every JSON reader holds exactly.
	maxSeq = 1<<53 - 1
)

// Reserved reports whether a shard belongs to dsm itself. Such names start
// with "_", and their bodies cannot be erased.
func Reserved(shard string) bool { return strings.HasPrefix(shard, "_") }

// CheckShardName refuses what is not the name of a shard, reserved or not.
func CheckShardName(name string) error {
	if len(name) > maxShardName {
		return fault.Invalid("shard name %.20q… is longer than the limit of %d bytes", name, maxShardName)
	}
	rest := strings.TrimPrefix(name, "_")
	valid := rest != ""
	for i := 0; valid && i < len(rest); i++ {
		c := rest[i]
		valid = 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' ||
			i > 0 && (c == '.' || c == '_' || c == '-')
	}
	if !valid {
		return fault.Invalid("illegal shard name %q: use ASCII letters, digits, '.', '_' and '-', starting with a letter or digit", name)
	}
	return nil
}

// CheckNewShardName also refuses a name that Windows cannot give to a file, since
// a copy may go there. A shard that has such a name already is still read and written.
func CheckNewShardName(name string) error {
	if err := CheckShardName(name); err != nil {
		return err
	}
	stem, _, _ := strings.Cut(strings.ToUpper(name), ".")
	numbered := len(stem) == 4 && (stem[:3] == "COM" || stem[:3] == "LPT") && '0' <= stem[3] && stem[3] <= '9'
	if numbered || stem == "CON" || stem == "PRN" || stem == "AUX" || stem == "NUL" {
		return fault.Invalid("illegal shard name %q: on Windows %s is a device, so no copy could go there", name, stem)
	} else if strings.HasSuffix(name, ".") {
		return fault.Invalid("illegal shard name %q: Windows drops a final dot, so no copy could go there", name)
	}
	return nil
}

// CheckLabel refuses text that cannot be a label. What names it in the error.
func CheckLabel(what, label string) error {
	if len(label) > maxLabel {
		return fault.Invalid("%s is %d bytes long, past the limit of %d", what, len(label), maxLabel)
	}
	if !utf8.ValidString(label) {
		return fault.Invalid("%s %q is not valid UTF-8", what, label)
	}
	return nil
}
