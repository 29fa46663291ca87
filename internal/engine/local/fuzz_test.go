package local

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/objects"
)

// A file is overwritten in place, so a crash may leave any start of the new over the old.
func FuzzTornFields(f *testing.F) {
	f.Add("a,b\nc,end 0", "a,longer,\n", uint(4))
	f.Fuzz(func(t *testing.T, old, next string, written uint) {
		if strings.Contains(old+next, "\x00") {
			return
		}
		was, is := strings.Split(old, ","), strings.Split(next, ",")
		file, over := encodeFields(was), encodeFields(is)
		over = over[:min(written, uint(len(over)))]
		got := decodeFields(append(over, file[min(len(over), len(file)):]...))
		if whole := len(over) == len(encodeFields(is)); !slices.Equal(got, is) && (whole || got != nil && !slices.Equal(got, was)) {
			t.Errorf("read %q", got)
		}
	})
}

// The fields get their checksum here, or no change to them would reach the parser.
func FuzzTips(f *testing.F) {
	tip := Tip{Size: 3, ID: objects.Sum(nil), Time: time.UnixMicro(1 << 50), Cuts: 1, Lost: 2, Told: true}
	f.Add(decodeFields(encodeTips([]Tip{tip}))[0] + ",0 x")
	f.Fuzz(func(t *testing.T, fields string) {
		tips := decodeTips(encodeFields(strings.Split(fields, ",")))
		if again := decodeTips(encodeTips(tips)); !slices.Equal(again, tips) || slices.ContainsFunc(tips, func(tip Tip) bool { return tip.Size == 0 }) {
			t.Errorf("%+v reads back as %+v", tips, again)
		}
	})
}
