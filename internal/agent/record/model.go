package record

import (
	"github.com/dsmlog/dsm/internal/agent/record/plan"
	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// PrepareModelCall is [PrepareEvent] for a model call.
func PrepareModelCall(redactor redact.Redactor, labels Labels, call shape.ModelCall) Prepared {
	return Prepared{op: appending(Composer{Redactor: redactor}.modelCall(redactor, labels, call))}
}

// modelCall keeps the model and the counts in the body even if the text is attached.
func (c Composer) modelCall(secrets redact.Redactor, labels Labels, call shape.ModelCall) *plan.Entry {
	text := jsonx.Quote(nil, call.Text)
	return c.learning(secrets, [][]byte{text, labels.Metadata}, func(d *draft) *plan.Entry {
		var content jsonx.Object
		if call.Model != "" {
			content = content.Add("model", d.text("model", call.Model))
		}
		d.Content = []byte(content.Add("text", d.value("text", text)).Add("usage", call.Usage.JSON()))
		return d.finish(shape.TypeModelCall, labels)
	})
}
