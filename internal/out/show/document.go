package show

import (
	"fmt"
	"io"
	"strings"

	"github.com/dsmlog/dsm/trust"
)

// Document writes the result of checking a receipt, an attestation or a dispatch.
func Document(w io.Writer, p Palette, r *trust.Result) {
	var key string
	if !r.Key.IsZero() {
		key = r.Key.String()
	}
	for _, field := range [][2]string{
		{r.Kind, r.Hash}, {"status", string(r.Status)}, {"format", r.Format}, {"receipt_id", r.ReceiptID}, {"issuer", r.Issuer},
		{"target", r.Target}, {"task", r.Task}, {"model_id", r.Model}, {"origin", r.Origin}, {"shard_id", r.Shard},
		{"entry_hash", r.EntryHash}, {"timestamp", r.Time}, {"signer", key}, {"trust", documentTrustText(r)},
		{"witnessed", outsideText(r.Witnessed, "receipt")}, {"timestamped", outsideText(r.Timestamped, "receipt")},
		{"storage", string(r.Storage)}, {"data", string(r.Data)}, {"chain", string(r.Chain)}, {"unbound", strings.Join(r.Unbound, ", ")},
	} {
		Field(w, field[0], field[1])
	}
	for _, said := range r.Says {
		Field(w, "says", said)
	}
	for _, detail := range r.Details {
		Remark(w, p, "finding", detail)
	}
	for _, open := range r.Unchecked {
		Remark(w, p, "unchecked", open)
	}
	fmt.Fprintln(w)
	for _, hop := range r.Routes {
		Document(w, p, hop)
	}
	if r.Receipt != nil {
		Document(w, p, r.Receipt)
	}
}

func documentTrustText(r *trust.Result) string {
	switch r.Trust {
	case trust.TrustPinned:
		return "pinned (the signer was checked against a key that you gave, now or to receipt record)"
	case trust.TrustDocument:
		if !r.OK { // a key may well have been given
			return "document (the signer was taken from the file)"
		}
		return "document (the signer was taken from the file; --key checks it)"
	}
	return "unsigned (anyone could have made it)"
}
