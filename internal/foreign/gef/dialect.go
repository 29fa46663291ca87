// Package gef verifies, imports and writes GuardClaw's ledgers.
//
// A ledger is JSON Lines. Each line is a record, signed with Ed25519 over the
// canonical form of all its members but "signature": its signed bytes. Their
// SHA-256 is the record's chain hash, which the next record holds as
// "causal_hash". The last chain hash is the ledger's head.
package gef

import (
	"slices"

	"github.com/dsmlog/dsm/internal/base/canon"
)

// Dialect is one of the two envelopes that GuardClaw writes. Both claim
// gef_version 1.0, and a release that reads one rejects the other.
type Dialect string

const (
	// Spec is GEF-SPEC-1.0, as in GuardClaw 0.6 and 0.7: eleven members, signed
	// in RFC 8785 form.
	Spec Dialect = "spec"
	// Release08 is what the published GuardClaw 0.8 packages write. It adds a
	// session_id, has other record types, and is signed as Python's
	// json.dumps(sort_keys=True, ensure_ascii=False) spells it.
	Release08 Dialect = "0.8"
)

const version = "1.0"

var (
	specTypes = []string{
		"genesis", "agent_registration", "intent", "execution", "result", "failure",
		"delegation", "heartbeat", "tool_call", "tombstone", "admin_action",
	}
	release08Types = []string{
		"GENESIS", "INTENT", "EXECUTION", "RESULT", "FAILURE", "TOOL_CALL", "TOOL_RESULT", "DECISION",
		"OBSERVATION", "MEMORY_READ", "MEMORY_WRITE", "HANDOFF", "ERROR", "INTERRUPTED", "CUSTOM",
	}
)

// recordType returns the dialect's type of that exact name, or "".
func (d Dialect) recordType(name []byte) string {
	types := specTypes
	if d == Release08 {
		types = release08Types
	}
	if i := slices.IndexFunc(types, func(t string) bool { return t == string(name) }); i >= 0 {
		return types[i]
	}
	return ""
}

func (d Dialect) style() canon.Style {
	if d == Release08 {
		return canon.NonFinite
	}
	return canon.RFC8785
}

func (d Dialect) other() Dialect {
	if d == Release08 {
		return Spec
	}
	return Release08
}
