package index

import (
	"encoding/binary"
	"errors"
)

// errBadPart means that a part is damaged, or not this user's work.
var errBadPart = errors.New("the part is damaged")

var le = binary.LittleEndian

// encoder appends numbers as varints, and texts after their lengths.
type encoder []byte

func (e *encoder) uint(n uint64)   { *e = binary.AppendUvarint(*e, n) }
func (e *encoder) int(n int64)     { *e = binary.AppendVarint(*e, n) }
func (e *encoder) count(n int)     { e.uint(uint64(n)) }
func (e *encoder) digest(d digest) { *e = le.AppendUint64(*e, uint64(d)) }

func (e *encoder) text(s string) {
	e.count(len(s))
	*e = append(*e, s...)
}

func (e *encoder) flag(set bool) {
	if set {
		e.uint(1)
	} else {
		e.uint(0)
	}
}

// decoder reads what an encoder wrote. After a fault it gives zeros, and err says so.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) fail() { d.rest, d.bad = nil, true }

func (d *decoder) err() error {
	if d.bad {
		return errBadPart
	}
	return nil
}

func (d *decoder) uint() uint64 {
	if len(d.rest) > 0 && d.rest[0] < 0x80 {
		n := d.rest[0]
		d.rest = d.rest[1:]
		return uint64(n)
	}
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) flag() bool { return d.uint() != 0 }

// count reads how many things follow, each of a byte or more.
func (d *decoder) count() int {
	n := d.uint()
	if n > uint64(len(d.rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.count()
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) digest() digest {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	n := le.Uint64(d.rest)
	d.rest = d.rest[8:]
	return digest(n)
}
