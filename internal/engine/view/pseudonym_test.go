package view_test

import (
	"testing"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/internal/testkit/enginetest"
)

func TestHoldsAddress(t *testing.T) {
	for want, labels := range map[bool][]string{
		true:  {"c77@example.com", "user:a.b+c@mail.example.co.uk/42", "a@example.com-42", "jörg@bücher.example", "@x a@b.io"},
		false: {"", "@", "s-12", "tool@1.2.3", "model@20240620", "@scope/pkg.js", "me@host", "billing@0", "a@b.c"},
	} {
		for _, label := range labels {
			if view.HoldsAddress(label) != want {
				t.Errorf("%q: want %v", label, want)
			}
		}
	}
}

func TestAPseudonymOutlivesACrash(t *testing.T) {
	const address = "c77@example.com"
	crashfs.Sweep[string]{
		Start: enginetest.NewRig(t).FS,
		Run: func(fs *crashfs.FS) (string, error) {
			s, err := store.OpenFS(fs, enginetest.RigOptions)
			if err != nil {
				return "", err
			}
			return s.Pseudonym(address)
		},
		Check: func(t testing.TB, fs *crashfs.FS, outcome crashfs.Outcome[string]) {
			again, err := enginetest.OpenRig(t, fs).Pseudonym(address)
			if err != nil || !view.IsPseudonym(again) || outcome.Err == nil && again != outcome.State {
				t.Fatalf("%q, then %q, error %v", outcome.State, again, err)
			}
		},
	}.Crash(t)
}
