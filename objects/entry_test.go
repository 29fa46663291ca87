package objects_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gowebpki/jcs"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/objects"
)

func sampleEntry() objects.Entry {
	return objects.Entry{
		Shard: "sessions", Seq: 7, Prev: objects.Sum([]byte("prev")), BodyID: objects.Sum([]byte("body")),
		Key: strings.Repeat("ab", 32), Links: []objects.ID{objects.Sum([]byte("link"))},
		SessionID: "s-12", Source: "agent", Type: "intent",
		Time: time.Date(2026, 3, 1, 10, 0, 0, 123456000, time.UTC),
	}
}

// referenceEncoding builds the entry as a map and leaves its form to jcs.
func referenceEncoding(t *testing.T, e objects.Entry) []byte {
	t.Helper()
	members := map[string]any{
		"v": 1, "shard": e.Shard, "seq": e.Seq, "prev_hash": nil, "body": e.BodyID, "session_id": e.SessionID,
		"source": e.Source, "type": e.Type, "timestamp": e.Time.UTC().Format("2006-01-02T15:04:05.000000Z"),
	}
	if !e.Prev.IsZero() {
		members["prev_hash"] = e.Prev
	}
	if e.Key != "" {
		members["key"] = e.Key
	}
	if len(e.Links) > 0 {
		members["links"] = e.Links
	}
	return must(jcs.Transform(must(json.Marshal(members))))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// checkEntry parses into reused, as readers do, so that stale fields would show.
func checkEntry(t *testing.T, e objects.Entry, reused *objects.Entry) {
	t.Helper()
	line := e.AppendJSON(nil)
	if want := referenceEncoding(t, e); !bytes.Equal(line, want) {
		t.Fatalf("encoded\n%s\njcs gives\n%s", line, want)
	}
	e.Time = e.Time.UTC().Truncate(time.Microsecond)
	if err := reused.Parse(line); err != nil || !reflect.DeepEqual(*reused, e) {
		t.Fatalf("%s\nparsed as %+v, error %v", line, *reused, err)
	}
}

func TestRandomEntriesMatchJCSAndParseBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("aZ \"\\/\x00\b\t\n\f\r\x1f\x7f<>&\u0080é\u2028\u2029\ufeff\ufffd😂")
	label := func() string {
		runes := make([]rune, random.IntN(6))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(runes)
	}
	var reused objects.Entry
	for range 2000 {
		e := sampleEntry()
		e.SessionID, e.Source, e.Type = label(), label(), label()
		e.Seq = random.Uint64() >> (11 + random.IntN(53))
		e.Time = time.Unix(random.Int64N(2e11)-5e10, random.Int64N(1e9)>>random.IntN(30)).In(time.FixedZone("", 3600))
		e.Key = []string{"", e.Key, strings.Repeat("cd", 32)}[random.IntN(3)]
		e.Links = [][]objects.ID{nil, {e.Prev}, {e.Prev, e.BodyID}}[random.IntN(3)]
		if random.IntN(4) == 0 {
			e.Prev = objects.ID{}
		}
		checkEntry(t, e, &reused)
	}
}

// The RFC's vectors hold shapes that an entry never has, so they vouch for jcs,
// and each of their strings then goes through the encoder as a label.
func TestRFC8785Vectors(t *testing.T) {
	dir := testenv.Conformance(t, "jcs")
	inputs := must(filepath.Glob(filepath.Join(dir, "input", "*.json")))
	if len(inputs) == 0 {
		t.Fatal("no vectors in", dir)
	}
	for _, path := range inputs {
		input, want := must(os.ReadFile(path)), must(os.ReadFile(filepath.Join(dir, "output", filepath.Base(path))))
		if got := must(jcs.Transform(input)); !bytes.Equal(got, want) {
			t.Errorf("%s: jcs gives %s, want %s", path, got, want)
		}
		tokens := json.NewDecoder(bytes.NewReader(input))
		for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
			if label, ok := token.(string); ok {
				e := sampleEntry()
				e.Source = label
				checkEntry(t, e, new(objects.Entry))
				_, quoted, _ := bytes.Cut(e.AppendJSON(nil), []byte(`"source":`))
				if quoted, _, _ = bytes.Cut(quoted, []byte(`,"timestamp"`)); !bytes.Contains(want, quoted) {
					t.Errorf("%s: %s is not spelled as in %s", path, quoted, want)
				}
			}
		}
	}
}

func TestEntryParseRefusesOtherSpellings(t *testing.T) {
	e := sampleEntry()
	line := string(e.AppendJSON(nil))
	for _, edit := range [][2]string{
		{`{`, ` {`}, {`"v":1}`, `"v":1} `}, {`"v":1`, `"v":2`}, {`"v":1`, `"v":1,"w":1`}, {`"seq":7`, `"seq": 7`},
		{`:7`, `:07`}, {`:7`, `:7.0`}, {`:7`, `:-7`}, {`:7`, `:9007199254740992`}, {`:7`, `:18446744073709551623`},
		{`"abab`, `"ABab`}, {`"abab`, `"ab`}, {`"v1:`, `"`}, {`"` + e.Links[0].String() + `"`, ``},
		{e.Prev.String(), objects.ID{}.String()},
		{`agent`, `\u0061gent`}, {`agent`, `a\/b`}, {`agent`, `\u000A`}, {`agent`, `\ud800`}, {`agent`, "\xff"},
		{`agent`, "\t"}, {`agent`, strings.Repeat("a", 257)},
		{`.123456Z`, `,123456Z`}, {`.123456Z`, `.123Z`}, {`.123456Z`, `.1+00:00`}, {`T10:00:00.`, `T1:00:00.0`},
		{`03-01`, `02-30`}, {`T10`, `t10`}, {`00:00.`, `00:60.`},
	} {
		if changed := strings.Replace(line, edit[0], edit[1], 1); new(objects.Entry).Parse([]byte(changed)) == nil {
			t.Errorf("accepted %s in place of %s", edit[1], edit[0])
		}
	}
	for end := range len(line) {
		if new(objects.Entry).Parse([]byte(line[:end])) == nil {
			t.Errorf("accepted the first %d bytes", end)
		}
	}
}

// Whatever one byte becomes, an entry is refused or is the one that the line spells.
func TestEveryChangedByteIsSeenAfterAnEntryThatEndsAlike(t *testing.T) {
	sample := sampleEntry()
	before := sample.AppendJSON(nil)
	for at := range before {
		for c := range 256 {
			line, e := bytes.Clone(before), sample
			line[at] = byte(c)
			err := e.ParseAfter(before, line)
			if (err == nil) != (new(objects.Entry).Parse(line) == nil) || err == nil && !bytes.Equal(e.AppendJSON(nil), line) {
				t.Fatalf("%s\ngives %v, and\n%s", line, err, e.AppendJSON(nil))
			}
		}
	}
}

func TestEntryLimits(t *testing.T) {
	atLimit := sampleEntry()
	atLimit.Seq, atLimit.Type, atLimit.Links = 1<<53-1, strings.Repeat("\x01", 256), make([]objects.ID, 1024)
	if err := atLimit.Check(); err != nil {
		t.Fatal(err)
	}
	checkEntry(t, atLimit, new(objects.Entry))
	for name, spoil := range map[string]func(*objects.Entry){
		"links":      func(e *objects.Entry) { e.Links = make([]objects.ID, 1025) },
		"session id": func(e *objects.Entry) { e.SessionID = strings.Repeat("é", 129) },
		"source":     func(e *objects.Entry) { e.Source = "\xff" },
		"type":       func(e *objects.Entry) { e.Type += "x" },
		"year":       func(e *objects.Entry) { e.Time = e.Time.AddDate(8000, 0, 0) },
	} {
		e := atLimit
		spoil(&e)
		if err := e.Check(); !errors.Is(err, fault.ErrInvalid) || !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestShardNames(t *testing.T) {
	for name, legal := range map[string]bool{
		"a": true, "7": true, "Agent-1.log_x": true, "_journal": true, strings.Repeat("a", 128): true,
		"": false, "_": false, "__a": false, ".": false, "..": false, ".a": false, "-a": false, "a/b": false,
		`a\b`: false, "a b": false, "a~1": false, "a@1": false, "é": false, "a\x00": false, strings.Repeat("a", 129): false,
	} {
		if err := objects.CheckShardName(name); (err == nil) != legal {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestParseID(t *testing.T) {
	const digits = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" // FIPS 180, "abc"
	for text, valid := range map[string]bool{
		digits: true, "v1:" + digits: true, strings.ToUpper(digits): true,
		"": false, "v2:" + digits: false, digits[1:]: false, digits + "00": false, "g" + digits[1:]: false,
	} {
		id, err := objects.ParseID(text)
		if valid && id != objects.Sum([]byte("abc")) || !valid && !errors.Is(err, fault.ErrInvalid) {
			t.Errorf("%q: got %s, %v", text, id, err)
		}
	}
}

func FuzzEntryEncoder(f *testing.F) {
	f.Add("s-1", "agent", "intent", uint64(7), int64(1772359200), int64(1000))
	f.Add("\x00\"\\", "\u2028😂", "</\x7f>", uint64(1<<64-1), int64(-62167219200), int64(0))
	f.Fuzz(func(t *testing.T, session, source, kind string, seq uint64, seconds, nanos int64) {
		e := sampleEntry()
		e.SessionID, e.Source, e.Type, e.Seq, e.Time = session, source, kind, seq>>11, time.Unix(seconds, nanos)
		if e.Check() == nil {
			checkEntry(t, e, new(objects.Entry))
		}
	})
}

// An entry has one spelling: whatever parses is canonical and encodes to itself.
func FuzzEntryParse(f *testing.F) {
	for _, e := range []objects.Entry{sampleEntry(), {Shard: "a", Type: "\n\"é"}} {
		f.Add(e.AppendJSON(nil))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		e := sampleEntry()
		if e.Parse(line) == nil && (!bytes.Equal(e.AppendJSON(nil), line) || !bytes.Equal(referenceEncoding(t, e), line)) {
			t.Fatalf("%s\nencodes as\n%s", line, e.AppendJSON(nil))
		}
	})
}
