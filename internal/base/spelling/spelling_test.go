package spelling_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"mime/quotedprintable"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/unicode/norm"

	"github.com/dsmlog/dsm/internal/base/spelling"
)

func finder(t testing.TB, texts ...string) *spelling.Finder {
	f, err := spelling.New(texts...)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func through[W io.WriteCloser](open func(io.Writer) W) func(string) string {
	return func(text string) string {
		var out strings.Builder
		w := open(&out)
		_, _ = io.WriteString(w, text)
		_ = w.Close()
		return out.String()
	}
}

func eachRune(spell func(rune) string) func(string) string {
	return func(text string) (out string) {
		for _, r := range text {
			out += spell(r)
		}
		return out
	}
}

func inUTF16(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
	return func(text string) string {
		out, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
		return out
	}
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

var lines = regexp.MustCompile(".{1,76}")

// escapings take text and give text, armours take any bytes, and packings give any bytes.
var (
	escapings = map[string]func(string) string{
		"json": func(text string) string { out, _ := json.Marshal(text); return string(out) },
		"ascii json": eachRune(func(r rune) (out string) {
			for _, unit := range utf16.Encode([]rune{r}) {
				out += fmt.Sprintf(`\u%04x`, unit)
			}
			return out
		}),
		"query":    url.QueryEscape,
		"path":     url.PathEscape,
		"entities": eachRune(func(r rune) string { return fmt.Sprintf("&#%d;", r) }),
		"mail":     through(quotedprintable.NewWriter),
	}
	armours = map[string]func(string) string{
		"base64":    inBase64,
		"base64url": func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) },
		"wrapped":   func(text string) string { return lines.ReplaceAllString(inBase64(text), "$0\r\n") },
		"hex":       func(text string) string { return hex.EncodeToString([]byte(text)) },
	}
	packings = map[string]func(string) string{
		"gzip": through(gzip.NewWriter),
		"zlib": through(zlib.NewWriter),
		"zstd": through(func(w io.Writer) *zstd.Encoder {
			z, _ := zstd.NewWriter(w, zstd.WithLowerEncoderMem(true), zstd.WithWindowSize(1024))
			return z
		}),
		"utf16":    inUTF16(unicode.LittleEndian, unicode.UseBOM),
		"utf16 be": inUTF16(unicode.BigEndian, unicode.UseBOM),
		"zip": func(text string) string {
			var out strings.Builder
			z := zip.NewWriter(&out)
			w, _ := z.Create("a.txt")
			_, _ = io.WriteString(w, text)
			_ = z.Close()
			return out.String()
		},
		"tar": func(text string) string {
			var out strings.Builder
			w := tar.NewWriter(&out)
			_ = w.WriteHeader(&tar.Header{Name: "a.txt", Size: int64(len(text))})
			_, _ = io.WriteString(w, text)
			_ = w.Close()
			return out.String()
		},
	}
)

func TestAnyNestingOfEncodingsIsFound(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	subjects := []string{"ann@example.com", "Zoë Müller-Ortiz", "Иван Петров", "山田太郎", "김민준", "𠮷田 花子"}
	cases := []func(string) string{strings.ToUpper, strings.ToLower, norm.NFD.String, norm.NFC.String}
	for range 600 {
		subject := subjects[random.IntN(len(subjects))]
		lead := "a letter to: " + strings.Repeat("x", random.IntN(70)) + " "
		texts := []string{lead + cases[random.IntN(len(cases))](subject) + ", sent", lead + "bob@example.com, sent"}
		var path []string
		apply := func(ways map[string]func(string) string) {
			name := slices.Sorted(maps.Keys(ways))[random.IntN(len(ways))]
			path, texts[0], texts[1] = append(path, name), ways[name](texts[0]), ways[name](texts[1])
		}
		for range random.IntN(4) {
			switch random.IntN(6) {
			case 0:
				apply(packings)
				fallthrough
			case 1:
				apply(armours)
			default:
				apply(escapings)
			}
		}
		f := finder(t, "nobody at all", subject)
		if with, without := f.Text([]byte(texts[0])), f.Text([]byte(texts[1])); with != spelling.Found || without != spelling.Absent {
			t.Errorf("%q in %q: %d with it, %d without: %.200q", subject, path, with, without, texts[0])
		}
	}
}

func TestSpellings(t *testing.T) {
	for subject, spellings := range map[string][]string{
		"ada@example.com": {
			"?u=ADA%2540example.com", `C:\\nora\\ada%40example.com`, "ada&commat;example&period;com", "ada&amp;#x40;example.com", `ada\@example\.com`,
			"ａｄａ＠ｅｘａｍｐｌｅ．ｃｏｍ", "ada@exam\u200bple.com", "\x1b[01;31m\x1b[Kada\x1b[m\x1b[K@example.com", "<t>ada</t><t>@example.com</t>",
			"61 64 61 40 65 78 61 6D 70 6C 65 2E 63 6F 6D", "id" + inBase64("ada@example.com"), inBase64(inUTF16(unicode.LittleEndian, unicode.IgnoreBOM)("ada@example.com")),
			"@@ -0,0 +1,2 @@\n+YWRhQGV4\n+YW1wbGUuY29t\n", "ada" + strings.Repeat(`\`, 1<<10) + "u0040example.com",
		},
		"José Straße": {"JOSE\u0301 STRASSE", `Jos\303\251 Stra\303\237e`, "Jos%E9+Stra%DFe", "Jos&eacute;&nbsp;Stra&szlig;e", "José\n   Straße", inBase64("Jos\xe9 Stra\xdfe")},
		"Иван":        {inBase64(inUTF16(unicode.BigEndian, unicode.IgnoreBOM)("иВАН"))},
		"Οδυσσεύς":    {"ΟΔΥΣΣΕΎΣ"},
		"İpek Işık":   {"ipek ışık", "İPEK IŞIK"},
		"Ann":         {inBase64("ann"), inBase64("a longer letter to Ann, who reads it")},
	} {
		for _, text := range spellings {
			if !finder(t, subject).Holds(text) {
				t.Errorf("%q is not found in %.80q", subject, text)
			}
		}
	}
}

func TestATextWithinALongerWordIsAnothers(t *testing.T) {
	utf16 := inUTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	for subject, texts := range map[string]struct{ own, others []string }{
		"ann@example.com": {
			own: []string{
				"%20ann%40example.com", `to\nann@example.com\nnext`, `to\\tann@example.com`, "mailto:ann@example.com?x", `\u003cann@example.com\u003e`,
				"to=20ann@example.com", "宛先ann@example.comです", "to ann@example.com. Thanks", "ann@example.com.json", "_ann@example.com_", `a\n-ann@example.com`,
				"joann@example.com,ann@example.com", "\x1b[1mann@example.com", `\u001b[2Jann@example.com`, "a\x00ann@example.com\x00b", `a\0ann@example.com`,
				"<p>To</p><b>ann</b>@example.com<p>Hi</p>", utf16("to\x00ann@example.com"), inBase64("\x01\x02Ann Leeann@example.comLondon"),
				inBase64("bob@example.com") + "\n" + inBase64("ann@example.com"), "ann@example.com%2Cb", "ann@example.com&amp;b",
			},
			others: []string{
				"joann@example.com", "ann@example.community", "mary.ann@example.com", "mary_ann@example.com", "2ann@example.com", "ann@example.com.au",
				`to\njoann%40example.com`, "<p>joann@example.com</p>", "a\x00joann@example.com", "jo\x1b[31mann@example.com\x1b[m",
				inBase64("to joann@example.com"), inBase64(packings["gzip"]("joann@example.com")), hex.EncodeToString([]byte("joann@example.com")),
			},
		},
		"Jan Nov": {
			own:    []string{"Jan Nov's", "cv_Jan Nov2024.pdf", "Jan Nov%E2%80%99s"},
			others: []string{"Dejan Nov", "Jan Novák", `Jan Nov\u00e1k`, "Jan+Nov%C3%A1k", "Jan Nov&aacute;k", "Déjan Nov"},
		},
		"Иван":    {own: []string{"к Иван."}, others: []string{"Иванов"}},
		"山田太郎":    {own: []string{"私は山田太郎です"}},
		"김민준":     {own: []string{"김민준님"}},
		"cust-12": {own: []string{"/cust-12/"}, others: []string{"cust-123"}},
	} {
		f := finder(t, subject)
		for _, text := range texts.own {
			if !f.Holds(text) {
				t.Errorf("%q is not found in %q", subject, text)
			}
		}
		for _, text := range texts.others {
			if got := f.Text([]byte(text)); got != spelling.Embedded || !f.Mentions(text) {
				t.Errorf("%q in %q: got %d", subject, text, got)
			}
		}
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestFilesAreFoundAbsentOrUnread(t *testing.T) {
	const subject = "ann@example.com"
	f := finder(t, subject)
	check := func(name, file string, want spelling.Result) {
		if got := f.File(strings.NewReader(file)); got != want {
			t.Errorf("%s: got %d, want %d", name, got, want)
		}
	}
	for name, pack := range packings {
		check(name, packings["gzip"](pack("to ANN%40example.com")), spelling.Found)
		check(name, pack("to bob"), spelling.Absent)
	}
	bzipped, _ := hex.DecodeString("425a683931415926535972bf0d680000019580000140002a07c04020003100d34d05301a7a93829561a98470bb9229c2848395f86b40")
	check("bzip2", string(bzipped), spelling.Found)
	check("across windows", strings.Repeat(".", 1<<20-5)+subject, spelling.Found)
	check("in noise", string(noise(999))+subject+string(noise(99)), spelling.Found)
	check("noise", string(noise(999)), spelling.Unread)
	check("a document", "%PDF-1.7 all text so far", spelling.Unread)
	check("a picture in a page", `<img src="data:image/png;base64,`+inBase64("\x89PNG"+string(noise(300)))+`">`, spelling.Unread)
	check("cut short", packings["gzip"](hex.EncodeToString(noise(999)))[:500], spelling.Unread)
	check("a picture in an archive", packings["zip"]("\x89PNG"), spelling.Unread)
	deep := subject
	for range 20 {
		deep = packings["gzip"](deep)
	}
	check("too deep", deep, spelling.Unread)
}

func TestAShortTextIsNotFoundInNoise(t *testing.T) {
	data := noise(1 << 20)
	at := bytes.IndexByte(data[1000:], 0x01) + 1001
	copy(data[at:], "ann\x01")
	if finder(t, "ann").File(bytes.NewReader(data)) == spelling.Found {
		t.Error("three letters among random bytes count as a name")
	}
	for _, text := range []string{"", "  a ", "c++", "山", "ann\xff"} {
		if _, err := spelling.New(text); err == nil {
			t.Errorf("%q is taken", text)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add(`\ud83d\u`, "%u12&#x;=\r<\x1b[")
	finder := finder(f, "Zoë Müller")
	f.Fuzz(func(t *testing.T, before, after string) {
		finder.File(strings.NewReader(before + after))
		if utf8.ValidString(before) && !finder.Holds(before+" zoë müller "+after) {
			t.Error("not found")
		}
	})
}
