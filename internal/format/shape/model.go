package shape

import (
	"encoding/json"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// TypeModelCall is the type of the entry for one request to a model.
const TypeModelCall = "model_call"

// ModelCall is the content of a [TypeModelCall] entry. It does not repeat the history.
type ModelCall struct {
	// Text is the reply, without its tool calls and its reasoning.
	Model, Text string
	Usage       Usage
}

// FromCache reports whether a framework's cache gave a reply, so that no model was called.
func FromCache(r *objects.Record) bool {
	return r.Type == TypeModelCall && isTrue(r.Metadata, "from_cache")
}

// Incomplete says why a reply did not come to its end, or returns "".
func Incomplete(r *objects.Record) string {
	if r.Type != TypeModelCall {
		return ""
	}
	return jsonx.Text(r.Metadata, "incomplete")
}

// Usage counts tokens. A count that is not known is nil.
type Usage struct {
	// InputTokens is the whole prompt, with what the cache gave and took.
	InputTokens *int64 `json:"input_tokens,omitempty"`
	// OutputTokens includes the reasoning.
	OutputTokens     *int64 `json:"output_tokens,omitempty"`
	CacheReadTokens  *int64 `json:"cache_read_tokens,omitempty"`
	CacheWriteTokens *int64 `json:"cache_write_tokens,omitempty"`
}

// maxCount is past any one call's, and leaves room to add up millions of them.
const maxCount = 1 << 40

// Count reads a JSON number of tokens. It returns nil for anything else.
func Count(value []byte) *int64 {
	n, err := strconv.ParseFloat(string(value), 64)
	if err != nil || !(n >= 0 && n <= maxCount) || n != float64(int64(n)) {
		return nil
	}
	return new(int64(n))
}

// Sum adds the counts that are known. It is nil if none is.
func Sum(counts ...*int64) (sum *int64) {
	for _, n := range counts {
		if n != nil && sum == nil {
			sum = new(*n)
		} else if n != nil {
			*sum += *n
		}
	}
	return sum
}

// JSON returns the stored form.
func (u Usage) JSON() []byte {
	text, _ := json.Marshal(u) // it has only numbers
	return text
}

// StrictUsage reads the stored form, and fails on any other member or value but null.
func StrictUsage(object []byte) (u Usage, ok bool) {
	counts := map[string]**int64{
		"input_tokens": &u.InputTokens, "output_tokens": &u.OutputTokens,
		"cache_read_tokens": &u.CacheReadTokens, "cache_write_tokens": &u.CacheWriteTokens,
	}
	ok = true
	err := jsonx.Members(object, func(name, value []byte) {
		if count, n := counts[string(name)], Count(value); count != nil && (n != nil || string(value) == "null") {
			*count = n
		} else {
			ok = false
		}
	})
	return u, ok && err == nil
}

// Content returns the stored form.
func (m ModelCall) Content() json.RawMessage {
	return json.RawMessage(jsonx.Object{}.WithText("model", m.Model).Add("text", jsonx.Quote(nil, m.Text)).Add("usage", m.Usage.JSON()))
}

// ParseModelCall reads what it can of a model call's content.
func ParseModelCall(content []byte) ModelCall {
	call := jsonx.FieldsOf(content)
	usage := call.Object("usage")
	return ModelCall{call.Text("model"), call.Text("text"), Usage{
		Count(usage["input_tokens"]), Count(usage["output_tokens"]), Count(usage["cache_read_tokens"]), Count(usage["cache_write_tokens"]),
	}}
}
