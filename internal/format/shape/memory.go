package shape

import (
	"encoding/json"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// The kinds of memory record, which are their entries' types.
const (
	TypeFact       = "fact"
	TypeHypothesis = "hypothesis"
	TypeInference  = "inference"
	TypeDecision   = "decision"
)

// IsMemory reports whether an entry's type is that of a memory record.
func IsMemory(entryType string) bool {
	return entryType == TypeFact || entryType == TypeHypothesis || entryType == TypeInference || entryType == TypeDecision
}

// SourceRef names an entry of any shard.
type SourceRef struct {
	Shard string `json:"shard"`
	Entry string `json:"entry_hash"`
}

// Memory is the content of a memory record.
type Memory struct {
	Statement  string      `json:"statement"`
	Confidence *float64    `json:"confidence"`
	DependsOn  []string    `json:"depends_on"`
	SourceRefs []SourceRef `json:"source_refs"`
	// Supersedes holds the IDs of the earlier records of the shard that this one replaces.
	Supersedes []string `json:"supersedes,omitempty"`
}

// ParseMemory reads a record's content. It reports false for an entry that is no
// memory record, or is erased.
func ParseMemory(r *objects.Record) (c Memory, ok bool) {
	if !IsMemory(r.Type) {
		return c, false
	}
	// Members are picked by exact name, as jq would. encoding/json ignores case.
	err := jsonx.Members(r.Content, func(name, value []byte) {
		switch string(name) {
		case "statement":
			c.Statement, ok = jsonx.String(value)
		case "confidence":
			c.Confidence = decodeOrZero[*float64](value)
		case "depends_on":
			c.DependsOn = decodeOrZero[[]string](value)
		case "supersedes":
			c.Supersedes = decodeOrZero[[]string](value)
		case "source_refs":
			c.SourceRefs = nil
			for _, ref := range decodeOrZero[[]json.RawMessage](value) {
				c.SourceRefs = append(c.SourceRefs, SourceRef{jsonx.Text(ref, "shard"), jsonx.Text(ref, "entry_hash")})
			}
		}
	})
	return c, ok && err == nil
}

func decodeOrZero[T any](value []byte) (zero T) {
	var decoded T
	if json.Unmarshal(value, &decoded) != nil {
		return zero
	}
	return decoded
}

// SourceID returns the ID that an imported record had beside its hash, or "".
func SourceID(r *objects.Record) string {
	if len(r.Metadata) <= len("{}") {
		return ""
	}
	return jsonx.Text(r.Metadata, "source_id")
}

// LooksLikeHash reports whether a reference is spelled as a hash or the start of one.
func LooksLikeHash(ref string) bool {
	digits := strings.TrimPrefix(ref, "v1:")
	return len(digits) >= 4 && len(digits) <= 64 && strings.Trim(digits, "0123456789abcdefABCDEF") == ""
}

// SplitSourceRef reads SHARD:ID, or any other name of an entry, which gives no shard.
func SplitSourceRef(ref string) (shard, entry string) {
	shard, entry, found := strings.Cut(ref, ":")
	if !found || shard == "v1" && !strings.HasPrefix(entry, "v1:") {
		return "", ref
	}
	return shard, entry
}
