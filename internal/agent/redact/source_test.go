package redact

import (
	"bytes"
	"flag"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

var (
	corpus = flag.String("corpus", "", "folders of source code to measure, as a list of paths; the default is Go's own parser and type checker")
	show   = flag.Int("show", 0, "print this many of the hidden values of each changed file")
)

const sourceFiles text.WordList = " .go .py .js .mjs .cjs .ts .mts .cts .jsx .tsx .json .md .yml .yaml .toml .cfg .sh .c .h .s .mod .sum "

// TestOrdinarySourceStays sends each file as the arguments of a Write.
func TestOrdinarySourceStays(t *testing.T) {
	folders := filepath.SplitList(*corpus)
	if len(folders) == 0 {
		folders = []string{filepath.Join(goSource(t), "go")}
	}
	for _, folder := range folders {
		var files, changed, withKeys int
		err := filepath.WalkDir(folder+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || !sourceFiles.Has([]byte(filepath.Ext(path))) {
				return err
			}
			content, err := os.ReadFile(path)
			args := writeOf(content)
			files++
			if _, secrets := (Redactor{}).Apply(args); secrets > 0 {
				changed++
				if len(Redactor{}.privateKeys(nil, content)) > 0 {
					withKeys++
				}
				report(t, path, args, secrets)
			}
			return err
		})
		if err != nil || files == 0 {
			t.Fatalf("%s: %d files, %v", folder, files, err)
		}
		t.Logf("%s: %d of %d files changed (%.2f%%), of which %d hold a private key", folder, changed, files, 100*float64(changed)/float64(files), withKeys)
		if changed*200 >= files {
			t.Errorf("%s: 0.5%% or more were changed", folder)
		}
	}
}

func report(t *testing.T, path string, args []byte, secrets int) {
	if *show == 0 {
		return
	}
	t.Logf("%s: %d", path, secrets)
	edits := Redactor{}.find(args, 0)
	for _, e := range edits[:min(len(edits), *show)] {
		before := args[max(0, e.start-40):e.start]
		before = before[bytes.LastIndex(before, []byte(`\n`))+1:]
		t.Logf("\t%s«%.50s»%.12s", before, args[e.start:e.end], args[e.end:])
	}
}

func BenchmarkWrite(b *testing.B) {
	content, err := os.ReadFile(filepath.Join(goSource(b), "net", "http", "server.go"))
	if err != nil {
		b.Fatal(err)
	}
	args := writeOf(content)
	b.SetBytes(int64(len(args)))
	for b.Loop() {
		Redactor{}.Apply(args)
	}
}

func writeOf(content []byte) []byte {
	return append(jsonx.Quote([]byte(`{"file_path":"file","content":`), content), '}')
}

func goSource(tb testing.TB) string {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		tb.Fatal(err)
	}
	return filepath.Join(strings.TrimSpace(string(root)), "src")
}
