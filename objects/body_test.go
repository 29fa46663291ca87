package objects_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/objects"
)

func fullBody() objects.Body {
	return objects.Body{
		Content: []byte(`"/w=="`), Encoding: objects.Base64, Metadata: []byte(`{"k":1.0}`),
		Blobs: []objects.Blob{{ID: objects.Sum(nil), Name: "a\n.txt", Size: 1 << 40}, {Name: "b"}},
		Aka:   "v1:abc", Original: "{\"a\": \"é\"}\r",
	}
}

func TestBodyParsesBackUnderAFreshSalt(t *testing.T) {
	body := fullBody()
	line := must(body.AppendSalted(nil))
	var got objects.Body
	if err := got.Parse(line); err != nil || !reflect.DeepEqual(got, body) {
		t.Errorf("%s\nparsed as %+v, error %v", line, got, err)
	}
	if objects.Sum(line) == objects.Sum(must(body.AppendSalted(nil))) {
		t.Error("equal bodies share an ID, so an erased one could be guessed")
	}
}

func TestBadBodiesAreRefusedByName(t *testing.T) {
	nested := func(depth int) []byte { return []byte(strings.Repeat("[", depth) + strings.Repeat("]", depth)) }
	for want, body := range map[string]objects.Body{
		"content is not valid JSON":     {Content: []byte(`{"a":}`)},
		"content is not valid UTF-8":    {Content: []byte("\"\xff\"")},
		"limit of 1000":                 {Content: nested(1001)},
		"metadata is not valid JSON":    {Metadata: []byte(`{`)},
		"metadata is not a JSON object": {Metadata: []byte(`[]`)},
		"encoding":                      {Encoding: "hex"},
		"aka":                           {Aka: strings.Repeat("a", 257)},
		"attachment name":               {Blobs: []objects.Blob{{Name: "\xff"}}},
		"original":                      {Original: "\xff"},
		"limit of 64 MiB":               {Content: make([]byte, objects.MaxBody+1)},
	} {
		out, err := body.AppendSalted([]byte("kept"))
		if !errors.Is(err, fault.ErrInvalid) || !strings.Contains(err.Error(), want) || string(out) != "kept" {
			t.Errorf("%s: got %.20q, %v", want, out, err)
		}
	}
	deepest := objects.Body{Content: nested(1000)}
	if err := new(objects.Body).Parse(must(deepest.AppendSalted(nil))); err != nil {
		t.Errorf("content at the nesting limit: %v", err)
	}
}

func TestBodyParse(t *testing.T) {
	for line, valid := range map[string]bool{
		`{"content":1,"metadata":{},"later":[]}`: true,
		`{"Content":1,"metadata":{}}`:            false,
		`{"content":1}`:                          false,
		`{"content":1,"metadata":null}`:          false,
		`{"content":1,"metadata":{},"aka":1}`:    false,
		`{"content":1,"metadata":{},"blobs":1}`:  false,
		`{"content":1,"metadata":{}}{}`:          false,
		"{\"content\":\"\xff\",\"metadata\":{}}": false,
	} {
		if err := new(objects.Body).Parse([]byte(line)); (err == nil) != valid {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

// Content keeps its bytes, less the white space that encoding/json drops too.
func FuzzBodyContent(f *testing.F) {
	for _, seed := range []string{
		`9007199254740993`, `[-0, 1.0, 1e400]`, "{ \"b\":1,\r\n\"a\":2, \"a\":3 }", `"\ud800 \u0041\/"`, `1 2`, ` `,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		body := objects.Body{Content: content}
		line, err := body.AppendSalted(nil)
		if err != nil || len(content) == 0 {
			return
		}
		var want bytes.Buffer
		if err := errors.Join(json.Compact(&want, content), body.Parse(line)); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(body.Content, want.Bytes()) || bytes.ContainsAny(line, "\r\n") {
			t.Fatalf("%s is stored as %s", content, line)
		}
	})
}

// Whatever parses can be printed as JSON.
func FuzzBodyParse(f *testing.F) {
	body := fullBody()
	f.Add(must(body.AppendSalted(nil)))
	f.Fuzz(func(t *testing.T, line []byte) {
		record := objects.Record{Entry: sampleEntry()}
		if record.Body.Parse(line) == nil && (!json.Valid(line) || !json.Valid(record.AppendJSON(nil))) {
			t.Fatalf("%s prints as %s", line, record.AppendJSON(nil))
		}
	})
}
