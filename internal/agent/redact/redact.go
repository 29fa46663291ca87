// Package redact removes secrets from what recorders capture. It hides a value and
// nothing else: every other byte stays as it was, escapes and broken Unicode included.
//
// A value is found by its shape (shapes.go, keys.go), by what stands around it
// (assigned.go, places.go, commands.go, settings.go, json.go), or because it is known from
// elsewhere (known.go, call.go, project.go). What stands around it is weighed against how
// the value looks: the vaguer the name (names.go), the more like a secret it must be (values.go).
//
// The built-in rules are scanners and not regular expressions, because a hook
// would compile those anew for each tool call.
package redact

import (
	"cmp"
	"path"
	"regexp"
	"slices"

	"github.com/dsmlog/dsm/internal/base/fault"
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
	files    []string
	known    *known
	// withholds means that the call names a file whose content is to be kept out.
	withholds bool
	// learnt is a folder whose project's secrets are known already.
	learnt string
	// isRemote means that calls run on another machine.
	isRemote bool
	// isExcerpt means that the text is put together from another's lines, which is done once.
	isExcerpt bool
	// found, during one search, collects the values that the rules find.
	found *findings
}

// New returns the redactor for rules.
func New(rules Rules) (Redactor, error) {
	r := Redactor{off: rules.Off, files: rules.Files}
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
	for _, glob := range rules.Files {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return Redactor{}, fault.Invalid("%q is not a glob for files to redact", glob).WithHint("give a name or the end of a path, as in *.csv or secrets/*")
		}
	}
	return r, nil
}

// Apply returns data without its secrets, and how many there were. A secret that is
// found in one place goes from all. JSON stays JSON, and anything else is read as
// text. data itself is never changed.
func (r Redactor) Apply(data []byte) ([]byte, int) {
	if r.off {
		return data, 0
	}
	_, edits := r.twice(func(r Redactor) []edit { return r.find(data, 0) })
	return apply(data, edits)
}

// twice runs a search, and again if it has learnt a value, with the redactor that it returns.
func (r Redactor) twice(search func(Redactor) []edit) (Redactor, []edit) {
	var found findings
	edits := search(r.noting(&found))
	if wiser := r.knowing(found.values); wiser.known != r.known {
		return wiser, search(wiser)
	}
	return r, edits
}

// find returns the edits for data, in order. Layer 0 is a call's own data, and a
// further one what it carries: a file, or a program's output.
func (r Redactor) find(data []byte, layer int) []edit {
	edits, isJSON := r.inJSON(data, layer)
	if !isJSON && r.withholds && len(data) > 0 {
		return []edit{{end: len(data)}}
	} else if !isJSON {
		edits = r.inText(data, layer)
	}
	return merge(r.privateKeys(edits, data))
}

// edit replaces the bytes from start to end.
type edit struct {
	start, end int
	// with is what takes their place, if that is not Mark.
	with string
	// isCertain means that it holds whatever the text around it is.
	isCertain bool
	// isMore means that it hides more of the secret before it.
	isMore bool
}

// apply makes edits that are in order, and returns the number of secrets.
func apply(data []byte, edits []edit) (out []byte, secrets int) {
	if len(edits) == 0 {
		return data, 0
	}
	out, done := make([]byte, 0, len(data)+len(Mark)), 0
	for _, e := range edits {
		out, done = append(append(out, data[done:e.start]...), cmp.Or(e.with, Mark)...), e.end
		if !e.isMore {
			secrets++
		}
	}
	return append(out, data[done:]...), max(secrets, 1)
}

// merge orders edits and joins those that overlap.
func merge(edits []edit) []edit {
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	merged := edits[:0]
	for _, e := range edits {
		if len(merged) == 0 || e.start >= merged[len(merged)-1].end {
			merged = append(merged, e)
			continue
		}
		last := &merged[len(merged)-1]
		last.isMore = last.isMore || e.isMore && e.start == last.start && e.end == last.end
		last.end = max(last.end, e.end)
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
					edits = append(edits, edit{start: spans[i], end: spans[i+1], isCertain: true})
				}
			}
		}
	}
	return edits
}
