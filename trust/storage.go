package trust

import (
	"context"
	"errors"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// Storage is where the entry that a document names is looked for.
type Storage verify.Source

// StorageOf returns a repository as a [Storage].
func StorageOf(r *repo.Repo) Storage { return (*store.Store)(r) }

// claim is what a document says of its signer's repository.
type claim struct {
	// vouchers are keys whose holder has signed for the document's signer.
	vouchers []keys.Public

	// shard is "" if it could be any. entry is zero if none is named.
	shard      string
	entry, tip objects.ID
	// isPlace picks the record that stands where the entry should.
	isPlace func(*objects.Record) bool
	kept    *verify.KeptCheckpoint
}

// weigh holds a document that is sound in itself to what the verifier brings.
func (r *Result) weigh(ctx context.Context, c claim, options VerifyOptions) error {
	var known journal.Key
	var trusted bool
	given := len(options.Keys) > 0
	if signersOwn := options.Storage != nil && r.Origin != "" && r.Origin == options.Pins.holder; !given && !signersOwn {
		options.Keys = options.Pins.keysFor(r)
	}
	ours := options.Storage != nil && options.Storage.Reader() != nil && r.Format == ownFormat
	if ours {
		var err error
		if known, trusted, err = options.Storage.Reader().KeyOf(r.Key, options.Keys); err != nil && !errors.Is(err, fault.ErrDamaged) {
			return err
		}
	}
	r.weighKey(known)
	for _, key := range append(c.vouchers, r.Key) {
		if trusted || slices.Contains(options.Keys, key) {
			r.trustedKey = key
		}
	}
	r.weighSigner(options.Keys, given)
	switch {
	case c.entry.IsZero():
	case options.Storage == nil:
		r.cannotCheck("that the signer's repository holds the entry now")
	default:
		if err := r.confirm(ctx, c, options.Storage); err != nil {
			return err
		}
	}
	if ours && known.Status == "" && (r.Storage == "" || r.Storage == Confirmed) {
		r.Storage = Diverged
		r.explain("the repository's journal fails, or has not admitted the key that signed")
	}
	return nil
}

// weighKey takes what the signer's journal says of its key, which may be nothing.
func (r *Result) weighKey(known journal.Key) {
	switch {
	case r.Trust == TrustUnsigned:
	case known.Status == "":
		r.cannotCheck("whether the key was revoked later")
		r.cannotCheck("that the issuer's name and history are its own: that is the signer's word")
	case known.Status == journal.Revoked:
		r.fail(Untrusted, "the key has been revoked, and nothing shows that this was signed before")
	case known.Agent != r.Issuer:
		r.fail(Untrusted, "the key is that of %q, and not of %q", known.Agent, r.Issuer)
	case known.Status == journal.Retired:
		r.cannotCheck("that this was signed before its key was retired")
	}
}

// weighSigner holds the signer to the keys that were given, or else pinned.
func (r *Result) weighSigner(wanted []keys.Public, given bool) {
	switch {
	case r.Trust == TrustUnsigned && len(wanted) > 0:
		r.fail(Untrusted, "a key was given, now or with an earlier receipt, but the %s is not signed", r.Kind)
	case r.Trust == TrustUnsigned:
		r.cannotCheck("who made it: it is not signed")
	case len(wanted) == 0:
		r.cannotCheck("whose key signed: none was given to compare it with")
	case !r.trustedKey.IsZero():
		r.Trust = TrustPinned
	case !given:
		r.fail(Untrusted, "this issuer's receipts were recorded here under another key, %s; if it has a new one, give that", wanted[len(wanted)-1])
	default:
		r.fail(Untrusted, "the key that signed is not one that was given; after a rotation, give that key or the signer's repository")
	}
}

// names reports whether the document's hash is a record's. A record's writer chooses
// its aka, so that counts only for Daryl's hashes, which an import cannot keep otherwise.
func (r *Result) names(record *objects.Record, id objects.ID) bool {
	if record.ID == id || record.Aka == "" || r.Format == ownFormat {
		return record.ID == id
	}
	aka, _ := objects.ParseID(record.Aka)
	return aka == id
}

// confirm verifies the shard, since a stored hash alone says nothing of the entry.
func (r *Result) confirm(ctx context.Context, c claim, storage Storage) error {
	var found, displacing *objects.Record
	tipFound := c.tip.IsZero()
	options := verify.Options{Against: c.kept, Visit: func(record *objects.Record) error {
		tipFound = tipFound || r.names(record, c.tip)
		if r.names(record, c.entry) && found == nil {
			found = chain.Detach(record)
		} else if c.isPlace != nil && c.isPlace(record) {
			displacing = chain.Detach(record)
		}
		return nil
	}}
	if c.shard != "" {
		options.Shards = []string{c.shard}
	}
	report, err := storage.Verify(ctx, options)
	if err != nil {
		return err
	}
	shard := new(verdict.Shard)
	for _, s := range report.Shards {
		if s.ID == c.shard || found != nil && s.ID == found.Shard {
			shard = s
		}
	}
	r.EntryFound, r.HashMatches = new(found != nil || displacing != nil), new(found != nil && shard.Stands(found.Seq))
	pruned := shard.Pruned || shard.PrunedRest > 0 && (!*r.EntryFound || *r.HashMatches && !tipFound)
	switch {
	case pruned && c.kept != nil && report.OK():
		r.Storage = Confirmed
		r.cannotCheck("the stored entry itself: its shard is pruned, and the journal still vouches for it")
	case c.shard != "" && shard.Total == 0:
		r.Storage = ShardMissing
	case !*r.EntryFound:
		r.Storage = EntryMissing
	case !*r.HashMatches:
		r.Storage = HashMismatch
	case !tipFound || !report.OK() && report.Status != verdict.Unpinned:
		r.Storage = Diverged
	default:
		if r.Storage = Confirmed; found.ID != c.entry {
			r.cannotCheck("that the imported entry had this hash: that is the importer's word")
		}
	}
	if r.Storage != Confirmed {
		r.explainStorage(report, shard, tipFound)
	}
	return nil
}

func (r *Result) explainStorage(report *verdict.Report, shard *verdict.Shard, tipFound bool) {
	switch {
	case shard.Pruned || shard.PrunedRest > 0 && (!*r.EntryFound || !tipFound):
		r.explain("the shard is pruned; bring it back with: dsm restore ARCHIVE")
	case !*r.HashMatches:
		r.explain("the repository does not hold the entry as it was")
	case !tipFound:
		r.explain("the shard no longer holds the tip that the %s names", r.Kind)
	}
	findings := slices.Concat(shard.Findings, report.Findings)
	if report.Journal != nil {
		findings = append(findings, report.Journal.Findings...)
	}
	for _, f := range findings {
		r.explain("%s: %s", f.Code, f.Message)
	}
}

// hadDarylID matches the record to which Daryl gave an id.
func hadDarylID(id string) func(*objects.Record) bool {
	return func(record *objects.Record) bool {
		own, ok := jsonx.String(jsonx.Member([]byte(record.Original), "id"))
		return ok && own == id
	}
}

// Origin returns the origin that a document claims, for choosing its [Storage].
// Of a routed dispatch it is the dispatcher's. Daryl's documents have none.
func Origin(file []byte) string {
	doc, _ := parseDocument(file)
	for hops := 0; hops < maxHops && doc.text(schemaMember) == routeKind.schema(); hops++ {
		doc, _ = parseDocument(doc["dispatch"])
	}
	return doc.text("origin")
}
