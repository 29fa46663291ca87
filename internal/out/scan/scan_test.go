package scan

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
)

// A part travels as text from the plan to a task, and must arrive the same.
func FuzzPart(f *testing.F) {
	f.Add([]byte(`{"schema_version":"dsm.scan.v1","repository":"r","copies":["c"],"shards":[{"shard_id":"a","entries":3}],"since":1,"reached":{}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		p, err := ParsePart(line)
		if err != nil {
			if !errors.Is(err, fault.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		sent, _ := json.Marshal(p)
		p, err = ParsePart(sent)
		if again, _ := json.Marshal(p); err != nil || !bytes.Equal(again, sent) {
			t.Fatalf("%s arrives as %s (%v)", sent, again, err)
		}
	})
}
