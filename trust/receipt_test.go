package trust_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/trust"
)

func issue(t *testing.T, r *anchortest.Repo, rev string) []byte {
	t.Helper()
	return must(trust.IssueReceipt(t.Context(), r.Repo, rev, trust.ReceiptOptions{}))
}

// expect checks a receipt under a key and, unless in is nil, against storage.
func expect(t *testing.T, receipt []byte, key keys.Public, in *anchortest.Repo, status, storage trust.Status) {
	t.Helper()
	options := trust.VerifyOptions{Keys: []keys.Public{key}}
	if in != nil {
		options.Storage = trust.StorageOf(in.Repo)
	}
	r := must(trust.VerifyReceipt(t.Context(), receipt, options))
	if r.Status != status || r.Storage != storage || r.OK != (status == trust.Intact && (in == nil || storage == trust.Confirmed)) {
		t.Errorf("got %s %s (%q), want %s %s", r.Status, r.Storage, r.Details, status, storage)
	}
}

func TestReceiptsAcrossTilesAndCheckpoints(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("s", make([]string, 600)...)
	must(anchor.Create(t.Context(), r.Repo))
	r.Add("s", make([]string, 200)...)
	for _, seq := range []int{0, 255, 256, 511, 512, 599, 600, 767, 768, 799} {
		receipt := issue(t, r, fmt.Sprint("s@", seq))
		if expect(t, receipt, r.Key, nil, trust.Intact, ""); bytes.Contains(receipt, []byte(`"content\":\"\"`)) || len(receipt) > 4<<10 {
			t.Errorf("it holds the body, or is large: %s", receipt)
		}
	}
}

func TestAReceiptPrefersTheCheckpointWithEvidence(t *testing.T) {
	r, options := anchored(t)
	must(anchor.Create(t.Context(), r.Add("s", "four").Repo))
	for rev, want := range map[string]trust.Status{"s@2": trust.Intact, "s@3": trust.Untrusted} {
		if result := must(trust.VerifyReceipt(t.Context(), issue(t, r, rev), options)); result.Status != want {
			t.Errorf("%s: %s %q", rev, result.Status, result.Details)
		}
	}
}

func TestStorage(t *testing.T) {
	r := anchortest.NewRepo(t, "a")
	empty, one := r.Copy(), r.Add("s", "one").Copy()
	two := r.Add("s", "two").Copy()
	receipt := issue(t, r.Add("s", "three"), "s@1")
	expect(t, receipt, r.Key, r, trust.Intact, trust.Confirmed)
	expect(t, receipt, r.Key, empty, trust.Intact, trust.ShardMissing)
	expect(t, receipt, r.Key, one, trust.Intact, trust.EntryMissing)
	expect(t, receipt, r.Key, one.Add("s", "other"), trust.Intact, trust.HashMismatch)
	expect(t, receipt, r.Key, two, trust.Intact, trust.Diverged)

	edited := r.Copy()
	pack := filepath.Join(edited.Engine.Dir(), "packs", "s", "open.pack")
	storetest.Check(t, os.WriteFile(pack, bytes.Replace(must(os.ReadFile(pack)), []byte(`"two"`), []byte(`"Two"`), 1), 0o600))
	if result := must(trust.VerifyReceipt(t.Context(), receipt, trust.VerifyOptions{Storage: trust.StorageOf(edited.Repo)})); result.OK {
		t.Error("an edited entry was confirmed")
	}
	if _, err := trust.IssueReceipt(t.Context(), edited.Repo, "s@2", trust.ReceiptOptions{}); !errors.Is(err, repo.ErrDamaged) {
		t.Errorf("issuing over damage: %v", err)
	}
}

func TestAReceiptOutlivesErasureAndPruning(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("s", "one", "two")
	receipt := issue(t, r, "s@0")
	must(seal.Erase(t.Context(), r.Repo, seal.EraseOptions{Shard: "s", Grep: "one", Reason: "test"}))
	expect(t, receipt, r.Key, r, trust.Intact, trust.Confirmed)
	expect(t, issue(t, r, "s@0"), r.Key, r, trust.Intact, trust.Confirmed)
	if _, err := trust.IssueReceipt(t.Context(), r.Repo, "s@0", trust.ReceiptOptions{WithBody: true}); !errors.Is(err, repo.ErrNotFound) {
		t.Errorf("with an erased body: %v", err)
	}
	must(seal.Seal(t.Context(), r.Repo, "s", seal.Options{ArchiveDir: t.TempDir(), Prune: true}))
	expect(t, receipt, r.Key, r, trust.Intact, trust.Confirmed)
}

func TestATruncationContradictsAnEarlierReceipt(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("s", "one", "two")
	kept, cut := issue(t, r, "s@0"), issue(t, r, "s@1")
	must(upkeep.UpdateRef(t.Context(), r.Engine, "s", "s@0", upkeep.Truncation{Allow: true, Reason: "test"}))
	expect(t, cut, r.Key, r, trust.Intact, trust.EntryMissing)
	expect(t, kept, r.Key, r, trust.Intact, trust.Diverged)
	expect(t, issue(t, r, "s@0"), r.Key, r, trust.Intact, trust.Confirmed)
}

func TestReceiptsAndRotation(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("s", "one")
	before := issue(t, r, "s")
	successor, _, err := r.Engine.RotateKey(t.Context(), "", "")
	storetest.Check(t, err)
	after := issue(t, r, "s")
	expect(t, after, successor, nil, trust.Intact, "")
	expect(t, after, r.Key, nil, trust.Untrusted, "")
	expect(t, after, r.Key, r, trust.Intact, trust.Confirmed)
	expect(t, before, successor, r, trust.Intact, trust.Confirmed)
}

func TestAWritersReceipt(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("theirs", "by the admin")
	key, _, err := r.Engine.AddKey(store.KeyGrant{Agent: "bot", Shards: []string{"s"}})
	storetest.Check(t, err)
	bot := r.As("bot").Add("s", "one", "two")
	if _, err := trust.IssueReceipt(t.Context(), bot.Repo, "s", trust.ReceiptOptions{}); !errors.Is(err, repo.ErrRefused) {
		t.Fatalf("before any checkpoint: %v", err)
	}
	must(anchor.Create(t.Context(), r.Repo))
	receipt := issue(t, bot, "s")
	expect(t, receipt, key, nil, trust.Intact, "")
	expect(t, receipt, r.Key, nil, trust.Intact, "")
	expect(t, issue(t, bot, "theirs"), r.Key, nil, trust.Untrusted, "")

	doc := decode(t, receipt)
	doc["issuer_agent_id"] = "a"
	expect(t, resign(doc, "receipt_hash", must(bot.Engine.Signer())), r.Key, r, trust.Untrusted, trust.Confirmed)

	must(r.Engine.RevokeKey(t.Context(), "bot", "stolen", "s@0"))
	expect(t, receipt, r.Key, r, trust.Untrusted, trust.HashMismatch)
	if _, err := trust.IssueReceipt(t.Context(), r.Repo, "s@1", trust.ReceiptOptions{}); err == nil {
		t.Error("a thief's entry got a receipt")
	}
}

func TestAPolicysLogKeyActsAsAGivenKey(t *testing.T) {
	r := anchortest.NewRepo(t, "a").Add("s", "one")
	options := trust.VerifyOptions{Policy: must(anchor.ParsePolicy([]byte("log " + must(anchor.LogKey(r.Repo)) + "\nquorum none")))}
	receipt := issue(t, r, "s")
	if result := must(trust.VerifyReceipt(t.Context(), receipt, options)); !result.OK || result.Trust != trust.TrustPinned {
		t.Errorf("the issuer's: %s, trust %s", result.Status, result.Trust)
	}
	doc := decode(t, receipt)
	doc["task_description"] = "another task"
	if result := must(trust.VerifyReceipt(t.Context(), resign(doc, "receipt_hash", keys.Generate()), options)); result.Status != trust.Untrusted {
		t.Errorf("signed again by a stranger: %s", result.Status)
	}
	covered := `"entry_hash":"` + doc["entry_hash"].(string) + `","entry_id":"","issuer_agent_id":"a","receipt_id":"","shard_entry_count":1,` +
		`"shard_id":"s","shard_tip_hash":"","task_description":"another task","timestamp":""`
	daryls := fmt.Appendf(nil, `{%s,"receipt_hash":"%x"}`, covered, sha256.Sum256([]byte("{"+covered+"}")))
	if result := must(trust.VerifyReceipt(t.Context(), daryls, options)); result.Status != trust.Untrusted {
		t.Errorf("written again in Daryl's form: %s", result.Status)
	}
}

func TestABusyRepositoryGivesAReceiptWithBothKindsOfEvidence(t *testing.T) {
	authority, roots := anchortest.StartAuthority(t)
	w, r := anchortest.StartWitness(t, "w"), anchortest.NewRepo(t, "a").Add("s", "one")
	w.Register(must(anchor.LogKey(r.Repo)))
	policy := must(anchor.ParsePolicy([]byte(w.Line() + "quorum w")))
	must(anchor.Witness(t.Context(), r.Repo, anchor.WitnessOptions{Policy: policy}))
	must(anchor.Create(t.Context(), r.Add("s", "two").Repo))
	must(anchor.Timestamp(t.Context(), r.Add("s", "three").Repo, anchor.TimestampOptions{URL: authority.URL, Roots: roots}))
	if result := must(trust.VerifyReceipt(t.Context(), issue(t, r, "s@0"), trust.VerifyOptions{Policy: policy, Roots: roots})); !result.OK {
		t.Errorf("%s %q", result.Status, result.Details)
	}
}

func TestAReceiptCanBeIssuedToMeetAPolicy(t *testing.T) {
	up, down, r := anchortest.StartWitness(t, "up"), anchortest.StartWitness(t, "down"), anchortest.NewRepo(t, "a").Add("s", "one")
	up.Register(must(anchor.LogKey(r.Repo)))
	down.Register(must(anchor.LogKey(r.Repo)))
	both := must(anchor.ParsePolicy([]byte(up.Line() + down.Line() + "group both all up down\nquorum both")))
	must(anchor.Witness(t.Context(), r.Repo, anchor.WitnessOptions{Policy: both}))
	must(anchor.Witness(t.Context(), r.Add("s", "two").Repo, anchor.WitnessOptions{Policy: must(anchor.ParsePolicy([]byte(up.Line() + "quorum up")))}))

	receipt := must(trust.IssueReceipt(t.Context(), r.Repo, "s@0", trust.ReceiptOptions{Policy: both}))
	if result := must(trust.VerifyReceipt(t.Context(), receipt, trust.VerifyOptions{Policy: both})); !result.OK {
		t.Errorf("%s %q", result.Status, result.Details)
	}
	for _, options := range []trust.ReceiptOptions{{Policy: both}, {Roots: x509.NewCertPool()}} {
		if _, err := trust.IssueReceipt(t.Context(), r.Repo, "s@1", options); !errors.Is(err, repo.ErrRefused) {
			t.Errorf("with no such evidence: %v", err)
		}
	}
}
