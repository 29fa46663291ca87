package anchor

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const (
	payloadSchema  = "dsm_anchor_payload.v0"
	payloadPrivacy = "hash_only"
	payloadTarget  = "unspecified"
	maxWord        = 64
)

// Payload is a decision reduced to hashes, for publishing where its content must
// not go. It claims existence and integrity only.
type Payload struct {
	Schema           string `json:"schema_version"`
	Privacy          string `json:"privacy"`
	DecisionHash     string `json:"decision_hash"`
	InputContextHash string `json:"input_context_hash"`
	RawOutputHash    string `json:"raw_output_hash"`
	// AuditHash covers the repository's identity, the shard, and the Merkle root
	// of its entries up to and including the decision.
	AuditHash        string `json:"audit_hash"`
	ValidationStatus string `json:"validation_status"`
	DecisionKind     string `json:"decision_kind"`
	AgentIDHash      string `json:"agent_id_hash"`
	CreatedAt        string `json:"created_at"`
	ChainTarget      string `json:"chain_target"`
}

// exported is all that is read of a decision's metadata.
type exported struct {
	InputContextHash string `json:"input_context_hash"`
	RawOutputHash    string `json:"raw_output_hash"`
	ValidationStatus string `json:"validation_status"`
	DecisionKind     string `json:"decision_kind"`
	AgentID          string `json:"agent_id"`
}

// Export verifies the memory decision that rev names and returns its payload,
// which is the same whenever it is made. It needs no key and makes no network call.
func Export(ctx context.Context, r *repo.Repo, rev string) (*Payload, error) {
	s := (*store.Store)(r)
	decision, err := s.Reader().Vouch(ctx, rev)
	switch {
	case err != nil:
		return nil, err
	case decision.Type != shape.TypeDecision:
		return nil, fault.Refused("%s is of type %q, and not a decision", rev, decision.Type).WithHint("list them with: dsm log --type decision")
	case decision.Withheld:
		return nil, fault.NotFound("the body of %s is withheld from the bundle", rev)
	case decision.Erased:
		return nil, fault.NotFound("the body of %s was erased", rev)
	}
	identity, err := s.Reader().Identity()
	if err != nil {
		return nil, err
	}
	var given exported
	if json.Unmarshal(decision.Metadata, &given) != nil {
		return nil, fault.Refused("the metadata of %s repeats a name, or a field to export is not a string", rev)
	}
	var dependencies []byte
	for _, link := range decision.Links {
		dependencies = fmt.Appendf(dependencies, "%s\n", link)
	}
	p := &Payload{
		Schema: payloadSchema, Privacy: payloadPrivacy, ChainTarget: payloadTarget,
		DecisionHash:     decision.ID.String(),
		InputContextHash: cmp.Or(given.InputContextHash, objects.Sum(dependencies).String()),
		RawOutputHash:    cmp.Or(given.RawOutputHash, decision.BodyID.String()),
		AuditHash:        objects.Sum(fmt.Appendf(nil, "dsm audit v1\n%s\n%s\n%d\n%s\n", identity.ID, decision.Shard, decision.Seq+1, decision.Root)).String(),
		ValidationStatus: cmp.Or(given.ValidationStatus, "not_validated"),
		DecisionKind:     cmp.Or(given.DecisionKind, shape.TypeDecision),
		AgentIDHash:      pythonHash(cmp.Or(given.AgentID, decision.Source)).String(),
		CreatedAt:        decision.Time.Format(time.RFC3339Nano),
	}
	if err := p.check(); err != nil {
		return nil, fault.Refused("%s cannot be exported: %w", rev, err)
	}
	return p, nil
}

// pythonHash is the SHA-256 of json.dumps, sorted and without spaces.
func pythonHash(text any) objects.ID {
	spelled, _ := canon.ASCII.Marshal(text) // strings, and a struct of them, always encode
	return objects.Sum(spelled)
}

// Hash returns the value to publish.
func (p *Payload) Hash() objects.ID { return pythonHash(p) }

// check keeps free text out of every field.
func (p *Payload) check() error {
	if p.Schema != payloadSchema || p.Privacy != payloadPrivacy || p.ChainTarget != payloadTarget {
		return fmt.Errorf("schema_version, privacy and chain_target must be %s, %s and %s", payloadSchema, payloadPrivacy, payloadTarget)
	}
	for _, field := range [][2]string{
		{"decision_hash", p.DecisionHash}, {"input_context_hash", p.InputContextHash}, {"raw_output_hash", p.RawOutputHash},
		{"audit_hash", p.AuditHash}, {"agent_id_hash", p.AgentIDHash},
	} {
		if id, err := objects.ParseID(field[1]); err != nil || id.String() != field[1] {
			return fmt.Errorf("%s must be v1: and 64 hex digits", field[0])
		}
	}
	for _, field := range [][2]string{{"validation_status", p.ValidationStatus}, {"decision_kind", p.DecisionKind}} {
		if word := field[1]; word == "" || len(word) > maxWord || strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
			return fmt.Errorf("%s must be one word of at most %d letters, digits, _ and -", field[0], maxWord)
		}
	}
	if _, err := time.Parse(time.RFC3339, p.CreatedAt); err != nil {
		return fmt.Errorf("created_at must be an RFC 3339 time")
	}
	return nil
}

// ParsePayload reads a payload. One whose keys or constants are not exact, or that
// holds anything but hashes, two words and a time, gives [repo.ErrDamaged].
func ParsePayload(file []byte) (*Payload, error) {
	if _, err := jsonx.Compact(nil, file); err != nil {
		return nil, fault.Invalid("the payload is %w", err)
	}
	p := new(Payload)
	if json.Unmarshal(file, p, json.RejectUnknownMembers(true)) != nil {
		return nil, fault.Damaged("not a %s: it must be an object of exactly that form's eleven strings", payloadSchema)
	}
	if err := p.check(); err != nil {
		return nil, fault.Damaged("not a %s: %w", payloadSchema, err)
	}
	return p, nil
}

// Confirm gives [repo.ErrDamaged] unless the repository's decision exports to p.
func (p *Payload) Confirm(ctx context.Context, r *repo.Repo) error {
	own, err := Export(ctx, r, p.DecisionHash)
	if err == nil && *own != *p {
		return fault.Damaged("the repository's decision %s gives another payload", p.DecisionHash)
	}
	return err
}
