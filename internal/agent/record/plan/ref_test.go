package plan

import (
	"strings"
	"testing"

	"github.com/dsmlog/dsm/objects"
)

// A name that is read is written so that it names the same entry.
func FuzzRef(f *testing.F) {
	f.Add(objects.Sum(nil).String())
	f.Add(spooledPrefix + "1767323045000006:" + strings.Repeat("aB", len(Digest{})))
	f.Fuzz(func(t *testing.T, text string) {
		var ref, again Ref
		if ref.UnmarshalText([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalText([]byte(ref.String())); err != nil || again != ref || ref.Time != 0 && !ref.ID.IsZero() {
			t.Errorf("%+v reads back as %+v, %v", ref, again, err)
		}
	})
}
