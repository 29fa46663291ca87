package store

import (
	"context"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/testkit/crashfs"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

var rigOptions = Options{Key: keys.FromSeed([32]byte{7}), PackLimit: 2048, FrameLimit: 1024}

// rig is a repository on a crashable disk, whose steps fail the test on an error.
// Tests that need only the exported API use package storetest instead.
type rig struct {
	*Store
	t  testing.TB
	fs *crashfs.FS
}

func newRig(t testing.TB) rig {
	fs := crashfs.New()
	s, err := InitFS(fs, InitOptions{Options: rigOptions})
	l := rig{s, t, fs}
	l.ok(err)
	return l
}

func openRig(t testing.TB, fs *crashfs.FS) rig {
	s, err := OpenFS(fs, rigOptions)
	l := rig{s, t, fs}
	l.ok(err)
	return l
}

func (l rig) ok(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func (l rig) add(shard, text string, attachments ...string) objects.ID {
	l.t.Helper()
	event := Event{Body: Text([]byte(text))}
	for _, content := range attachments {
		blob, err := l.PutBlob("file", strings.NewReader(content))
		l.ok(err)
		event.Blobs = append(event.Blobs, blob)
	}
	ids, err := l.Append(shard, event)
	l.ok(err)
	return ids[0]
}

func (l rig) verdictOn(shard string) *verdict.Shard {
	l.t.Helper()
	report, err := l.Fsck(context.Background(), VerifyOptions{Shards: []string{shard}})
	l.ok(err)
	return report.Shards[0]
}

func (l rig) sound(shard string) *verdict.Shard {
	l.t.Helper()
	r := l.verdictOn(shard)
	if r.Status != verdict.OK {
		l.t.Fatalf("%s: %+v", r.Status, r.Findings)
	}
	return r
}

// edit changes a file durably, as damage or a forger would.
func (l rig) edit(name string, change func([]byte) []byte) {
	l.t.Helper()
	l.ok(disk.WriteFile(l.fs, name, change(l.fs.Files()[name])))
}
