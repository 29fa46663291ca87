package words

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestALargeTextHasTheSameWordsInPieces(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	bits := []string{"a", "Z", "9", " ", "。", "退", "款", "ｶ", "ﾞ", "é", "\u0301", "\u093e", "\u00ad", "ᄀ", "ᅡ", "\n", `"`, `\`, "<", "\u0338"}
	text := func(size int) string {
		var b strings.Builder
		for b.Len() < size {
			b.WriteString(bits[random.IntN(len(bits))])
		}
		return b.String()
	}
	marshal := func(v ...any) string { b, _ := json.Marshal(v); return string(b) }
	nested := text(20)
	for range maxNesting + 2 {
		nested = marshal("first", nested, 12, text(20), map[string]string{text(9): "last"})
	}
	value := []byte(marshal(text(20*pieceSize), "plain", nested, "[\n", true))
	var s Splitter
	var got, want []string
	s.EachOfJSON(value, func(word []byte) { got = append(got, string(word)) })
	split(fold(nil, Plain(value)), false, func(word []byte) { want = append(want, string(word)) })
	if !slices.Equal(got, want) {
		t.Errorf("got %d words, want %d, or they differ", len(got), len(want))
	}
}

func TestALargeTextIsNotCopiedWhole(t *testing.T) {
	var s Splitter
	found := 0
	s.EachOfJSON(slices.Concat([]byte("["), bytes.Repeat([]byte(`"One\ntwo","three",`), pieceSize), bytes.Repeat([]byte("4,"), 4*pieceSize), []byte("5]")), func([]byte) { found++ })
	if held := cap(s.folded) + cap(s.plain[0]); held > 2*pieceSize || found != 7*pieceSize+1 {
		t.Errorf("%d words took %d bytes", found, held)
	}
}
