package fleet

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/keys"
)

// Only a line's first word is trusted, and what is read can be written and read again.
func FuzzKeys(f *testing.F) {
	f.Add(fmt.Appendf(nil, "\ufeff# laptops\r\n%[1]s laptop 7\r\n\r\n  %[1]s # runner\n", keys.FromSeed([32]byte{}).Public()))
	f.Fuzz(func(t *testing.T, text []byte) {
		list, err := ParseKeys(text)
		if err != nil {
			if !errors.Is(err, fault.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		var written strings.Builder
		for _, key := range list {
			if strings.ContainsAny(key.Machine, "\r\n") {
				t.Fatalf("the name %q has several lines", key.Machine)
			}
			fmt.Fprintf(&written, "%s # %s\n", key.Public, key.Machine)
		}
		if again, err := ParseKeys([]byte(written.String())); err != nil || !slices.Equal(again.Publics(), list.Publics()) {
			t.Fatalf("%v is read back as %v (%v)", list, again, err)
		}
	})
}
