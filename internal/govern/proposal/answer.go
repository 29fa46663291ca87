package proposal

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	strictjson "github.com/go-json-experiment/json"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// Answer is what a provider said.
type Answer struct {
	raw string
	// structured is the object that holds the requested fields, if one is chosen.
	structured []byte
	chosen     bool
	// objects are all that the answer holds, and prose is the text around them.
	// The boundaries apply to all of it, so nothing hides beside the chosen object.
	objects [][]byte
	prose   []string
	// defects are rejections that were found while reading.
	defects []Issue
}

// ParseAnswer reads {raw_output, structured_output}, or takes any other text for
// the raw output. A provider's faults are no error: they are grounds for rejection.
func ParseAnswer(text []byte) (*Answer, error) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, fault.Invalid("it is not UTF-8 text: if it is UTF-16 or Latin-1, save it as UTF-8")
	}
	envelope, err := canon.UTF8.Append(nil, text)
	raw, structured := member(envelope, "raw_output"), member(envelope, "structured_output")
	if err != nil || raw == nil && structured == nil {
		return answerFromText(string(text)), nil
	}
	a := &Answer{structured: []byte("{}")}
	var isText bool
	if a.raw, isText = jsonx.String(raw); raw != nil && !isText {
		a.defects = append(a.defects, wrongType("raw_output", "a string"))
	}
	if structured != nil && structured[0] != '{' {
		a.defects = append(a.defects, wrongType("structured_output", "an object"))
	} else if structured != nil {
		a.structured, a.chosen, a.objects = structured, hasRequestedField(structured), [][]byte{structured}
	}
	a.objects = append(a.objects, besideOutput(envelope))
	a.search(a.raw)
	for _, holder := range [][]byte{envelope, a.structured} {
		for _, name := range []string{"narrative", "raw_output", "content"} {
			if text, isText := jsonx.String(member(holder, name)); isText && text != a.raw {
				a.search(text)
			}
		}
	}
	return a, nil
}

func answerFromText(raw string) *Answer {
	a := &Answer{raw: raw, structured: []byte("{}")}
	a.search(raw)
	return a
}

// search takes in the JSON objects that stand in a text. The first that holds a
// requested field becomes the structured output, unless that has one already.
func (a *Answer) search(text string) {
	for start := objectStart(text); start >= 0; start = objectStart(text) {
		var found json.RawMessage
		err := json.NewDecoder(strings.NewReader(text[start:])).Decode(&found)
		object, ambiguity := canon.UTF8.Append(nil, found)
		if err != nil || ambiguity != nil {
			a.defects = append(a.defects, malformed())
			break
		}
		a.prose, text = append(a.prose, text[:start]), text[start+len(found):]
		if a.objects = append(a.objects, object); !a.chosen && hasRequestedField(object) {
			a.structured, a.chosen = object, true
		}
	}
	a.prose = append(a.prose, text)
}

// objectStart finds a brace that a quoted name follows, or returns -1. Other braces are prose.
func objectStart(text string) int {
	for i := range len(text) {
		if text[i] == '{' && strings.HasPrefix(strings.TrimLeft(text[i+1:], " \t\r\n"), `"`) {
			return i
		}
	}
	return -1
}

func hasRequestedField(object []byte) bool {
	requested := []string{"proposal", "claimed_checks", "claimed_check_coverage", "limitations", "candidate_rule_handling", "truth_claim"}
	return slices.ContainsFunc(requested, func(name string) bool { return !isEmpty(member(object, name)) })
}

// member is for JSON that canon has spelled. It takes null for absent.
func member(object []byte, name string) []byte {
	return jsonx.UnlessNull(jsonx.Member(object, name))
}

func isEmpty(value []byte) bool {
	return slices.Contains([]string{"", `""`, "[]", "{}", "false"}, string(value))
}

// besideOutput returns the members of an envelope that are not read in another way.
func besideOutput(envelope []byte) []byte {
	rest := []byte{'{'}
	_ = jsonx.Members(envelope, func(name, value []byte) { // it has been parsed before
		if searched := value[0] == '"' && oneOf(string(name), "raw_output narrative content"); !searched && string(name) != "structured_output" {
			rest = append(append(append(jsonx.Quote(rest, name), ':'), value...), ',')
		}
	})
	return append(bytes.TrimSuffix(rest, []byte(",")), '}')
}

// preimage returns the bytes whose hash is the raw_output_hash, as Daryl spells them.
func (a *Answer) preimage(p Provider) ([]byte, error) {
	return canon.ASCII.Marshal(map[string]any{"provider": p, "raw_output": a.raw, "structured_output": json.RawMessage(a.structured)})
}

// fields is the structured output, as far as its members have the right types.
type fields struct {
	proposal, ruleHandling, coverageLevel string
	claimed, limitations, warnings, open  []string
	coverage                              []struct {
		Check string `json:"check_id"`
		How   string `json:"coverage"`
	}
}

func (a *Answer) fields() (f fields, defects []Issue) {
	const text, texts = "a string", "a list of strings"
	for _, field := range []struct {
		name, want string
		into       any
	}{
		{"proposal", text, &f.proposal},
		{"claimed_checks", texts, &f.claimed},
		{"claimed_check_coverage", "a list of {check_id, coverage}, both strings", &f.coverage},
		{"limitations", texts, &f.limitations},
		{"candidate_rule_handling", text, &f.ruleHandling},
		{"truth_claim", "true or false", new(bool)},
		{"warnings", texts, &f.warnings},
		{"surfaced_missing_checks", texts, &f.open},
		{"coverage_level", text, &f.coverageLevel},
		{"promoted_candidate_rules", "a list", new([]any)},
		{"candidate_rules", "a list of objects", new([]struct{})},
		{"scope", "an object", new(struct{})},
		{"referenced_scope", "an object", new(struct{})},
	} {
		if value := member(a.structured, field.name); value != nil && (strictjson.Unmarshal(value, field.into) != nil || listsNull(value)) {
			defects = append(defects, wrongType(field.name, field.want))
		}
	}
	return f, defects
}

// listsNull finds what would be decoded as an empty item.
func listsNull(value []byte) bool {
	var items []json.RawMessage
	return json.Unmarshal(value, &items) == nil && slices.ContainsFunc(items, func(item json.RawMessage) bool { return string(item) == "null" })
}

func malformed() Issue {
	return Issue{Code: "malformed_answer", Message: "the answer holds JSON that is broken, cut off or has a repeated name"}
}

func wrongType(field, want string) Issue {
	return Issue{Code: "invalid_field_type", Field: field, Message: fmt.Sprintf("%q must be %s", field, want)}
}
