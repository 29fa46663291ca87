package spelling

import (
	"bytes"
	"hash/maphash"
	"slices"
)

var seed = maphash.MakeSeed()

// alphabet is a way to write bytes as digits.
type alphabet struct {
	// values has each digit's, or else gap or foreign.
	values [256]byte
	bits   int
	// group is how many digits make whole bytes, and so in how many ways a run can start.
	group int
}

const (
	gap     = 0xfe // may stand between digits
	foreign = 0xff
)

const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

var (
	base64Digits = newAlphabet(6, 4, "\r\n", letters+"+/", letters+"-_")
	hexDigits    = newAlphabet(4, 2, "\r\n :", "0123456789abcdef", "0123456789ABCDEF")
)

func newAlphabet(bits, group int, gaps string, variants ...string) *alphabet {
	a := &alphabet{values: [256]byte(bytes.Repeat([]byte{foreign}, 256)), bits: bits, group: group}
	for _, b := range []byte(gaps) {
		a.values[b] = gap
	}
	for _, digits := range variants {
		for value, b := range []byte(digits) {
			a.values[b] = byte(value)
		}
	}
	return a
}

// digits appends the values of a run's.
func (a *alphabet) digits(dst, run []byte) []byte {
	n := len(dst)
	dst = slices.Grow(dst, len(run))[:n+len(run)]
	for _, b := range run {
		if dst[n] = a.values[b]; dst[n] != gap {
			n++
		}
	}
	return dst[:n]
}

// decode takes digits that may end anywhere, which the library's decoders refuse.
func (a *alphabet) decode(dst, digits []byte) []byte {
	if a == hexDigits {
		for ; len(digits) >= 2; digits = digits[2:] {
			dst = append(dst, digits[0]<<4|digits[1])
		}
		return dst
	}
	for ; len(digits) >= 4; digits = digits[4:] {
		dst = append(dst, digits[0]<<2|digits[1]>>4, digits[1]<<4|digits[2]>>2, digits[2]<<6|digits[3])
	}
	for i := 1; i < len(digits); i++ {
		dst = append(dst, digits[i-1]<<(2*i)|digits[i]>>(6-2*i))
	}
	return dst
}

// inRuns searches what each run of digits that is long enough decodes to. It looks
// backwards from where such a run would end, and so skips most of any other text.
func (s *search) inRuns(data []byte, a *alphabet, layer int) bool {
	least := (s.shortest*8 + a.bits - 1) / a.bits
	for start := 0; start+least <= len(data); {
		end := start + least
		from := end
		for from > start && a.values[data[from-1]] != foreign {
			from--
		}
		if from > start {
			start = from
			continue
		}
		for end < len(data) && a.values[data[end]] != foreign {
			end++
		}
		if s.inRun(data[start:end], a, layer+1) {
			return true
		}
		start = end + 1
	}
	return false
}

func (s *search) inRun(run []byte, a *alphabet, layer int) bool {
	const remembered = 32
	hash := maphash.Bytes(seed, run) + uint64(a.bits)
	if slices.Contains(s.runs, hash) {
		return false
	}
	// Lines too short to have been wrapped may each be a value of its own.
	const wrapped = 60
	if end := bytes.IndexAny(bytes.TrimSpace(run), "\r\n"); end >= 0 && end < wrapped {
		defer s.unframe()()
	}
	digits, decoded := a.digits(s.borrow(), run), s.borrow()
	defer func() { s.release(decoded); s.release(digits) }()
	for skip := range min(a.group, len(digits)) {
		if decoded = a.decode(decoded[:0], digits[skip:]); s.embedded(decoded, layer) {
			return true
		}
	}
	if len(s.runs) == remembered {
		s.runs = s.runs[:0]
	}
	s.runs = append(s.runs, hash)
	return false
}
