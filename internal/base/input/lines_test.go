package input

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// readAll returns "NUMBER:LINE" for each line and "NUMBER!" for each refused.
func readAll(t *testing.T, input io.Reader, limit int) (got []string) {
	t.Helper()
	for r := NewLines(input, limit); ; {
		switch line, err := r.Next(); {
		case err == nil:
			got = append(got, fmt.Sprintf("%d:%s", r.Number(), line))
		case errors.Is(err, fault.ErrInvalid):
			got = append(got, fmt.Sprintf("%d!", r.Number()))
		case errors.Is(err, io.EOF):
			return got
		default:
			t.Fatal(err)
		}
	}
}

func checkAgainstSplit(t *testing.T, text string, limit int) {
	t.Helper()
	var want []string
	for i, line := range strings.Split(strings.TrimPrefix(text, Mark), "\n") {
		if len(strings.TrimRight(line, "\r")) > limit {
			want = append(want, fmt.Sprintf("%d!", i+1))
		} else if line = strings.Trim(line, " \t\r"); line != "" {
			want = append(want, fmt.Sprintf("%d:%s", i+1, line))
		}
	}
	if got := readAll(t, iotest.HalfReader(strings.NewReader(text)), limit); !slices.Equal(got, want) {
		t.Fatalf("limit %d: got %.20q, want %.20q", limit, got, want)
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{"", "a\nb\n", "a\r\nb", "\ufeff1234\r\n12345\n1", "\n \t\r\n a \n\n", "a\n\ufeffb"} {
		f.Add(seed, uint8(4))
	}
	f.Fuzz(func(t *testing.T, text string, limit uint8) { checkAgainstSplit(t, text, int(limit)) })
}

func TestLinesAroundTheBufferAndTheLimit(t *testing.T) {
	const buffer = 256 << 10
	random := rand.New(rand.NewPCG(5, 6))
	near := func() int { return max(0, random.IntN(4)*buffer+random.IntN(9)-5) }
	for range 60 {
		text := []string{"", Mark}[random.IntN(2)]
		for range 3 {
			text += strings.Repeat("x", near()) + []string{"\n", "\r\n"}[random.IntN(2)]
		}
		checkAgainstSplit(t, text+strings.Repeat("y", near()), near())
	}
	checkAgainstSplit(t, Mark+strings.Repeat("x", 2*buffer-4)+"\r\n", 2*buffer-4)
}

func TestLongLineIsRefusedBeforeItsEnd(t *testing.T) {
	input := strings.NewReader(strings.Repeat("x", 4<<20))
	_, err := NewLines(input, 1<<20).Next()
	if err == nil || err.Error() != "line 1 is longer than the limit of 1 MiB" || input.Len() < 2<<20 {
		t.Errorf("got %v with %d bytes unread", err, input.Len())
	}
}

func TestReadErrorIsNotALastLine(t *testing.T) {
	input := io.MultiReader(strings.NewReader("12"), iotest.ErrReader(io.ErrClosedPipe))
	if line, err := NewLines(input, 10).Next(); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestReadyNeedsAWholeLineThatIsNotBlank(t *testing.T) {
	for rest, want := range map[string]bool{"": false, "b": false, "\n \r\n": false, "\n\nb": false, "\nb\n": true} {
		r := NewLines(strings.NewReader("a\n"+rest), 10)
		if _, err := r.Next(); err != nil || r.Ready() != want {
			t.Errorf("before %q: ready is %v, error %v", rest, r.Ready(), err)
		}
	}
}
