package trail

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// maxWrapping is how deep a message's text is looked for.
const maxWrapping = 8

// messageOf returns the text of a string, or of a message as MCP, the models' APIs and LangChain
// spell one. An image or the like stands as its type in brackets.
func messageOf(value []byte) (text string, isText bool) { return textOf(value, maxWrapping) }

func textOf(value []byte, depth int) (text string, isText bool) {
	if len(value) == 0 || depth == 0 {
		return "", false
	}
	switch value[0] {
	case '[':
		return blocksText(jsonx.Elements(value))
	case '{':
		// Most objects are no message, and this spares them the parsing.
		if !bytes.Contains(value, []byte(`"content"`)) && !bytes.Contains(value, []byte(`"generations"`)) {
			return "", false
		}
		return messageText(value, depth-1)
	}
	return jsonx.String(value)
}

func messageText(value []byte, depth int) (text string, isText bool) {
	m := jsonx.FieldsOf(value)
	switch content := m["content"]; {
	case m.Has("generations"):
		if choices := jsonx.Elements(firstElement(m["generations"])); len(choices) > 0 {
			return jsonx.String(jsonx.Member(choices[0], "text"))
		}
	case len(content) > 0 && content[0] == '[':
		return textOf(content, depth)
	case m.Has("role") || slices.Contains([]string{"ai", "human", "system", "tool", "AIMessageChunk"}, m.Text("type")):
		return jsonx.String(content)
	}
	return "", false
}

func firstElement(array []byte) []byte {
	if elements := jsonx.Elements(array); len(elements) > 0 {
		return elements[0]
	}
	return nil
}

// lastMessage takes a message, a list of them, a batch of lists, or an object with only
// such "messages". One may be a pair of role and text.
func lastMessage(history []byte, depth int) (text string, isText bool) {
	if messages := jsonx.Member(history, "messages"); messages != nil && without(history, "messages") == nil {
		history = messages
	}
	if elements := jsonx.Elements(history); len(elements) > 0 && depth > 0 {
		return lastMessage(elements[len(elements)-1], depth-1)
	}
	return textOf(history, depth)
}

// blocksText joins the parts of a message. It fails unless each is one.
func blocksText(blocks [][]byte) (string, bool) {
	var parts []string
	for _, raw := range blocks {
		block := jsonx.FieldsOf(raw)
		kind := block.Text("type")
		part, isText := jsonx.String(block["text"])
		switch {
		case isText && (len(block) == 1 || strings.HasSuffix(kind, "text")):
		case kind == "resource" && block.Object("resource").Has("text"):
			part = block.Object("resource").Text("text")
		case kind == "resource" || kind == "resource_link":
			part = "[" + cmp.Or(block.Text("uri"), block.Object("resource").Text("uri"), kind) + "]"
		case slices.Contains([]string{"image", "image_url", "input_image", "audio", "document", "tool_use"}, kind):
			part = "[" + cmp.Or(block.Text("mimeType"), block.Text("mime_type"), block.Object("source").Text("media_type"), kind) + "]"
		case block.Has("inlineData"):
			part = "[" + cmp.Or(block.Object("inlineData").Text("mimeType"), "data") + "]"
		default:
			return "", false
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "\n"), len(parts) > 0
}

// IsEmpty reports whether a JSON value says nothing.
func IsEmpty(value []byte) bool {
	switch string(value) {
	case "", "null", "{}", "[]", `""`:
		return true
	}
	return false
}
