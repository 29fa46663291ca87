package trust

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"io"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

type attestation struct {
	header
	ID        string     `json:"attestation_id"`
	Agent     string     `json:"agent_id"`
	Model     string     `json:"model_id"`
	Input     objects.ID `json:"input_hash"`
	Output    objects.ID `json:"output_hash"`
	Shard     string     `json:"shard_id,omitempty"`
	EntryHash objects.ID `json:"entry_hash,omitzero"`
	answer
}

// Data is what went into a model and what came out, as exact bytes.
type Data struct{ Input, Output io.Reader }

// AttestOptions says what an attestation binds besides its data.
type AttestOptions struct {
	Model string
	// Entry, if set, is the revision of the entry that records the call.
	Entry string
	// Dispatch is the dispatch, as it was received, that the call answers.
	Dispatch []byte
}

// Attest returns the signing agent's word that a model gave an output for an input.
// It holds only their SHA-256 hashes, unsalted.
func Attest(ctx context.Context, r *repo.Repo, data Data, options AttestOptions) ([]byte, error) {
	s := (*store.Store)(r)
	if data.Input == nil || data.Output == nil {
		return nil, fault.Invalid("an attestation needs both the input and the output")
	}
	answered, err := answerTo(ctx, options.Dispatch)
	if err = cmp.Or(err, needText("the model's name", options.Model)); err != nil {
		return nil, err
	}
	by, err := newSigner(s, attestationKind)
	if err != nil {
		return nil, err
	}
	fields := attestation{header: by.header, ID: rand.Text(), Agent: by.agent, Model: options.Model, answer: answered}
	if options.Entry != "" {
		entry, err := s.Reader().Vouch(ctx, options.Entry)
		if err != nil {
			return nil, err
		}
		fields.Shard, fields.EntryHash = entry.Shard, entry.ID
	}
	if fields.Input, err = hashOf(data.Input); err != nil {
		return nil, err
	}
	if fields.Output, err = hashOf(data.Output); err != nil {
		return nil, err
	}
	return by.sign(fields)
}

func hashOf(data io.Reader) (objects.ID, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, data)
	return objects.ID(hash.Sum(nil)), err
}

// VerifyAttestation checks an attestation of dsm's or Daryl's, and compares it
// with whichever of the input and the output is not nil.
func VerifyAttestation(ctx context.Context, file []byte, data Data, options VerifyOptions) (*Result, error) {
	doc, err := parseDocument(file)
	if err = cmp.Or(err, options.onlyForReceipts()); err != nil {
		return nil, err
	}
	var r *Result
	var fields attestation
	if doc.isDaryls() {
		r, err = darylAttestation(doc)
		fields.EntryHash, _ = objects.ParseID(doc.text("entry_hash"))
	} else {
		r, err = doc.open(attestationKind, &fields)
	}
	if err != nil {
		return nil, err
	}
	r.Issuer, r.Model, r.Shard, r.EntryHash = doc.text("agent_id"), doc.text("model_id"), fields.Shard, doc.text("entry_hash")
	if !r.Status.passes() {
		return r.finish(), nil
	}
	if err := r.weigh(ctx, claim{shard: fields.Shard, entry: fields.EntryHash}, options); err != nil {
		return nil, err
	}
	r.cannotCheck("that the model really gave this output: that is the signer's word")
	err = r.compare(doc, data)
	return r.finish(), err
}

func (o VerifyOptions) onlyForReceipts() error {
	if o.Policy != nil || o.Roots != nil {
		return fault.Invalid("a policy and roots apply only to a receipt")
	}
	return nil
}

func (r *Result) compare(doc document, data Data) error {
	for _, side := range []struct {
		name     string
		data     io.Reader
		mismatch Status
	}{{"input", data.Input, InputMismatch}, {"output", data.Output, OutputMismatch}} {
		if side.data == nil {
			r.cannotCheck("the " + side.name + ": it was not given")
			continue
		}
		stated, _ := objects.ParseID(doc.text(side.name + "_hash"))
		same, err := hashesTo(side.data, stated, doc.isDaryls())
		switch {
		case err != nil:
			return err
		case same:
			r.Data = cmp.Or(r.Data, Confirmed)
			continue
		case r.Data == InputMismatch:
			r.Data = BothMismatch
		default:
			r.Data = side.mismatch
		}
		r.explain("the %s is not, byte for byte, the one that was attested", side.name)
	}
	return nil
}

// hashesTo also tries JSON as Python spells it, which is what Daryl hashes of an object.
func hashesTo(data io.Reader, stated objects.ID, daryl bool) (bool, error) {
	var start []byte
	if daryl {
		var err error
		if start, err = io.ReadAll(io.LimitReader(data, objects.MaxBody)); err != nil {
			return false, err
		}
		if spelled, err := canon.ASCII.Append(nil, start); err == nil && len(start) < objects.MaxBody && objects.Sum(spelled) == stated {
			return true, nil
		}
	}
	hash, err := hashOf(io.MultiReader(bytes.NewReader(start), data))
	return hash == stated, err
}
