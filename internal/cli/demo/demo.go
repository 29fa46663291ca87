// Package demo is the tour behind "dsm demo". It works on a real repository in
// a temporary directory, and fails if a verdict is not the one it announces.
package demo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const shard = "support"

// Screen shows what the demo finds.
type Screen interface {
	Say(format string, args ...any)
	Entry(*objects.Record)
	Verdict(*verdict.Report) error
	Explanation(*memory.Explanation)
}

type step struct {
	title string
	run   func(*tour, context.Context) error
}

var steps = []step{
	{"An agent handles a refund. Each action is signed and chained (dsm append, dsm log).", (*tour).record},
	{"Anyone with the public key can check the trail offline (dsm verify --key).", (*tour).verifyIntact},
	{"Someone changes one byte on disk, inside the refund.", (*tour).alter},
	{"The same check now fails, and says where.", (*tour).verifyAltered},
	{"In another shard, the agent records why it refunds (dsm memory fact, inference, decision).", (*tour).decide},
	{"Later, anyone can ask what the decision rested on (dsm memory explain).", (*tour).explain},
}

type tour struct {
	Screen
	dir      string
	store    *store.Store
	key      keys.Public
	target   int64 // an offset in the pack that lies inside the refund
	decision objects.ID
}

// Run gives the tour. Unless keep is set, it leaves nothing behind.
func Run(ctx context.Context, screen Screen, keep bool) error {
	return InTemporaryFolder(keep, func(root string) error { return run(ctx, screen, root, keep) })
}

func run(ctx context.Context, screen Screen, root string, keep bool) (err error) {
	t := &tour{Screen: screen, dir: filepath.Join(root, ".dsm")}
	keyDir := filepath.Join(root, "keys")
	if err := disk.MakePrivateRoot(t.dir); err != nil {
		return err
	}
	// Not by its path, which would leave a mark in the user's configuration folder.
	if t.store, err = store.InitFS(disk.Dir(t.dir), store.InitOptions{Options: store.Options{KeyDir: keyDir}, Origin: "demo"}); err != nil {
		return err
	}
	defer t.store.Close()
	if t.key, err = t.store.CurrentKey(); err != nil {
		return err
	}
	for i, s := range steps {
		t.Say("%d. %s\n", i+1, s.title)
		if err := s.run(t, ctx); err != nil {
			return err
		}
		t.Say("")
	}
	if keep {
		t.Say("Kept. To go on with it:\n  export DSM_DATA_DIR=%q DSM_KEY_DIR=%q", t.dir, keyDir)
	} else {
		t.Say("To start a trail of your own: dsm init && dsm append notes 'first entry'")
	}
	return nil
}

func (t *tour) pack() string { return filepath.Join(t.dir, "packs", shard, "open.pack") }

func (t *tour) record(context.Context) error {
	const refund = 2
	trail := []struct{ kind, content string }{
		{"message", `{"from":"customer","text":"Order 1042 arrived broken."}`},
		{"lookup", `{"order":1042,"paid":"49.00 EUR"}`},
		refund: {"refund", `{"order":1042,"amount":"49.00 EUR"}`},
		{"message", `{"from":"agent","text":"Your refund is on its way."}`},
	}
	var before int64
	for i, action := range trail {
		event := store.Event{Type: action.kind, SessionID: "ticket-7", Source: "support-agent", Body: store.Text([]byte(action.content))}
		if _, err := t.store.Append(shard, event); err != nil {
			return err
		}
		info, err := os.Stat(t.pack())
		if err != nil {
			return err
		}
		if i == refund {
			t.target = (before + info.Size()) / 2
		}
		before = info.Size()
	}
	return t.log(shard)
}

func (t *tour) log(shard string) error {
	for record, err := range t.store.Log(shard, chain.Query{}) {
		if err != nil {
			return err
		}
		t.Entry(record)
	}
	return nil
}

func (t *tour) alter(context.Context) error {
	data, err := os.ReadFile(t.pack())
	if err != nil {
		return err
	}
	was := data[t.target]
	data[t.target] ^= 1
	t.Say("packs/%s/open.pack, byte %d: %#02x becomes %#02x", shard, t.target, was, data[t.target])
	return os.WriteFile(t.pack(), data, 0o600)
}

func (t *tour) verifyIntact(ctx context.Context) error { return t.verify(ctx, verdict.OK) }

func (t *tour) verifyAltered(ctx context.Context) error { return t.verify(ctx, verdict.Tampered) }

// verify opens the directory afresh and with no private key, as an auditor would.
func (t *tour) verify(ctx context.Context, want verdict.Status) error {
	auditor, err := store.Open(t.dir, store.Options{})
	if err != nil {
		return err
	}
	defer auditor.Close()
	report, err := auditor.Verify(ctx, verify.Options{Keys: []keys.Public{t.key}})
	if err != nil {
		return err
	}
	if err := t.Verdict(report); err != nil {
		return err
	}
	if report.Status != want {
		return fmt.Errorf("the verdict is %s where it should be %s", report.Status, want)
	}
	return nil
}
