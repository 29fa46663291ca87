package store

import (
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// report puts the shards' verdicts under the journal's and the verifier's trust.
func (v *verification) report(shards []*verdict.Shard) *verdict.Report {
	own := v.journal.check.result
	addHistory(own, v.journal.Shard(journal.Shard), v.journal.History(journal.Shard))
	trust, distrust := trustIn(v.journal.State, v.options.Keys)
	if len(v.options.Keys) == 0 { // a key that was given says more than the mark
		distrust = v.recalled.swap
	}
	report := verdict.New(trust, limitsOf(trust, len(v.recalled.tips) > 0))
	report.Origin, report.Journal = v.journal.Identity.Origin, own
	if trust == verdict.TrustRepository && len(v.recalled.tips) > 0 { // the mark knows this identity, and so its first key
		report.Unchecked = []verdict.Subject{}
	}
	if v.options.SkipAttachments {
		report.Unchecked = append(report.Unchecked, verdict.Attachments)
	}
	for _, key := range v.options.Keys {
		if _, known := v.journal.Key(key); !known && distrust == nil {
			report.Notes = append(report.Notes, verdict.Finding{Code: "unused_key", Message: fmt.Sprintf("the repository does not know the key %s", key)})
		}
	}
	journalStatus := own.Status
	if slices.Contains(v.options.Shards, journal.Shard) {
		shards = append(shards, own)
	}
	for _, r := range shards {
		if journalStatus != verdict.OK && r != own {
			r.Fail(journalStatus, verdict.Finding{Code: "journal_failed", Hint: "dsm verify --shard " + journal.Shard,
				Message: "the journal does not verify, so this shard's keys and history are in doubt"})
		}
	}
	for _, r := range slices.Compact(append(slices.Clone(shards), own)) {
		if r.Trust = trust; distrust != nil {
			r.Fail(verdict.Untrusted, *distrust)
			r.Verified, r.Standing = 0, []verdict.Range{}
		}
	}
	report.Status = own.Status
	for _, r := range shards {
		report.Add(r)
	}
	return report
}

// trustIn says where trust comes from, or why the given keys do not reach the
// repository. Every key descends from the first, by rotations that both keys
// signed and additions that an admin signed, and the journal rests on the first.
// An addition proves nothing backwards: anyone can add a stranger's key.
func trustIn(state *journal.State, given []keys.Public) (verdict.Trust, *verdict.Finding) {
	trust := verdict.TrustRepository
	if !state.Identity.Signed && !state.Identity.ID.IsZero() {
		trust = verdict.TrustUnsigned
	}
	lineage := state.Lineage()
	switch {
	case len(given) == 0 || state.Identity.ID.IsZero(): // without an identity the journal has failed already
		return trust, nil
	case slices.ContainsFunc(given, func(key keys.Public) bool { return slices.Contains(lineage, key) }):
		return verdict.TrustPinned, nil
	case trust == verdict.TrustUnsigned:
		return trust, &verdict.Finding{Code: "untrusted_key", Message: "a key was given, but the repository is not signed"}
	}
	f := &verdict.Finding{Code: "untrusted_key", Hint: "ask the repository's owner for the key that `dsm key show` prints",
		Message: fmt.Sprintf("the repository rests on the key %s, which is not a key that was given, nor linked to one by rotation", lineage[0])}
	for _, public := range given {
		if key, known := state.Key(public); known {
			f.Message += fmt.Sprintf("; the given key of %q was only added by it, which anyone's key can be", key.Agent)
		}
	}
	return trust, f
}

// Lineage returns the first key and its successors, as far as the journal verifies.
func (s *View) Lineage() ([]keys.Public, error) {
	r, err := s.fullJournal()
	if err != nil {
		return nil, err
	}
	return r.Lineage(), nil
}

func limitsOf(trust verdict.Trust, marked bool) string {
	const always = "This shows integrity, never that the content is true or complete. "
	rollback := "Whoever can write the directory could have rolled it back, and a key's holder could have rewritten it: "
	if marked {
		rollback = "It was held to what this user last wrote to it. Whoever can also change this user's mark could have rolled it back or rewritten it: "
	}
	rollback += "only a mirror, a receipt, a kept checkpoint or a witness shows that."
	switch trust {
	case verdict.TrustPinned:
		return always + rollback
	case verdict.TrustUnsigned:
		return always + "The repository is not signed, so whoever can write the directory could have rewritten it."
	}
	if marked {
		return always + rollback
	}
	return always + "The signer was taken from the repository: pass --key to rule out a re-signed copy. " + rollback
}
