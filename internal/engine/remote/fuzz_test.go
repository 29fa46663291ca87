package remote

import (
	"bytes"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"ssh://me@example.com:22/a", "example.com:a b", "s3://b/p/", "https://example.com/a/", "file:///a", "[::1]:a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		a, err := parseAddress(text)
		if err != nil {
			return
		}
		// A mirror stores the text, and parses it again for each fetch.
		if again, err := parseAddress(a.text); err != nil || again != a || strings.HasPrefix(a.host, "-") && a.scheme == overSSH {
			t.Errorf("%q gives %+v, which gives %+v, %v", text, a, again, err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	const start = `{"schema_version":"dsm.manifest.v1","generation":2,"files":{`
	for _, files := range []string{`"pins/a":{"text":"x"}`, `"packs/a/b.pack":{"size":1,"generation":1,"digest":"ab"}`, `"../x":{}`, `"packs/a/b":{"digest":"../x"}`, `"/x":{}`} {
		f.Add([]byte(start + files + "}}"))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		m, err := parseManifest(text)
		if err != nil {
			return
		}
		for name, file := range m.Files {
			got, parsed, ok := parseKey(file.key(name, 0))
			if !fs.ValidPath(file.key(name, 0)) || !filepath.IsLocal(name) || isBulk(name) && (!ok || got != name || parsed.Digest != file.Digest) {
				t.Errorf("%q is at %q", name, file.key(name, 0))
			}
		}
	})
}

// FuzzWire gives any bytes to both ends of a connection.
func FuzzWire(f *testing.F) {
	var seed bytes.Buffer
	w := newWire(f.Context(), nil, &seed)
	check(f, w.send(message{Op: opOpen, Name: "format", Size: 25}, nil))
	check(f, w.send(message{Op: opRead, Handle: 1, Size: 25}, make([]byte, 25)))
	f.Add(seed.Bytes())
	f.Add([]byte("\xff\xff\xff\xff"))
	files := newHome(f, nil).Files().FS
	f.Fuzz(func(t *testing.T, data []byte) {
		moved := new(atomic.Int64)
		if serve(newWire(t.Context(), bytes.NewReader(data), io.Discard), &localSource{files, moved}, func(message) (bool, error) { return false, nil }) == nil {
			t.Error("the end of the input was not an error")
		}
		source := &wireSource{w: newWire(t.Context(), bytes.NewReader(data), io.Discard), moved: moved}
		if file, _, err := source.Open("format"); err == nil {
			if n, _ := file.ReadAt(make([]byte, 100), 0); n > len(data) {
				t.Errorf("%d bytes were read from %d", n, len(data))
			}
		}
	})
}
