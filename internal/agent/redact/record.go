package redact

import (
	"os"
	"strconv"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// ForProcess is New for a process that knows the secrets of its own environment.
func ForProcess(rules Rules) (Redactor, error) {
	r, err := New(rules)
	if err != nil || r.off {
		return r, err
	}
	return r.WithEnvironment(os.Environ()), nil
}

// Together redacts values that are stored together with a JSON object of metadata, which
// may be empty. It returns the metadata, with the number of secrets as "redacted".
func (r Redactor) Together(metadata []byte, values ...*[]byte) []byte {
	values = append(values[:len(values):len(values)], &metadata)
	given := make([][]byte, len(values))
	for i, value := range values {
		given[i] = *value
	}
	for again := false; ; again, r = true, r.Learn(given...) {
		total := 0
		for i, value := range values {
			var n int
			*value, n = r.Apply(given[i])
			total += n
		}
		if total == 0 {
			return metadata
		} else if again {
			return Counted(metadata, total)
		}
	}
}

// Counted returns metadata that says how many secrets were removed.
func Counted(metadata []byte, secrets int) []byte {
	out := []byte{'{'}
	err := jsonx.Members(metadata, func(name, value []byte) {
		if string(name) != "redacted" {
			out = append(append(append(jsonx.Quote(out, name), ':'), value...), ',')
		}
	})
	if err != nil && len(metadata) > 0 {
		return metadata // for the store to refuse
	}
	return append(strconv.AppendInt(append(out, `"redacted":`...), int64(secrets), 10), '}')
}

// KnowsMore reports whether a redactor has learnt something that another has not.
func (r Redactor) KnowsMore(other Redactor) bool {
	return r.known != other.known || r.withholds != other.withholds
}

// Joined returns a redactor that also knows what another has learnt.
func (r Redactor) Joined(other Redactor) Redactor {
	if r.withholds = r.withholds || other.withholds; other.known == nil {
		return r
	}
	return r.knowing(other.known.sorted)
}

// CheckLabels refuses labels that hold a key of a known shape or a URL's password,
// since a label can never be erased. No rule turns that off.
func CheckLabels(kind, sessionID, source string) error {
	for _, label := range [...]struct{ what, text string }{{"type", kind}, {"session ID", sessionID}, {"source", source}} {
		if len(label.text) >= len("a://:b@c") && holdsKey([]byte(label.text)) {
			return fault.Invalid("the %s holds a secret, and a label can never be erased", label.what).WithHint("use a hash of it, or another name")
		}
	}
	return nil
}

func holdsKey(label []byte) bool {
	s := scanner{text: label}
	s.tokens()
	for i := range label {
		if label[i] == ':' && startsWith(label[i:], "://") {
			s.inURL(i + len("://"))
		}
	}
	return len(s.edits) > 0
}
