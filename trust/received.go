package trust

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const (
	receivedShard = "receipts"
	receivedType  = "external_receipt"
)

// RecordReceipt appends a receipt that passes to the shard "receipts", so that its
// holder can show when it came. The first signed one of an origin takes a key, which
// is then among the repository's [Pins]. One that fails gives [repo.ErrRefused].
func RecordReceipt(ctx context.Context, r *repo.Repo, file []byte, options VerifyOptions) (_ objects.ID, err error) {
	if options.Pins, err = PinsOf(StorageOf(r)); err != nil {
		return objects.ID{}, err
	}
	result, err := VerifyReceipt(ctx, file, options)
	if err != nil {
		return objects.ID{}, err
	}
	if !result.OK {
		return objects.ID{}, result.refusal()
	}
	if result.Trust == TrustDocument {
		return objects.ID{}, fault.Refused("no key of %s is known here, so anyone could have made this receipt", cmp.Or(result.Origin, result.Issuer)).
			WithHint("get the key from the issuer, where dsm key show prints it, and give it once with --key")
	}
	events, err := options.Pins.toAdd(result)
	if err != nil {
		return objects.ID{}, err
	}
	body, err := store.Marshal(nil, map[string]string{
		"event_type": receivedType, "receipt_id": result.ReceiptID, "issuer": result.Issuer, "task": result.Task,
	})
	if err != nil {
		return objects.ID{}, err
	}
	body.Content = file
	ids, err := (*store.Store)(r).Append(receivedShard, append(events, store.Event{Type: receivedType, Source: "dsm", Body: body})...)
	if err != nil {
		return objects.ID{}, err
	}
	return ids[len(ids)-1], nil
}

func (r *Result) refusal() error {
	return fault.Refused("the %s does not verify: %s", r.Kind, strings.Join(r.Details, "; "))
}

// Received is a recorded receipt, checked again under the repository's [Pins].
type Received struct {
	// ID is that of the entry whose content is the receipt.
	ID objects.ID `json:"id"`
	*Result
}

// ReceivedReceipts yields the recorded receipts, oldest first, less any erased.
func ReceivedReceipts(ctx context.Context, storage Storage) iter.Seq2[Received, error] {
	return func(yield func(Received, error) bool) {
		pins, err := PinsOf(storage)
		if err != nil {
			yield(Received{}, err)
			return
		}
		for record, err := range storage.Log(receivedShard, chain.Query{Types: []string{receivedType}}) {
			if err != nil {
				if !errors.Is(err, fault.ErrNotFound) {
					yield(Received{}, err)
				}
				return
			}
			if !record.Erased && !yield(Received{record.ID, recheck(ctx, record.Content, pins)}, nil) {
				return
			}
		}
	}
}

func recheck(ctx context.Context, content []byte, pins Pins) *Result {
	if text, isString := jsonx.String(content); isString { // as Daryl stores it
		content = []byte(text)
	}
	r, err := VerifyReceipt(ctx, content, VerifyOptions{Pins: pins})
	if err != nil {
		return (&Result{Kind: receiptKind.name, Status: Tampered, Trust: TrustUnsigned, Details: []string{err.Error()}}).finish()
	}
	return r
}
