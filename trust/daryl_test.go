package trust_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/foreign/daryl"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/trust"
)

func sample(t *testing.T, name string) []byte {
	return must(os.ReadFile(testenv.Conformance(t, "daryl", name)))
}

func TestDarylsSamples(t *testing.T) {
	var cases []struct {
		File, Kind, Dir, Output string
		Daryl                   any
		Input                   json.RawMessage
		RouteTime               string `json:"route_timestamp"`
	}
	storetest.Check(t, json.Unmarshal(sample(t, "samples/cases.json"), &cases))
	checked := 0
	for _, c := range cases {
		var r *trust.Result
		switch file := sample(t, c.File); c.Kind {
		case "receipt":
			r = must(trust.VerifyReceipt(t.Context(), file, trust.VerifyOptions{Storage: must(daryl.Open(testenv.Conformance(t, "daryl", c.Dir)))}))
		case "attestation":
			r = must(trust.VerifyAttestation(t.Context(), file, data(string(c.Input), c.Output), trust.VerifyOptions{}))
		case "dispatch":
			r = must(trust.VerifyDispatch(t.Context(), file, trust.ChainOptions{RouteTime: c.RouteTime, Receipt: sample(t, "samples/receipt-signed.json")}))
		default:
			continue
		}
		sound := c.Daryl == "INTACT" || c.Daryl == "VALID"
		if checked++; string(r.Status) != c.Daryl || r.OK != sound || sound && (r.Storage+r.Data+r.Chain == "" || len(r.Unbound) == 0) {
			t.Errorf("%s: %+v", c.File, r)
		}
	}
	if checked != 9 {
		t.Errorf("checked %d samples", checked)
	}
}

func TestWhatDarylLeavesUnbound(t *testing.T) {
	signed := sample(t, "samples/receipt-signed.json")
	key := keys.Public(sample(t, "samples/keys/greenhouse_bot.pub"))
	r := must(trust.VerifyReceipt(t.Context(), signed, trust.VerifyOptions{Keys: []keys.Public{key}}))
	if !r.OK || r.Trust != trust.TrustPinned || !slices.Equal(r.Unbound, []string{"dispatch_hash", "routing_hash"}) {
		t.Errorf("%+v", r)
	}
	expect(t, sample(t, "samples/receipt.json"), key, nil, trust.Untrusted, "")
	expect(t, signed, keys.Generate().Public(), nil, trust.Untrusted, "")
	if must(trust.VerifyDispatch(t.Context(), sample(t, "samples/dispatch.json"), trust.ChainOptions{RouteTime: "2026-03-01T10:00:06+00:00"})).OK {
		t.Error("another route time passed")
	}

	imported := anchortest.NewRepo(t, "a")
	expect(t, signed, key, imported, trust.Intact, trust.ShardMissing)
	source := must(must(daryl.Open(testenv.Conformance(t, "daryl", "clean", "sessions"))).Source(t.Context(), verify.Options{}, false))
	must(source.Import(t.Context(), imported.Engine))
	expect(t, signed, key, imported, trust.Intact, trust.Confirmed)
	must(upkeep.UpdateRef(t.Context(), imported.Engine, "sessions", "sessions~1", upkeep.Truncation{Allow: true, Reason: "test"}))
	expect(t, signed, key, imported, trust.Intact, trust.Diverged)
}
