// Package recordtest holds the set-up and checks that tests of recorders share.
package recordtest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// Shard is where the tests record.
const Shard = "sessions"

// Trail is a repository on disk. The environment leads child processes to it.
type Trail struct {
	*store.Store
	t    *testing.T
	home string
}

// New returns an empty trail. It moves the home directory, so build dsm first.
func New(t *testing.T) *Trail {
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "AppData"} {
		t.Setenv(name, home)
	}
	t.Setenv("DSM_KEY_DIR", filepath.Join(home, "keys"))
	t.Setenv("DSM_DATA_DIR", filepath.Join(home, "trail"))
	s, err := store.Init(store.InitDir(""), store.InitOptions{})
	storetest.Check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return &Trail{s, t, home}
}

// Recorder returns a recorder that fails the test on a warning, unless options take those.
func (tr *Trail) Recorder(options record.Options) *record.Recorder {
	if options.Shard = Shard; options.Warn == nil {
		options.Warn = func(err error) { tr.t.Errorf("warning: %v", err) }
	}
	r := record.NewRecorder(options)
	tr.t.Cleanup(func() { _ = r.Close() })
	return r
}

// Break makes the repository unwritable until mend is called, even for root and
// for a handle that is open.
func (tr *Trail) Break() (mend func()) {
	packs, away := filepath.Join(tr.Dir(), "packs"), filepath.Join(tr.home, "away")
	storetest.Check(tr.t, os.Rename(packs, away))
	storetest.Check(tr.t, os.WriteFile(packs, nil, 0o600))
	return func() {
		storetest.Check(tr.t, os.Remove(packs))
		storetest.Check(tr.t, os.Rename(away, packs))
	}
}

// Records checks the whole repository, and returns the shard's records.
func (tr *Trail) Records() (records []*objects.Record) {
	tr.t.Helper()
	report, err := tr.Reader().Fsck(context.Background(), verify.Options{})
	if err != nil || report.Status != verdict.OK {
		tr.t.Fatalf("fsck: %+v, %v", report, err)
	}
	for r, err := range tr.Log("", chain.Query{}) {
		if storetest.Check(tr.t, err); r.Shard == Shard {
			records = append(records, r)
		}
	}
	return records
}

// Expect requires the shard to read as steps, and returns its records. An intent
// reads "intent ACTION" and a result as its outcome. An entry with a link ends
// in "<" and the index of what it links to.
func (tr *Trail) Expect(steps ...string) []*objects.Record {
	tr.t.Helper()
	records := tr.Records()
	var got []string
	for _, r := range records {
		step := r.Type
		switch r.Type {
		case shape.TypeIntent:
			step += " " + shape.ParseIntent(r.Content).Action
		case shape.TypeResult:
			step = shape.ParseResult(r.Content).Outcome
		}
		for _, link := range r.Links {
			step += fmt.Sprintf("<%d", slices.IndexFunc(records, func(r *objects.Record) bool { return r.ID == link }))
		}
		got = append(got, step)
	}
	if !slices.Equal(got, steps) {
		tr.t.Fatalf("the trail is\n     %q\nwant %q", got, steps)
	}
	return records
}

// ByName is a gate that denies the action "rm" and holds the action "pay".
func ByName(_ record.Composer, _ string, a record.Action, _ objects.ID) (record.Decision, error) {
	switch a.Name {
	case "rm":
		return record.Decision{Outcome: shape.Denied, Reason: "no removing", Detail: []byte(`{"rule":1}`)}, nil
	case "pay":
		return record.Decision{Outcome: shape.Paused, Reason: "ask first"}, nil
	}
	return record.Decision{}, nil
}
