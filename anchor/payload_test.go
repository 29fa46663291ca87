package anchor_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/testkit/anchortest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/internal/testkit/testenv"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

func decide(r *anchortest.Repo, metadata any) string {
	return must(memory.Add(r.Repo, "", memory.Claim{Kind: memory.Decision, Statement: "secret plan", Source: "secret-bot", Metadata: metadata})).String()
}

func TestAPayloadHoldsOnlyWhatIsAllowed(t *testing.T) {
	r, input := anchortest.NewRepo(t, "a"), objects.Sum([]byte("input")).String()
	id := decide(r, map[string]any{"input_context_hash": input, "validation_status": "accepted_for_audit", "agent_id": "secret-é", "prompt": "secret"})
	p := must(anchor.Export(t.Context(), r.Repo, id))
	text := must(json.Marshal(p))
	audited := fmt.Sprintf("dsm audit v1\n%s\nagent_memory\n1\n%s\n", must(r.Engine.Reader().Identity()).ID, merkle.Leaf(must(objects.ParseID(id))))
	if strings.Contains(string(text), "secret") || p.DecisionHash != id || p.InputContextHash != input || p.ValidationStatus != "accepted_for_audit" ||
		p.AgentIDHash != objects.Sum([]byte(`"secret-\u00e9"`)).String() || p.AuditHash != objects.Sum([]byte(audited)).String() {
		t.Errorf("%s", text)
	}

	must(anchor.Create(t.Context(), r.Add("agent_memory", make([]string, 600)...).Repo))
	storetest.Check(t, must(anchor.ParsePayload(text)).Confirm(t.Context(), r.Repo))
	if p.DecisionKind = "other"; !errors.Is(p.Confirm(t.Context(), r.Repo), repo.ErrDamaged) {
		t.Error("a changed payload was confirmed")
	}
}

func TestFreeTextIsNotExported(t *testing.T) {
	r := anchortest.NewRepo(t, "a")
	for _, field := range []string{"input_context_hash", "raw_output_hash", "validation_status", "decision_kind"} {
		for _, value := range []any{"v1:a secret prompt", []string{"secret"}} {
			if _, err := anchor.Export(t.Context(), r.Repo, decide(r, map[string]any{field: value})); !errors.Is(err, repo.ErrRefused) {
				t.Errorf("%s = %q: %v", field, value, err)
			}
		}
	}
}

func TestDarylsPayloadHashesAlike(t *testing.T) {
	var sample struct {
		Source struct {
			AgentID string `json:"agent_id"`
		}
		Payload json.RawMessage
		Hash    objects.ID `json:"anchor_hash"`
	}
	storetest.Check(t, json.Unmarshal(must(os.ReadFile(testenv.Conformance(t, "daryl", "samples", "anchor-export.json"))), &sample))
	theirs, r := must(anchor.ParsePayload(sample.Payload)), anchortest.NewRepo(t, "a")
	ours := must(anchor.Export(t.Context(), r.Repo, decide(r, sample.Source)))
	if theirs.Hash() != sample.Hash || ours.AgentIDHash != theirs.AgentIDHash {
		t.Errorf("hash %s, agent %s", theirs.Hash(), ours.AgentIDHash)
	}
}

func FuzzParsePayload(f *testing.F) {
	r := anchortest.NewRepo(f, "a")
	f.Add(must(json.Marshal(must(anchor.Export(f.Context(), r.Repo, decide(r, nil))))))
	f.Fuzz(func(t *testing.T, file []byte) {
		var members map[string]string
		if _, err := anchor.ParsePayload(file); err == nil && (json.Unmarshal(file, &members) != nil || len(members) != 11) {
			t.Errorf("%s passed", file)
		}
	})
}
