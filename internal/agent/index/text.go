package index

import (
	"bytes"
	"slices"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Searched returns the JSON of a record that a search looks at, or nil.
func Searched(r *objects.Record) []byte {
	switch {
	case r.Encoding != "" || r.Type == shape.TypeStart || r.Type == shape.TypeEnd:
		return nil
	case shape.IsMemory(r.Type):
		return said(r.Content, "statement")
	case r.Type == shape.TypePrompt:
		return said(r.Content, "prompt")
	case r.Type == shape.TypeModelCall && r.Content != nil && r.Content[0] == '{':
		return jsonx.Member(r.Content, "text")
	case r.Type == shape.TypeFileChange && r.Content != nil && r.Content[0] == '{':
		return values(r.Content, func(name string) bool { return name == "path" || name == "from" || name == "diff" })
	}
	return unwrapped(r.Content)
}

// said returns the member of a content that holds what was said, or else all of it.
func said(content []byte, name string) []byte {
	if member := jsonx.Member(content, name); member != nil {
		return member
	}
	return unwrapped(content)
}

// envelope has the members of a hook's payload that say where it came from.
var envelope = []string{
	"agent_id", "agent_transcript_path", "conversation_id", "cursor_version", "cwd", "generation_id", "hook_event_name", "model",
	"permission_mode", "prompt_id", "session_id", "stop_hook_active", "timestamp", "tool_use_id", "transcript_path", "turn_id",
	"user_email", "workspace_roots", "agent_type", "background_tasks", "context_window", "effort", "session_crons",
}

// unwrapped returns a content as it is, or if it is a hook's payload, what that carries.
func unwrapped(content []byte) []byte {
	if !bytes.Contains(content, []byte(`"hook_event_name":`)) || jsonx.Member(content, "hook_event_name") == nil {
		return content
	}
	if reply := jsonx.Member(content, "prompt_response"); reply != nil { // beside the prompt, which has its own entry
		return reply
	}
	return values(content, func(name string) bool { return !slices.Contains(envelope, name) })
}

// values returns the one value of an object whose name is wanted, or an array of several, or nil.
func values(object []byte, wanted func(name string) bool) []byte {
	var list [][]byte
	_ = jsonx.Members(object, func(name, value []byte) { // a body is valid JSON
		if wanted(string(name)) {
			list = append(list, value)
		}
	})
	switch len(list) {
	case 0:
		return nil
	case 1:
		return list[0]
	}
	pieces := make([][]byte, 0, 2*len(list)+1)
	for _, value := range list {
		pieces = append(pieces, []byte(","), value)
	}
	pieces[0] = []byte("[")
	return bytes.Join(append(pieces, []byte("]")), nil)
}

// gist is the same for entries of one type that say the same. Where one string is
// nine tenths of a text, as a system prompt is beside its episode's number, that is
// what the text says. An entry that fails never stands for one that verifies.
func (s *sealer) gist(r *objects.Record, text []byte) digest {
	if longest := longestString(text); 10*len(longest) >= 9*len(text) {
		text = longest
	}
	kind := encoder(make([]byte, 0, 64))
	if r.Type == "hook" { // the end of a turn repeats its reply
		kind.text(shape.TypeModelCall)
	} else {
		kind.text(r.Type)
	}
	kind.flag(r.Unverified != "")
	return s.digest(kind, text)
}

// longestString returns the longest string of valid JSON, with its quotes.
func longestString(value []byte) (longest []byte) {
	for i := 0; i < len(value); i++ {
		if value[i] != '"' {
			continue
		}
		start := i
		for i++; value[i] != '"'; i++ {
			if value[i] == '\\' {
				i++
			}
		}
		if i+1-start > len(longest) {
			longest = value[start : i+1]
		}
	}
	return longest
}
