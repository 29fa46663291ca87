package trust

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"slices"

	"github.com/dsmlog/dsm/anchor"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/checkpoint"
	"github.com/dsmlog/dsm/internal/format/merkle"
	"github.com/dsmlog/dsm/internal/format/tsa"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

type receipt struct {
	header
	ID        string     `json:"receipt_id"`
	Issuer    string     `json:"issuer_agent_id"`
	Task      string     `json:"task_description"`
	Shard     string     `json:"shard_id"`
	EntryHash objects.ID `json:"entry_hash"`
	Tip       objects.ID `json:"shard_tip_hash"`
	Count     uint64     `json:"shard_entry_count"`
	answer
	// Entry and Body are strings, so that no JSON tool respells them.
	Entry         string                `json:"entry"`
	Body          string                `json:"body,omitempty"`
	Proof         merkle.Proof          `json:"proof"`
	Head          checkpoint.ProvenHead `json:"head"`
	Checkpoint    string                `json:"checkpoint"`
	CheckpointKey keys.Public           `json:"checkpoint_key"`
	WitnessKeys   []string              `json:"witness_keys,omitempty"`
	Tokens        [][]byte              `json:"timestamp_tokens,omitempty"`
}

// ReceiptOptions says what a receipt holds besides its proof.
type ReceiptOptions struct {
	Task string
	// WithBody discloses the entry's content and metadata, beyond later erasure.
	WithBody bool
	// Dispatch is the dispatch, as it was received, that the entry answers.
	Dispatch []byte
	// Policy and Roots, if set, pick a checkpoint whose evidence meets them.
	Policy *anchor.Policy
	Roots  *x509.CertPool
}

// IssueReceipt verifies the entry that rev names and returns a signed receipt for
// it. If no checkpoint covers the entry it makes one, which takes an admin's or an anchor's key.
func IssueReceipt(ctx context.Context, r *repo.Repo, rev string, options ReceiptOptions) ([]byte, error) {
	s := (*store.Store)(r)
	answered, err := answerTo(ctx, options.Dispatch)
	if err != nil {
		return nil, err
	}
	in, err := s.Reader().Prove(ctx, rev, verify.Believed{Policy: (*checkpoint.Policy)(options.Policy), Roots: options.Roots}, func() error { return cover(ctx, s) })
	if err != nil {
		return nil, err
	}
	by, err := newSigner(s, receiptKind)
	if err != nil {
		return nil, err
	}
	head, err := in.Head.Open(in.Anchor.Checkpoint)
	if err != nil {
		return nil, err
	}
	fields := receipt{
		header: by.header, ID: rand.Text(), Issuer: by.agent, Task: options.Task, answer: answered,
		Shard: in.Shard, EntryHash: in.ID, Tip: head.Tip, Count: head.Size,
		Entry: string(in.Entry.AppendJSON(nil)), Proof: in.Proof, Head: in.Head,
		Checkpoint: string(in.Anchor.Checkpoint.Note()), CheckpointKey: in.Anchor.Signer,
	}
	if options.WithBody && in.Erased {
		return nil, fault.NotFound("the body of %s was erased", rev).WithHint("a receipt without it can still be issued")
	} else if options.WithBody {
		fields.Body = string(in.RawBody)
	}
	for _, c := range in.Anchor.Cosignatures {
		fields.WitnessKeys = append(fields.WitnessKeys, c.Witness.String())
	}
	for _, token := range in.Anchor.Tokens {
		fields.Tokens = append(fields.Tokens, token.Reply)
	}
	if _, _, err := fields.prove(); err != nil {
		return nil, fault.Damaged("the proof does not hold: %w", err).WithHint("see what still stands with: dsm verify --shard %s", in.Shard)
	}
	return by.sign(fields)
}

// VerifyReceipt checks a receipt of dsm's or Daryl's. A failure is in the result:
// an error means that there is no verdict.
func VerifyReceipt(ctx context.Context, file []byte, options VerifyOptions) (*Result, error) {
	doc, err := parseDocument(file)
	if err != nil {
		return nil, err
	}
	return verifyReceipt(ctx, doc, options)
}

func verifyReceipt(ctx context.Context, doc document, options VerifyOptions) (r *Result, err error) {
	var c claim
	if options.Keys = options.keysFor(doc); doc.isDaryls() {
		r, c, err = darylReceipt(doc, options)
	} else {
		r, c, err = ownReceipt(doc, options)
	}
	if err != nil {
		return nil, err
	}
	r.ReceiptID, r.Issuer, r.Task = doc.text("receipt_id"), doc.text("issuer_agent_id"), doc.text("task_description")
	r.Shard, r.EntryHash = doc.text("shard_id"), doc.text("entry_hash")
	if r.Status.passes() {
		err = r.weigh(ctx, c, options)
	}
	return r.finish(), err
}

func ownReceipt(doc document, options VerifyOptions) (r *Result, c claim, err error) {
	var fields receipt
	if r, err = doc.open(receiptKind, &fields); err != nil || !r.Status.passes() {
		return r, c, err
	}
	entry, kept, err := fields.prove()
	if err == nil {
		err = r.weighOutside(&fields, kept.Checkpoint, options.outside())
	}
	if err != nil {
		r.fail(Tampered, "%s", err)
		return r, c, nil
	}
	if fields.Body == "" {
		r.cannotCheck("what the entry records: its body is not included")
	}
	c = claim{
		shard: fields.Shard, entry: fields.EntryHash, kept: kept,
		isPlace: func(stored *objects.Record) bool { return stored.Seq == entry.Seq },
	}
	// An admin checkpoints only entries by keys that it has admitted.
	if entry.Key == fields.Key.String() {
		c.vouchers = []keys.Public{fields.CheckpointKey}
	}
	return r, c, nil
}

// prove follows the entry to its shard's head, and that to the checkpoint.
func (f *receipt) prove() (entry objects.Entry, kept *verify.KeptCheckpoint, err error) {
	c, err := checkpoint.Parse([]byte(f.Checkpoint))
	if err != nil {
		return entry, nil, err
	}
	if kept, err = verify.NewKept(c, f.Head); err != nil {
		return entry, nil, err
	}
	switch head := kept.Heads[0]; {
	case c.Origin != f.Origin || !c.SignedBy(f.CheckpointKey):
		err = errors.New("the checkpoint is not of this origin and signed by checkpoint_key")
	case head.Shard != f.Shard || head.Size != f.Count || head.Tip != f.Tip:
		err = errors.New("the shard, its tip and its count are not those of the head")
	case entry.Parse([]byte(f.Entry)) != nil || objects.Sum([]byte(f.Entry)) != f.EntryHash || entry.Shard != f.Shard:
		err = errors.New("the entry is not one of this shard with the hash entry_hash")
	case !merkle.Includes(head.Root, head.Size, f.EntryHash, entry.Seq, f.Proof):
		err = errors.New("the entry is not proven to be in its shard's head")
	case f.Body != "" && objects.Sum([]byte(f.Body)) != entry.BodyID:
		err = errors.New("the body is not the entry's")
	}
	return entry, kept, err
}

// weighOutside judges the cosignatures and tokens. Its error is one that is not valid.
func (r *Result) weighOutside(f *receipt, c *checkpoint.Checkpoint, outside verify.Believed) error {
	var cosignatures []checkpoint.Cosignature
	for _, vkey := range f.WitnessKeys {
		key, err := checkpoint.ParseWitnessKey(vkey)
		if err != nil {
			return err
		}
		cosignature, err := c.CosignedBy(key)
		if cosignature == nil {
			return errors.Join(err, errors.New("a listed witness has not cosigned the checkpoint"))
		}
		cosignatures = append(cosignatures, *cosignature)
	}
	var tokens []*tsa.Token
	for _, reply := range f.Tokens {
		token, err := tsa.Open(reply, []byte(c.Text))
		if err != nil {
			return err
		}
		tokens = append(tokens, token)
	}
	if r.Witnessed = outside.Witnessed(c, cosignatures); r.Witnessed != nil {
		r.Witnessed.Entries = f.Count
	}
	if r.Timestamped = outside.Timestamped(c, tokens); r.Timestamped != nil {
		r.Timestamped.Entries = f.Count
	}
	r.demand(outside, f.CheckpointKey)
	return nil
}

// demand fails a receipt that lacks the evidence asked for, and says what is open.
func (r *Result) demand(outside verify.Believed, checkpointKey keys.Public) {
	if listed, err := outside.Policy.KeysOf(r.Origin); err != nil || listed != nil && !slices.Contains(listed, checkpointKey) {
		r.fail(Untrusted, "the receipt has no checkpoint of an origin and key that the policy's log lines list")
	}
	switch {
	case r.Witnessed == nil && outside.Policy != nil && outside.Policy.NeedsWitnesses():
		r.fail(Untrusted, "the receipt does not have the cosignatures that the policy asks for")
	case r.Witnessed == nil:
		r.cannotCheck("that others were shown the same history: no witness has cosigned")
	case outside.Policy == nil:
		r.cannotCheck("who the witnesses are: no policy was given")
	}
	switch {
	case r.Timestamped == nil && outside.Roots != nil:
		r.fail(Untrusted, "the receipt has no timestamp that chains to the given roots")
	case r.Timestamped == nil:
		r.cannotCheck("when the entry existed: no authority has timestamped it")
	case outside.Roots == nil:
		r.cannotCheck("who the timestamp authority is: no roots were given")
	default:
		r.cannotCheck("whether the timestamp authority's certificate was revoked")
	}
}

func (o VerifyOptions) outside() verify.Believed {
	return verify.Believed{Policy: (*checkpoint.Policy)(o.Policy), Roots: o.Roots}
}

// keysFor returns the keys that were given, or else those of the policy's log lines.
func (o VerifyOptions) keysFor(receipt document) []keys.Public {
	if len(o.Keys) > 0 {
		return o.Keys
	}
	listed, _ := o.outside().Policy.KeysOf(receipt.text("origin")) // demand reports a refusal
	return listed
}

// cover makes a checkpoint for an entry that none covers yet.
func cover(ctx context.Context, s *store.Store) error {
	state, err := s.Reader().SoundJournal()
	if err != nil {
		return err
	}
	if _, err := s.Checkpointer(state); err != nil && state.Identity.Signed {
		return fault.Refused("no checkpoint covers the entry yet: %w", err).WithHint("have an admin run: dsm checkpoint")
	}
	_, err = anchor.Create(ctx, (*repo.Repo)(s))
	return err
}
