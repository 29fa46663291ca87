package pin

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-git/go-billy/v5"
	"github.com/go-git/go-billy/v5/memfs"
	"github.com/go-git/go-billy/v5/util"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

func lineAt(size uint64, action, reason string) Line {
	l := Line{Size: size, Time: time.Date(2026, 3, 1, 10, 0, 0, 123456000, time.UTC), Action: action, Reason: reason}
	if size > 0 {
		l.Tip = objects.Sum([]byte{byte(size)})
	}
	return l
}

var history = []Line{lineAt(3, Create, ""), lineAt(0, Truncate, "disk \"b\" lost\né"), lineAt(2, Append, "")}

func encode(lines ...Line) (text []byte) {
	for _, l := range lines {
		text = l.Encode(text)
	}
	return text
}

func holding(t *testing.T, fsys billy.Filesystem, text []byte) billy.Filesystem {
	t.Helper()
	if err := util.WriteFile(fsys, Path("s"), text, 0o600); err != nil {
		t.Fatal(err)
	}
	return fsys
}

// read returns the sound lines and the numbers of the damaged ones, after
// checking that the quick way to the last line agrees.
func read(t *testing.T, fsys billy.Filesystem) (sound []Line, damaged []int64) {
	t.Helper()
	var newest Line
	var newestErr error
	for newest, newestErr = range Lines(fsys, "s") {
		if damage, ok := errors.AsType[*DamageError](newestErr); ok {
			damaged = append(damaged, damage.Line)
		} else if newestErr != nil {
			t.Fatal(newestErr)
		} else {
			sound = append(sound, newest)
		}
	}
	if got, err := Last(fsys, "s"); got != newest || errors.Is(err, fault.ErrDamaged) != (newestErr != nil) {
		t.Fatalf("Last gives %+v, %v; Lines ends with %+v, %v", got, err, newest, newestErr)
	}
	return sound, damaged
}

func TestEveryChangedByteShowsOrChangesNothing(t *testing.T) {
	text := encode(history...)
	for i := range text {
		for _, b := range []byte{text[i] ^ 1, text[i] ^ 0x20, 0, '\n', ' '} {
			changed := slices.Clone(text)
			changed[i] = b
			if sound, damaged := read(t, holding(t, memfs.New(), changed)); len(damaged) == 0 && !slices.Equal(sound, history) {
				t.Fatalf("byte %d set to %q: read %+v", i, b, sound)
			}
		}
	}
}

// A power cut leaves part of the last line, and perhaps zeros for the rest.
func TestUnfinishedLineIsDroppedAndThePinGoesOn(t *testing.T) {
	kept, torn, next := encode(history[:2]...), encode(history[2]), lineAt(9, Recover, "")
	onDisk := disk.Dir(t.TempDir())
	for end := range len(torn) - 1 {
		for _, zeros := range []int{0, len(torn) - end, 2 * maxLine} {
			text := slices.Concat(kept, torn[:end], make([]byte, zeros))
			if sound, damaged := read(t, holding(t, memfs.New(), text)); !slices.Equal(sound, history[:2]) || damaged != nil {
				t.Fatalf("%d bytes and %d zeros: read %+v, damage at %v", end, zeros, sound, damaged)
			}
			if end%40 != 0 {
				continue
			}
			w, err := OpenWriter(holding(t, onDisk, text), "s")
			if err != nil {
				t.Fatal(err)
			}
			err = errors.Join(w.Append(next), w.Close())
			if got, _ := util.ReadFile(onDisk, Path("s")); err != nil || !bytes.Equal(got, next.Encode(slices.Clone(kept))) {
				t.Fatalf("%d bytes and %d zeros: the pin became %q, error %v", end, zeros, got, err)
			}
		}
	}
}

func TestWriterRefusesToShrink(t *testing.T) {
	fsys := holding(t, disk.Dir(t.TempDir()), encode(history[0]))
	w, err := OpenWriter(fsys, "s")
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	for _, size := range []uint64{0, 2, 3} {
		if err := w.Append(lineAt(size, Append, "")); !errors.Is(err, fault.ErrRefused) {
			t.Errorf("from 3 to %d: %v", size, err)
		}
	}
	if sound, _ := read(t, fsys); !slices.Equal(sound, history[:1]) {
		t.Errorf("the pin became %+v", sound)
	}
}

func TestMissingEmptyAndLongPins(t *testing.T) {
	if _, err := Last(memfs.New(), "s"); !disk.Missing(err) {
		t.Errorf("missing: %v", err)
	}
	if _, damaged := read(t, holding(t, memfs.New(), nil)); !slices.Equal(damaged, []int64{0}) {
		t.Errorf("empty: damage at %v", damaged)
	}
	long := lineAt(1, Truncate, strings.Repeat("r", 2*lastPeek))
	text := slices.Concat(bytes.Repeat([]byte("x"), 3*maxLine), []byte("\n"), encode(long))
	if sound, damaged := read(t, holding(t, memfs.New(), text)); !slices.Equal(sound, []Line{long}) || !slices.Equal(damaged, []int64{1}) {
		t.Errorf("long lines: %d sound, damage at %v", len(sound), damaged)
	}
}

// Whatever is read as a line stands in the file, spelled as it would be written.
func FuzzLines(f *testing.F) {
	f.Add(encode(history...))
	f.Add(append(encode(history[0]), "4 v1:\x00\x00\n"...))
	f.Fuzz(func(t *testing.T, text []byte) {
		sound, _ := read(t, holding(t, memfs.New(), text))
		for _, l := range sound {
			if !bytes.Contains(text, bytes.TrimSuffix(encode(l), []byte("\n"))) {
				t.Fatalf("read %+v from %q", l, text)
			}
		}
	})
}

func FuzzReasonReadsBack(f *testing.F) {
	f.Add(uint64(7), "a \"b\"\n\x00 00000000")
	f.Fuzz(func(t *testing.T, size uint64, reason string) {
		want := lineAt(size>>11, Truncate, strings.ToValidUTF8(reason, "?"))
		if got, ok := parse(bytes.TrimSuffix(encode(want), []byte("\n"))); !ok || got != want {
			t.Fatalf("%q is read as %+v", encode(want), got)
		}
	})
}

func TestBackwardReversesLinesAcrossPages(t *testing.T) {
	for _, count := range []int{1, 4096, 4097, 9000} {
		var want []Line
		for size := range count {
			want = append(want, lineAt(uint64(size), Append, ""))
		}
		text := append(encode(want...), "12 torn"...)
		var got []Line
		for line, err := range Backward(holding(t, memfs.New(), text), "s") {
			if err != nil {
				t.Fatal(err)
			}
			got = append(got, line)
		}
		if slices.Reverse(got); !slices.Equal(got, want) {
			t.Errorf("%d lines came back as %d, or out of order", count, len(got))
		}
	}
}

func TestBackwardGivesOnlyTheDamage(t *testing.T) {
	text := encode(history...)
	text[0] ^= 1
	var errs []error
	for _, err := range Backward(holding(t, memfs.New(), text), "s") {
		errs = append(errs, err)
	}
	if len(errs) != 1 || !errors.Is(errs[0], fault.ErrDamaged) {
		t.Errorf("got %v", errs)
	}
}
