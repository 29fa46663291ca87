// Package trust makes and checks the signed documents that pass between agents.
//
// A receipt proves that an entry is in a repository's signed history. An
// attestation binds an input, an output, a model and an agent. A dispatch binds one
// agent's entry and task to the receipt of the agent that did the work. A certificate
// says what an erasure destroyed and what it left. Each is a small
// JSON file whose signature covers every field, and is checked with no
// repository. Daryl's documents are checked too, by their own weaker rules.
//
// A document shows who said what. It does not show that the work was done well.
package trust

import (
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// Status is the outcome of one check. Only Intact, Valid and Confirmed pass.
type Status string

// The statuses.
const (
	Intact           Status = "INTACT" // of a receipt
	Valid            Status = "VALID"  // of any other document, or of a causal chain
	Tampered         Status = "TAMPERED"
	HashMismatch     Status = "HASH_MISMATCH"
	SignatureInvalid Status = "SIGNATURE_INVALID"
	Untrusted        Status = "UNTRUSTED" // the verifier's keys, policy or roots are not met
	Broken           Status = "BROKEN"    // of a causal chain

	Confirmed      Status = "CONFIRMED"
	EntryMissing   Status = "ENTRY_MISSING"
	ShardMissing   Status = "SHARD_MISSING"
	Diverged       Status = "DIVERGED" // the entry is there, but the history around it fails or differs
	InputMismatch  Status = "INPUT_MISMATCH"
	OutputMismatch Status = "OUTPUT_MISMATCH"
	BothMismatch   Status = "BOTH_MISMATCH"
)

func (s Status) passes() bool { return s == Intact || s == Valid || s == Confirmed }

// Where belief in a document's signer comes from.
const (
	TrustPinned                 = verdict.TrustPinned
	TrustUnsigned               = verdict.TrustUnsigned
	TrustDocument verdict.Trust = "document" // its own word, so anyone could have made it
)

// VerifyOptions is what the verifier brings from outside a document.
type VerifyOptions struct {
	// Keys must hold the key that signed. With Storage, any key that
	// [repo.Repo.Verify] would accept for it will do.
	Keys []keys.Public
	// Pins stand in for Keys, for a document whose origin has any.
	Pins Pins
	// Policy and Roots must be met by a receipt's cosignatures and timestamps.
	// Without Keys, those of the policy's log lines stand in.
	Policy *anchor.Policy
	Roots  *x509.CertPool
	// Storage, if set, is the signer's repository or a mirror. It must hold the entry.
	Storage Storage
}

// Result is the verdict on a document. Unless OK, what it quotes is not to be believed.
type Result struct {
	// OK means that every check passed: Status, and Storage, Data and Chain if set.
	OK     bool   `json:"ok"`
	Status Status `json:"status"`
	// Kind is receipt, attestation, dispatch or certificate, and Format is dsm or daryl.
	Kind   string `json:"kind"`
	Format string `json:"format"`
	Hash   string `json:"hash"`

	ReceiptID string `json:"receipt_id,omitempty"`
	// Issuer is the agent's name, on the signer's word.
	Issuer    string `json:"issuer"`
	Task      string `json:"task,omitempty"`
	Target    string `json:"target,omitempty"`
	Model     string `json:"model_id,omitempty"`
	Origin    string `json:"origin,omitempty"`
	Shard     string `json:"shard_id,omitempty"`
	EntryHash string `json:"entry_hash,omitempty"`
	Time      string `json:"timestamp"`

	// SignatureVerified is nil if there is no signature.
	SignatureVerified *bool           `json:"signature_verified"`
	Key               keys.Public     `json:"public_key,omitzero"`
	Trust             verdict.Trust   `json:"trust"`
	Witnessed         *verdict.Extent `json:"witnessed,omitempty"`
	Timestamped       *verdict.Extent `json:"timestamped,omitempty"`

	Storage     Status `json:"storage,omitempty"`
	EntryFound  *bool  `json:"entry_found,omitempty"`
	HashMatches *bool  `json:"hash_matches,omitempty"`
	Data        Status `json:"data,omitempty"`
	Chain       Status `json:"chain,omitempty"`
	// Says is what a certificate of erasure states, in words.
	Says []string `json:"says,omitempty"`
	// Routes are a dispatch's hops, first to last, and Receipt the end of its chain.
	Routes  []*Result `json:"routes,omitempty"`
	Receipt *Result   `json:"receipt,omitempty"`

	// Details say what failed. Unchecked says what could not be looked at, and
	// Unbound names the fields that nothing protects.
	Details   []string `json:"details"`
	Unchecked []string `json:"unchecked"`
	Unbound   []string `json:"unbound,omitempty"`

	// trustedKey is the key that made Trust pinned.
	trustedKey keys.Public
}

// fail keeps the first status that failed.
func (r *Result) fail(status Status, format string, args ...any) {
	if r.explain(format, args...); r.Status.passes() {
		r.Status = status
	}
}

func (r *Result) explain(format string, args ...any) {
	r.Details = append(r.Details, fmt.Sprintf(format, args...))
}

func (r *Result) cannotCheck(what string) { r.Unchecked = append(r.Unchecked, what) }

func (r *Result) finish() *Result {
	r.OK = !slices.ContainsFunc([]Status{r.Status, r.Storage, r.Data, r.Chain}, func(s Status) bool { return s != "" && !s.passes() })
	r.Details, r.Unchecked = append([]string{}, r.Details...), append([]string{}, r.Unchecked...)
	return r
}

// Headline sums the result up.
func (r *Result) Headline() verdict.Headline {
	h := verdict.Headline{Status: "FAILED", Passed: r.OK, Unchecked: r.Trust.Unchecked()}
	if r.OK {
		h.Status = string(verdict.OK)
	}
	if r.OK && len(r.Unchecked) > 0 {
		h.Remarks = []string{fmt.Sprintf("see %d unchecked below", len(r.Unchecked))}
	}
	return h
}
