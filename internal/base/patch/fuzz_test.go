package patch

import (
	"reflect"
	"slices"
	"strings"
	"testing"
)

// What parses is written back as the same hunks.
func FuzzParse(f *testing.F) {
	f.Add("--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@ heading\n a\n-b\n+c\n\\ No newline at end of file\n")
	f.Add("@@ -0,0 +1 @@\n+a\r\n@@ -9 +9,0 @@\n-\n")
	f.Fuzz(func(t *testing.T, diff string) {
		hunks, ok := Parse(diff)
		if !ok {
			return
		}
		if again, ok := Parse(Unified("f", "f", hunks)); !ok || !reflect.DeepEqual(again, hunks) {
			t.Errorf("%+v reads back as %+v, %t", hunks, again, ok)
		}
	})
}

// The diff of any two texts, once written and read, leads from the one to the other.
func FuzzDiffApplies(f *testing.F) {
	f.Add("a\nb\nc\nd\ne\nf\ng\nh\ni\n", "x\nb\nc\nd\ne\nf\ng\nh\ni", "a b\n@@ -1 +1 @@ ")
	f.Add("", "\\ x\n--- a\r\n", "f")
	f.Fuzz(func(t *testing.T, before, after, path string) {
		was, is := Lines(before), Lines(after)
		diff := Unified(path, path, Hunks(was, is, Edits(was, is)))
		hunks, ok := Parse(diff)
		for _, h := range slices.Backward(hunks) {
			old := h.Side(Added)
			if h.Old+len(old) > len(was) || !slices.Equal(was[h.Old:h.Old+len(old)], old) {
				t.Fatalf("%q does not fit", diff)
			}
			was = slices.Replace(was, h.Old, h.Old+len(old), h.Side(Removed)...)
		}
		if got := strings.Join(was, ""); !ok || got != after {
			t.Errorf("%q gives %q, %t", diff, got, ok)
		}
	})
}
