package daryl

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/canon"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

const memorySchema = "agent_memory.v1"

var memoryKinds = []string{"fact", "hypothesis", "inference", "decision"}

// mapped is an entry as a record, before its Seq and Links are known.
type mapped struct {
	record *objects.Record
	// names are what later entries may call this one.
	names []name
	// cites holds, for each reference, the names to try in order.
	cites [][]name
}

// mayBeTarget is a quick test that is true of every entry that has names.
func (p *parser) mayBeTarget() bool {
	return bytes.Contains(p.fields[fieldMetadata], []byte(`"action_intent"`)) ||
		bytes.Contains(p.fields[fieldContent], []byte(memorySchema))
}

// mapEntry turns the line just checked into a record that shares no memory
// with it. What the native shape has no place for stays in Original.
func (p *parser) mapEntry(line []byte, shard string) *mapped {
	r := &objects.Record{ID: p.digest}
	m := &mapped{record: r}
	r.Shard, r.Time, r.Original = shard, p.time.instant(), string(line)
	r.SessionID, r.Source, r.Aka = label(p.fields[fieldSessionID]), label(p.fields[fieldSource]), label(p.fields[fieldHash])
	if stated, err := objects.ParseID(r.Aka); err == nil {
		r.ID = stated // an altered entry stays where its hash is cited
	}
	r.Prev, _ = objects.ParseID(string(p.text(fieldPrevHash)))
	r.Content, r.Metadata = readable(p.fields[fieldContent]), readable(p.fields[fieldMetadata])
	if r.Metadata[0] == 'n' {
		r.Metadata = []byte("{}")
	} else if r.Metadata[0] != '{' {
		r.Metadata = object(pair{"value", r.Metadata})
	}
	if bytes.Contains(r.Content, []byte(memorySchema)) && m.asMemory(p.fields[fieldID]) {
		return m
	}
	switch r.Type = label(jsonx.Member(r.Metadata, "event_type")); r.Type {
	case "action_intent":
		m.asIntent(p.fields[fieldID])
	case "action_result":
		m.asResult()
	case "session_start", "session_end":
		r.Content = orElse(unwrap(r.Content), r.Content)
	case "snapshot":
		r.Content = orElse(jsonx.Member(unwrap(r.Content), "snapshot_data"), r.Content)
	default:
		// A type that promises a shape is not taken on the word of a label.
		if r.Type == "" || r.Type == "intent" || r.Type == "result" || slices.Contains(memoryKinds, r.Type) {
			r.Type = "event"
		}
	}
	return m
}

func (m *mapped) asIntent(id []byte) {
	r := m.record
	content := unwrap(r.Content)
	action := label(orElse(jsonx.Member(content, "action_name"), jsonx.Member(r.Metadata, "action_name")))
	args := orElse(jsonx.Member(content, "payload"), content, r.Content)
	r.Type, r.Content = "intent", object(pair{"action", jsonx.Quote(nil, action)}, pair{"args", args})
	m.names = []name{nameOf(byIntentID, label(id))}
}

func (m *mapped) asResult() {
	r := m.record
	content := unwrap(r.Content)
	outcome := `"unknown"`
	switch string(orElse(jsonx.Member(content, "success"), jsonx.Member(r.Metadata, "success"))) {
	case "true":
		outcome = `"ok"`
	case "false":
		outcome = `"tool_error"`
	}
	result := orElse(jsonx.Member(content, "result"), content, r.Content)
	r.Type, r.Content = "result", object(pair{"outcome", []byte(outcome)}, pair{"result", result})
	if id := label(jsonx.Member(r.Metadata, "intent_id")); id != "" {
		m.cites = [][]name{{nameOf(byIntentID, id)}}
	}
}

// asMemory maps a memory record, and reports whether the entry is one.
func (m *mapped) asMemory(id []byte) bool {
	r := m.record
	members, _ := (&canon.Encoder{Style: canon.UTF8}).Members(unwrap(r.Content))
	kind, statement := label(member(members, "kind")), member(members, "statement")
	if label(member(members, "schema")) != memorySchema || !slices.Contains(memoryKinds, kind) || canon.Unquote(statement) == nil {
		return false
	}
	list := func(key string) []byte {
		if value := member(members, key); bytes.HasPrefix(value, []byte("[")) {
			return value
		}
		return []byte("[]")
	}
	var references []string
	if json.Unmarshal(list("depends_on"), &references) != nil {
		return false
	}
	r.Type, r.Metadata = kind, withSourceID(r.Metadata, label(id))
	r.Content = object(pair{"statement", statement}, pair{"confidence", orElse(member(members, "confidence"), null)},
		pair{"depends_on", list("depends_on")}, pair{"source_refs", list("source_refs")})
	m.names = []name{nameOf(byHash, strings.TrimPrefix(r.Aka, "v1:")), nameOf(byEntryID, label(id))}
	for _, ref := range references {
		m.cites = append(m.cites, []name{nameOf(byHash, strings.TrimPrefix(ref, "v1:")), nameOf(byEntryID, ref)})
	}
	return true
}

func withSourceID(metadata []byte, id string) []byte {
	var members []pair
	_ = jsonx.Members(metadata, func(key, value []byte) { // metadata is an object
		if string(key) != "source_id" {
			members = append(members, pair{string(key), value})
		}
	})
	return object(append(members, pair{"source_id", jsonx.Quote(nil, id)})...)
}

// readable copies a field with its characters unescaped, so that search finds them.
func readable(field []byte) []byte {
	if !bytes.Contains(field, []byte(`\u`)) {
		return bytes.Clone(field)
	}
	text, _ := canon.UTF8.Append(nil, field) // the field has been through the same parser
	return text
}

// unwrap returns the object that content is, or holds as a string, or else nil.
func unwrap(content []byte) []byte {
	if content[0] == '{' {
		return content
	}
	if text, err := canon.UTF8.Append(nil, canon.Unquote(content)); err == nil && text[0] == '{' {
		return text
	}
	return nil
}

func orElse(values ...[]byte) []byte {
	for _, value := range values {
		if value != nil {
			return value
		}
	}
	return nil
}

// label makes any JSON value fit an entry's label. One that has to be cut
// ends in a hash of the whole, so that different values stay apart.
func label(value []byte) string {
	text := string(orElse(canon.Unquote(value), value))
	if bytes.Equal(value, null) {
		return ""
	}
	if objects.CheckLabel("label", text) == nil {
		return text
	}
	return strings.ToValidUTF8(text[:200], "") + "~" + objects.Sum([]byte(text)).Short()
}

// object joins names and JSON values into an object.
func object(members ...pair) []byte { return join(members, ":", ",") }

func join(members []pair, colon, comma string) []byte {
	out := []byte("{")
	for i, m := range members {
		if i > 0 {
			out = append(out, comma...)
		}
		out = append(append(jsonx.Quote(out, m.name), colon...), m.value...)
	}
	return append(out, '}')
}

type pair struct {
	name  string
	value []byte
}
