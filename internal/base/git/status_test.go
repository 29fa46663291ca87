package git

import (
	"maps"
	"strings"
	"testing"
)

// A file's name is never taken for another field of git's status.
func FuzzStatusNames(f *testing.F) {
	f.Add(" a b\n160000 # branch.oid x ")
	f.Fuzz(func(t *testing.T, name string) {
		if strings.HasSuffix(name, "/") {
			return
		}
		for record, want := range map[string]Entry{
			"1 .M N... 100644 100644 100755 old staged ":              {"100644", "old", "100755"},
			"u UU N... 100644 100755 100644 120000 base ours theirs ": {"100755", "ours", "120000"},
			"? ": {Mode: NoMode},
		} {
			s := &Status{Changed: map[string]Entry{}}
			if s.take(record + name); !maps.Equal(s.Changed, map[string]Entry{name: want}) || s.Head != "" {
				t.Errorf("%q gives %+v", record+name, s)
			}
		}
	})
}
