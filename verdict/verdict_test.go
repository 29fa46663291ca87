package verdict_test

import (
	"encoding/json"
	"testing"

	"github.com/dsmlog/dsm/verdict"
)

func TestGravestStatusWinsInAnyOrder(t *testing.T) {
	rising := []verdict.Status{
		verdict.OK, verdict.Unpinned, verdict.Untrusted, verdict.ChainBroken, verdict.Tampered, verdict.Unsupported,
	}
	for i, first := range rising {
		for j, second := range rising {
			report := verdict.New(verdict.TrustPinned, "")
			report.Fail(first, verdict.Finding{})
			report.Add(&verdict.Shard{Status: second})
			if report.Status != rising[max(i, j)] || report.OK() != (i+j == 0) {
				t.Errorf("%s then %s gives %s", first, second, report.Status)
			}
		}
	}
}

func TestUnknownStatusNeverPasses(t *testing.T) {
	for _, unknown := range []verdict.Status{"", "LATER"} {
		if verdict.OK.Worse(unknown) == verdict.OK || unknown.Worse(verdict.OK) == verdict.OK {
			t.Errorf("%q passes", unknown)
		}
	}
}

func TestFindingsAreBoundedButAllCount(t *testing.T) {
	shard := verdict.NewShard("a", verdict.TrustPinned)
	if shard.Note(verdict.Finding{}); shard.Status != verdict.OK {
		t.Error("a note failed the shard")
	}
	for range 1000 {
		shard.Fail(verdict.Untrusted, verdict.Finding{})
	}
	shard.Fail(verdict.Tampered, verdict.Finding{})
	if len(shard.Findings) != 101 || shard.Findings[100].Code != "more_findings" || shard.Status != verdict.Tampered {
		t.Errorf("%d findings, status %s", len(shard.Findings), shard.Status)
	}
}

func TestStands(t *testing.T) {
	shard := verdict.Shard{Standing: []verdict.Range{{First: 1, Last: 3}, {First: 5, Last: 5}, {First: 8, Last: 9}}}
	for seq, mark := range ".xxx.x..xx.." {
		if shard.Stands(uint64(seq)) != (mark == 'x') || new(verdict.Shard).Stands(uint64(seq)) {
			t.Errorf("wrong answer at seq %d", seq)
		}
	}
}

// Scripts depend on these keys, on empty lists not being null, and on seq 0 showing.
func TestJSONContract(t *testing.T) {
	report, shard := verdict.New(verdict.TrustPinned, "s"), verdict.NewShard("a", verdict.TrustPinned)
	shard.Fail(verdict.Tampered, verdict.Finding{Code: "c", Message: "m", Seq: new(uint64), File: "f", Line: 1})
	report.Add(shard)
	const want = `{"schema_version":"dsm.verify.v1","status":"TAMPERED","shards":[{"shard_id":"a","total_entries":0,` +
		`"verified":0,"tampered":0,"chain_breaks":0,"status":"TAMPERED","pin_status":"UNPINNED","erased":0,` +
		`"truncations":0,"unanchored_entries":0,"trust":"pinned",` +
		`"findings":[{"code":"c","message":"m","seq":0,"file":"f","line":1}],"notes":[],"standing":[]}],` +
		`"trust":"pinned","unchecked":[],"lost_events":0,"findings":[],"notes":[],"scope":"s"}`
	if got, err := json.Marshal(report); err != nil || string(got) != want {
		t.Errorf("got  %s\nwant %s\nerror %v", got, want, err)
	}
}
