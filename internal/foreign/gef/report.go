package gef

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// The kinds of violation. The first group is GuardClaw's.
const (
	sequenceOrder     = "sequence_order"
	sequenceGap       = "sequence_gap"
	chainBreak        = "chain_break"
	schema            = "schema"
	mixedAgent        = "mixed_agent_id"
	signatureEncoding = "invalid_signature_encoding"
	invalidSignature  = "invalid_signature"
	malformedJSON     = "malformed_json"

	unsupportedVersion = "unsupported_version"
	mixedSigner        = "mixed_signer"
	mixedSession       = "mixed_session_id"
	untrustedKey       = "untrusted_key"
	headMismatch       = "head_mismatch"
	emptyLedger        = "empty_ledger"
	bundleMismatch     = "bundle_mismatch"
)

// maxListed keeps the report on a ruined ledger small. Counts stay exact.
const maxListed = 100

// Report is the verdict on a ledger. Its JSON has the keys of `guardclaw verify`
// and, from Status on, dsm's own.
type Report struct {
	Ledger        string  `json:"ledger"`
	FileMB        float64 `json:"file_mb"`
	Version       *string `json:"gef_version"`
	OriginalCount uint64  `json:"original_count"`
	FilterApplied bool    `json:"filter_applied"`
	Filter        *string `json:"filter"`
	Valid         bool    `json:"ledger_valid"`
	ChainValid    bool    `json:"chain_valid"`
	// HeadHash and HeadSequence are of the last record whose signature holds.
	HeadHash     *string `json:"chain_head_hash"`
	HeadSequence *uint64 `json:"chain_head_sequence"`
	Summary
	ViolationCount uint64      `json:"violation_count"`
	Violations     []Violation `json:"violations"`
	Seconds        float64     `json:"elapsed_seconds"`
	Rate           int64       `json:"envelopes_per_second"`
	ExportPath     *string     `json:"export_path"`
	// ExtensionAdvisory is always null: dsm reads any extension.
	ExtensionAdvisory *string `json:"extension_advisory"`

	Status  verdict.Status `json:"status"`
	Dialect Dialect        `json:"dialect,omitempty"`
	Signers []keys.Public  `json:"signers"`
	// Verified counts the records before the first violation, and BoundaryHash is
	// their head.
	Verified     uint64  `json:"verified_count"`
	BoundaryHash *string `json:"integrity_boundary_hash"`
	FirstBadLine *int64  `json:"first_bad_line"`
	KeyPinned    bool    `json:"key_pinned"`
	// KnownHeadSequence is the record that has the hash given as Options.Head.
	KnownHeadSequence *uint64   `json:"known_head_sequence"`
	WarningCount      uint64    `json:"warning_count"`
	Warnings          []Warning `json:"warnings"`
	// Scope says what the verdict does not rule out.
	Scope []string `json:"scope"`

	size int64
	// boundary and headLink are the chain hash and causal_hash of the last of Verified.
	boundary, headLink [sha256.Size]byte
	// whole is Summary without the filter.
	whole Summary
}

// Summary describes the records that a [Filter] keeps.
type Summary struct {
	Total             uint64            `json:"total_entries"`
	ValidSignatures   uint64            `json:"valid_signatures"`
	InvalidSignatures uint64            `json:"invalid_signatures"`
	Agents            []string          `json:"agents_seen"`
	Types             map[string]uint64 `json:"record_type_counts"`
	FirstTimestamp    *string           `json:"first_timestamp"`
	LastTimestamp     *string           `json:"last_timestamp"`

	agents      map[string]struct{}
	first, last []byte
}

// Violation is one defect. Its place is null when it concerns no single line.
type Violation struct {
	Line     *int64  `json:"line"`
	Sequence *uint64 `json:"at_sequence"`
	RecordID string  `json:"record_id"`
	Type     string  `json:"violation_type"`
	Detail   string  `json:"detail"`
}

// Warning is something odd that does not fail a ledger.
type Warning struct {
	Line     int64  `json:"line"`
	Sequence uint64 `json:"at_sequence"`
	Type     string `json:"warning_type"`
	Detail   string `json:"detail"`
}

func newReport() *Report {
	return &Report{
		Valid: true, ChainValid: true, Status: verdict.OK, Summary: newSummary(), whole: newSummary(),
		Violations: []Violation{}, Warnings: []Warning{}, Signers: []keys.Public{},
	}
}

func newSummary() Summary {
	return Summary{Agents: []string{}, Types: map[string]uint64{}, agents: map[string]struct{}{}}
}

// violate fails the ledger at a record, or as a whole if at is nil.
func (r *Report) violate(at *record, f *flaw) {
	r.Valid, r.ChainValid, r.Status = false, false, r.Status.Worse(statusOf(f.kind))
	if r.ViolationCount++; r.ViolationCount > maxListed {
		return
	}
	v := Violation{Type: f.kind, Detail: f.detail}
	if at != nil {
		v.Line, v.Sequence, v.RecordID = new(at.line), new(at.sequence), fmt.Sprintf("%.256s", at.id)
		if at.kind == "" {
			v.Sequence = new(r.OriginalCount) // its own may be unread
		}
		if r.FirstBadLine == nil {
			r.FirstBadLine = v.Line
		}
	}
	r.Violations = append(r.Violations, v)
}

func statusOf(kind string) verdict.Status {
	switch kind {
	case sequenceOrder, sequenceGap, chainBreak:
		return verdict.ChainBroken
	case mixedSigner, untrustedKey, mixedAgent, mixedSession:
		return verdict.Untrusted
	case unsupportedVersion:
		return verdict.Unsupported
	}
	return verdict.Tampered
}

func (r *Report) warn(at *record, kind, format string, args ...any) {
	if r.WarningCount++; r.WarningCount <= maxListed {
		r.Warnings = append(r.Warnings, Warning{at.line, at.sequence, kind, fmt.Sprintf(format, args...)})
	}
}

func (r *Report) count(at *record, filter Filter, signed bool) {
	r.OriginalCount++
	r.whole.add(at, signed)
	if filter.keeps(at) {
		r.add(at, signed)
	}
}

func (s *Summary) add(r *record, signed bool) {
	if s.Total++; signed {
		s.ValidSignatures++
	} else {
		s.InvalidSignatures++
	}
	if r.flaw != nil {
		return
	}
	s.Types[r.kind]++
	if _, seen := s.agents[string(r.agent)]; !seen && len(s.agents) < maxListed {
		s.agents[string(r.agent)] = struct{}{}
	}
	if s.last = append(s.last[:0], r.timestamp...); s.first == nil {
		s.first = slices.Clone(r.timestamp)
	}
}

func (s *Summary) finish() {
	if s.first != nil {
		s.Agents = slices.Sorted(maps.Keys(s.agents))
		s.FirstTimestamp, s.LastTimestamp = new(string(s.first)), new(string(s.last))
	}
}

func (r *Report) summarize(o Options) {
	r.finish()
	r.whole.finish()
	if r.whole.first != nil {
		r.Version = new(version)
	}
	if r.Verified > 0 {
		r.BoundaryHash = new(hex.EncodeToString(r.boundary[:]))
	}
	if text := o.Filter.String(); text != "" {
		r.Filter = &text
	}
	r.FilterApplied, r.KeyPinned = r.Total != r.OriginalCount, len(o.Keys) > 0
	r.Scope = r.scope(o)
}

func (r *Report) scope(o Options) (limits []string) {
	if o.Head == nil && !r.KeyPinned {
		limits = append(limits, "The signer was taken from the ledger, so a full re-sign with another key is not ruled out: pass --key.")
	}
	if o.Head == nil {
		limits = append(limits, "A cut tail, or a rewrite by the key's holder, is not ruled out: pass --head with a chain head kept elsewhere.")
	} else if known := r.KnownHeadSequence; known != nil && *known < *r.HeadSequence {
		limits = append(limits, fmt.Sprintf(
			"The ledger goes on past the given head (sequence %d of %d). After it, a cut tail or a rewrite by the key's holder is not ruled out.",
			*known, *r.HeadSequence))
	}
	return append(limits, "The verdict is on integrity. It does not show that what was recorded is true.")
}

// Filter narrows a report's [Summary]. Every record is checked all the same.
type Filter struct {
	// Agent keeps one agent_id, if set.
	Agent string
	// Start and End keep Start <= sequence < End, if End is set.
	Start, End uint64
}

func (f Filter) keeps(r *record) bool {
	if f == (Filter{}) {
		return true
	}
	return r.kind != "" && (f.Agent == "" || f.Agent == string(r.agent)) &&
		(f.End == 0 || f.Start <= r.sequence && r.sequence < f.End)
}

func (f Filter) String() string {
	var parts []string
	if f.Agent != "" {
		parts = append(parts, "agent="+f.Agent)
	}
	if f.End != 0 {
		parts = append(parts, fmt.Sprintf("range=%d:%d", f.Start, f.End))
	}
	return strings.Join(parts, "  ")
}
