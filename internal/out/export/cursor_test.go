package export

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// The sum is made right, so that what lies behind it is reached.
func FuzzCursor(f *testing.F) {
	f.Add([]byte(`{"schema_version":"dsm.cursor.v1","shard_id":"a","parts":[{"shard_id":"a"}],"pending":{"shard_id":"a","file":"f","offset":7}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		if summed := new(cursor); json.Unmarshal(text, summed) == nil {
			summed.Sum = summed.sum()
			text, _ = json.Marshal(summed)
		}
		c, err := parseCursor(text)
		if err != nil {
			if !errors.Is(err, fault.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		if c.Pending != nil && c.Parts[c.find(c.Pending.Shard)].Shard != c.Pending.Shard {
			t.Fatalf("%s: what is pending has no part", text)
		}
		c.Parts[0].Shard += "x"
		edited, _ := json.Marshal(c)
		if _, err := parseCursor(edited); err == nil {
			t.Fatalf("%s passes for %s", edited, text)
		}
	})
}
