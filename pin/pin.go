// Package pin keeps a shard's pin: a text log of the sizes and tips that the
// shard has reached. It is what makes a cut tail show.
//
//	3 v1:9f86…0f00 2026-03-01T10:00:00.123456Z append 5c0d1e7a
//	2 v1:2c26…e7ae 2026-03-01T10:05:00.000000Z truncate "disk lost" 0b7f3c11
//
// Each line ends with the CRC-32 of what stands before its last space. Lines are
// written after the pack is synced and are not synced themselves, so a pin may
// lag after a power cut but is never ahead.
package pin

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// The actions that move a pin. Readers accept any other word too.
const (
	Create   = "create"
	Append   = "append"
	Recover  = "recover"
	Truncate = "truncate" // the only one that may lower it
)

const timeLayout = "2006-01-02T15:04:05.000000Z"

// Line is one state of a shard.
type Line struct {
	Size uint64 `json:"size"`
	// Tip is zero when Size is.
	Tip    objects.ID `json:"tip,omitzero"`
	Time   time.Time  `json:"timestamp"`
	Action string     `json:"action"`
	Reason string     `json:"reason,omitempty"`
}

// Path returns where in a repository a shard's pin is kept.
func Path(shard string) string { return path.Join("pins", shard) }

// Encode appends the line as stored, with its newline.
func (l *Line) Encode(dst []byte) []byte {
	start := len(dst)
	if dst = append(strconv.AppendUint(dst, l.Size, 10), ' '); l.Size == 0 {
		dst = append(dst, '-')
	} else {
		dst = append(dst, l.Tip.String()...)
	}
	dst = l.Time.UTC().AppendFormat(append(dst, ' '), timeLayout)
	if dst = append(append(dst, ' '), l.Action...); l.Reason != "" {
		dst = jsonx.Quote(append(dst, ' '), l.Reason)
	}
	var sum [4]byte
	binary.BigEndian.PutUint32(sum[:], crc32.ChecksumIEEE(dst[start:]))
	return append(hex.AppendEncode(append(dst, ' '), sum[:]), '\n')
}

// parse reads a line without its newline. Encoding it again checks the checksum
// and that there is no other spelling.
func parse(text []byte) (l Line, ok bool) {
	fields := strings.SplitN(string(text[:max(0, len(text)-len(" 00000000"))]), " ", 5)
	if len(fields) < 4 {
		return Line{}, false
	}
	l.Size, _ = strconv.ParseUint(fields[0], 10, 53)
	if l.Size > 0 {
		l.Tip, _ = objects.ParseID(fields[1])
	}
	l.Time, _ = time.Parse(time.RFC3339, fields[2])
	l.Action = fields[3]
	if len(fields) == 5 {
		l.Reason, _ = jsonx.String([]byte(fields[4]))
	}
	var buffer [160]byte
	encoded := l.Encode(buffer[:0])
	word := l.Action != "" && strings.Trim(l.Action, "abcdefghijklmnopqrstuvwxyz") == ""
	return l, word && bytes.Equal(encoded[:len(encoded)-1], text)
}
