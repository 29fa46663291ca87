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
	data []byte
	// at is a number and not a slice, since each store of a pointer slows down during a collection.
	at  int
	bad bool
}

func (d *decoder) more() bool { return d.at < len(d.data) }
func (d *decoder) fail()      { d.at, d.bad = len(d.data), true }

func (d *decoder) err() error {
	if d.bad {
		return errBadPart
	}
	return nil
}

func (d *decoder) uint() (n uint64) {
	for shift := 0; d.more(); shift += 7 {
		b := d.data[d.at]
		d.at++
		if n |= uint64(b&0x7f) << shift; b < 0x80 {
			return n
		}
	}
	d.bad = true
	return 0
}

func (d *decoder) int() int64 {
	n := d.uint()
	return int64(n>>1) ^ -int64(n&1)
}

func (d *decoder) flag() bool { return d.uint() != 0 }

// count reads how many things follow, each of a byte or more.
func (d *decoder) count() int {
	n := d.uint()
	if n > uint64(len(d.data)-d.at) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte {
	n := d.count()
	d.at += n
	return d.data[d.at-n : d.at]
}

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) digest() digest {
	if d.at += 8; d.at > len(d.data) {
		d.fail()
		return 0
	}
	return digest(le.Uint64(d.data[d.at-8:]))
}
