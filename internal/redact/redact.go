// Package redact removes secrets from what recorders capture, by the name they
// stand under and by their shape. Every byte that is not part of a secret stays
// as it was, escapes and broken Unicode included.
//
// The built-in rules are scanners and not regular expressions, because a hook
// would compile those anew for each tool call.
package redact

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/dsmlog/dsm/internal/fault"
)

// Mark stands where a secret was.
const Mark = "[REDACTED]"

// Rules are a user's changes to the built-in rules.
type Rules struct {
	Off bool
	// Keys are further names whose values are secret.
	Keys []string
	// Patterns are regular expressions. One with groups hides only those.
	Patterns []string
	// Files are globs. What a call reads from or writes to a file that matches is secret.
	Files []string
}

// Redactor applies rules. The zero value has the built-in ones. It is safe for
// concurrent use.
type Redactor struct {
	off      bool
	keys     []string
	patterns []*regexp.Regexp
	known    *known
	// found, during one search, collects the values that the rules find.
	found *[]string
}

// New returns the redactor for rules.
func New(rules Rules) (Redactor, error) {
	r := Redactor{off: rules.Off}
	if rules.Off && len(rules.Keys)+len(rules.Patterns)+len(rules.Files) > 0 {
		return Redactor{}, fault.Invalid("redaction is turned off and also given rules")
	}
	for _, key := range rules.Keys {
		name := string(appendWords(nil, []byte(key)))
		if name == "" {
			return Redactor{}, fault.Invalid("redaction key %q has no letter or digit", key)
		}
		r.keys = append(r.keys, name)
	}
	for _, pattern := range rules.Patterns {
		compiled, err := regexp.Compile(pattern)
		if err != nil {
			return Redactor{}, fault.Invalid("redaction pattern: %w", err).WithHint("the syntax is RE2's, with no look-around or back-reference")
		}
		r.patterns = append(r.patterns, compiled)
	}
	return r, nil
}

// Apply returns data without its secrets, and how many there were. JSON stays
// JSON, and anything else is read as text. data itself is never changed.
func (r Redactor) Apply(data []byte) ([]byte, int) {
	if r.off {
		return data, 0
	}
	var values []string
	edits := r.find(data, &values)
	if wiser := r.knowing(values); wiser.known != r.known {
		edits = wiser.find(data, nil)
	}
	return apply(data, edits), len(edits)
}

// find returns the edits for data, and adds the values that they hide to found, if given.
func (r Redactor) find(data []byte, found *[]string) []edit {
	r.found = found
	edits, isJSON := r.inJSON(data, 0)
	if !isJSON {
		edits = r.inText(data, 0)
	}
	return edits
}

// edit replaces the bytes from start to end. A list of them is in order and
// free of overlaps.
type edit struct {
	start, end int
	with       string
}

func apply(data []byte, edits []edit) []byte {
	if len(edits) == 0 {
		return data
	}
	out, done := make([]byte, 0, len(data)+len(Mark)), 0
	for _, e := range edits {
		out, done = append(append(out, data[done:e.start]...), e.with...), e.end
	}
	return append(out, data[done:]...)
}

// merge orders edits and joins those that overlap.
func merge(edits []edit) []edit {
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	merged := edits[:0]
	for _, e := range edits {
		if last := len(merged) - 1; last >= 0 && e.start < merged[last].end {
			merged[last].end = max(merged[last].end, e.end)
		} else {
			merged = append(merged, e)
		}
	}
	return merged
}

// matches appends what the user's patterns find.
func (r Redactor) matches(edits []edit, text []byte) []edit {
	for _, pattern := range r.patterns {
		for _, spans := range pattern.FindAllSubmatchIndex(text, -1) {
			if len(spans) > 2 {
				spans = spans[2:]
			}
			for i := 0; i < len(spans); i += 2 {
				if spans[i] < spans[i+1] {
					edits = append(edits, edit{spans[i], spans[i+1], Mark})
				}
			}
		}
	}
	return edits
}
