package anchor_test

import (
	"bytes"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
)

func FuzzParseCheckpoint(f *testing.F) {
	made := must(anchor.Create(f.Context(), anchortest.NewRepo(f, "a").Add("s", "one").Repo))
	saved := must(made.MarshalJSON())
	f.Add(made.Note())
	f.Add(saved)
	f.Add(bytes.Replace(saved, []byte(`"proof":[`), []byte(`"proof":[1,`), 1))
	f.Fuzz(func(t *testing.T, saved []byte) {
		kept, err := anchor.ParseCheckpoint(saved)
		if err != nil {
			return
		}
		if again, err := anchor.ParseCheckpoint(must(kept.MarshalJSON())); err != nil || !bytes.Equal(again.Note(), kept.Note()) {
			t.Errorf("%q is not read back as it is written: %v", saved, err)
		}
	})
}
