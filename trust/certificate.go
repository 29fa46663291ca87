package trust

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/verdict"
)

var certificateKind = kind{"certificate", "certificate_hash", Valid, HashMismatch}

// certificate goes to the person who asked, so it has no path or address. Nor has it
// an attachment's ID, by which a guess at the file could be confirmed.
type certificate struct {
	header
	Agent      string     `json:"agent_id"`
	Repository objects.ID `json:"repository"`
	Reason     string     `json:"reason"`
	// Subjects is how many texts every shard was searched for, or 0 if entries were picked otherwise.
	Subjects    int            `json:"subjects"`
	Bodies      uint64         `json:"bodies"`
	Attachments int            `json:"attachments"`
	Shards      []erasedShard  `json:"shards"`
	Remaining   []countedPlace `json:"remaining"`
	Unsearched  []countedPlace `json:"unsearched"`
	Spared      []countedPlace `json:"spared,omitempty"`
	Copies      copies         `json:"copies"`
}

type erasedShard struct {
	Shard   string          `json:"shard_id"`
	Entries []verdict.Range `json:"entries"`
	Records []objects.ID    `json:"records"`
}

type countedPlace struct {
	Kind  seal.PlaceKind `json:"kind"`
	Shard string         `json:"shard_id,omitempty"`
	Count uint64         `json:"count,omitzero"`
}

// copies counts those that are known and were not reached, and names the kinds that cannot be known.
type copies struct {
	Archives        int    `json:"archives"`
	Remotes         int    `json:"remotes"`
	KeptAttachments int    `json:"kept_attachments"`
	Unknown         string `json:"unknown"`
}

// Certify returns a signed statement of what an erasure destroyed, what it left, what it
// did not search, and where copies may remain. It does not name the erasure's subject.
// [VerifyCertificate] checks it.
func Certify(r *repo.Repo, e *seal.Erasure) ([]byte, error) {
	s := (*store.Store)(r)
	if e.DryRun {
		return nil, fault.Invalid("a dry run has no certificate")
	}
	by, err := newSigner(s, certificateKind)
	if err != nil {
		return nil, err
	}
	identity, err := s.Reader().Identity()
	if err != nil {
		return nil, err
	}
	counted := func(places []seal.Place) (all []countedPlace) {
		for _, p := range places {
			all = append(all, countedPlace{p.Kind, e.Discreet(p.Shard), p.Count()})
		}
		return all
	}
	c := certificate{
		header: by.header, Agent: e.Discreet(by.agent), Repository: identity.ID, Reason: e.Reason, Subjects: e.Subjects,
		Bodies: e.Bodies, Attachments: len(e.Blobs), Remaining: counted(e.Remaining), Unsearched: counted(e.Unsearched),
		Spared: counted(e.Spared),
		Copies: copies{Remotes: len(e.Remotes), KeptAttachments: len(e.KeptBlobs), Unknown: seal.UnknownCopies},
	}
	c.Origin = e.Discreet(c.Origin)
	for _, shard := range e.Shards {
		if c.Copies.Archives += len(shard.Archives); len(shard.Records) > 0 {
			c.Shards = append(c.Shards, erasedShard{e.Discreet(shard.Shard), shard.Entries, shard.Records})
		}
	}
	return by.sign(c)
}

// VerifyCertificate checks a certificate of erasure. With a repository or a mirror
// as Storage, its journal must have the erasure's records.
func VerifyCertificate(ctx context.Context, file []byte, options VerifyOptions) (*Result, error) {
	doc, err := parseDocument(file)
	if err = errors.Join(err, options.onlyForReceipts()); err != nil {
		return nil, err
	}
	var c certificate
	r, err := doc.open(certificateKind, &c)
	if err != nil {
		return nil, err
	}
	if r.Issuer = doc.text("agent_id"); !r.Status.passes() {
		return r.finish(), nil
	}
	if err := r.weigh(ctx, claim{}, options); err != nil {
		return nil, err
	}
	r.Says = c.inWords()
	r.cannotCheck("that the bodies are gone, and whom they named: that is the signer's word")
	if options.Storage == nil || options.Storage.Reader() == nil {
		r.cannotCheck("that the key is an admin's, and that the signer's journal records the erasure")
	} else if err := r.confirmErasure(&c, options.Storage); err != nil {
		return nil, err
	}
	return r.finish(), nil
}

func (r *Result) confirmErasure(c *certificate, storage Storage) error {
	j, err := storage.Reader().FullJournal()
	if err != nil || r.Storage != "" {
		return err
	}
	if key, _ := j.Key(r.Key); key.Role != journal.Admin {
		r.fail(Untrusted, "the key that signed is not an admin's")
	}
	r.Storage = Confirmed
	if j.Identity.ID != c.Repository {
		r.Storage = Diverged
		r.explain("the certificate is of another repository")
		return nil
	}
	for _, shard := range c.Shards {
		for _, id := range shard.Records {
			if !slices.Contains(j.IDs, id) {
				r.Storage = EntryMissing
				r.explain("the journal lacks the erasure's record %s; if this is a mirror, fetch first", id.Short())
			}
		}
	}
	return nil
}

func (c *certificate) inWords() []string {
	says := []string{fmt.Sprintf("erased %s and %s, for the reason: %s",
		text.Count(c.Bodies, "body", "bodies"), text.Count(c.Attachments, "attachment", "attachments"), c.Reason)}
	if c.Subjects == 0 {
		says = append(says, "not searched: anything but the entries that were picked")
	}
	for _, p := range c.Remaining {
		says = append(says, "remains: "+seal.Place{Kind: p.Kind, Shard: p.Shard}.String())
	}
	for _, p := range c.Unsearched {
		says = append(says, "not searched: "+seal.Place{Kind: p.Kind, Shard: p.Shard}.String())
	}
	for _, p := range c.Spared {
		says = append(says, "spared: "+seal.Place{Kind: p.Kind, Shard: p.Shard}.String())
	}
	return append(says, fmt.Sprintf("may still hold a copy: %s, %s, and any %s",
		text.Count(c.Copies.Archives, "known archive", "known archives"), text.Count(c.Copies.Remotes, "known remote", "known remotes"), c.Copies.Unknown))
}
