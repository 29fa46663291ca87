package blame

import "testing"

func FuzzRange(f *testing.F) {
	for _, given := range []string{"1,2", "2,+5", "3,", ",2", "3,1", "+1, +1", "9"} {
		f.Add(given)
	}
	f.Fuzz(func(t *testing.T, given string) {
		r, err := ParseRange(given, File{Text: []byte("a\nb\nc")})
		if err == nil && (r.First < 0 || r.First > 3 || r.Last != 0 && r.Last < r.First) {
			t.Fatalf("%q is read as %v", given, r)
		}
	})
}
