package daryl

import (
	"testing"

	"github.com/dsmlog/dsm/objects"
)

func TestAnImportedShardGetsANameThatWindowsTakes(t *testing.T) {
	for _, id := range []string{"con", "nul.txt", "a."} {
		name := nativeName(id, nil)
		if objects.CheckNewShardName(name) != nil || nativeName(id, []string{name}) != name || nativeName(id, []string{id}) != id {
			t.Errorf("%q becomes %q, or a second import goes elsewhere", id, name)
		}
	}
}
