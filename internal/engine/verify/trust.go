package verify

import (
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/verdict"
)

// report puts the shards' verdicts under the journal's and the verifier's trust.
func (v *verification) report(shards []*verdict.Shard) *verdict.Report {
	own := v.journal.Check.Result
	chain.AddHistory(own, v.journal.Shard(journal.Shard), v.journal.History(journal.Shard))
	trust, distrust := view.TrustIn(v.journal.State, v.options.Keys)
	if len(v.options.Keys) == 0 { // a key that was given says more than the mark
		distrust = v.recalled.Swap
	}
	report := verdict.New(trust, limitsOf(trust, len(v.recalled.Tips) > 0))
	report.Origin, report.Journal = v.journal.Identity.Origin, own
	if trust == verdict.TrustRepository && len(v.recalled.Tips) > 0 { // the mark knows this identity, and so its first key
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

// KeyOf returns what the journal says of a key, with no status if nothing, and
// whether one of the given keys leads to it.
func (rd *Reader) KeyOf(public keys.Public, given []keys.Public) (key journal.Key, trusted bool, err error) {
	proven, err := rd.Journal()
	if err != nil {
		return key, false, err
	}
	key, known := proven.Key(public)
	trust, _ := view.TrustIn(proven.State, given)
	return key, known && trust == verdict.TrustPinned, nil
}
