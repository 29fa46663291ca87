package otlp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/base/jsonx"
)

// exchange is what is new in a call of a model: the end of its input, and its reply.
type exchange struct {
	input
	answer
}

type input struct {
	// question is the last message with the role of the user, and previous the one before.
	question string
	previous digest
	// questions counts those messages.
	questions int
	// isFresh says that the model has not answered the question before.
	isFresh bool
	// hasInput says that it was captured, even if it has no text.
	hasInput bool
}

type answer struct {
	reply    string
	hasReply bool
}

type digest [16]byte

func digestOf(parts ...[]byte) digest {
	joined := make([]byte, 0, 1<<10)
	for _, part := range parts {
		joined = appendBytes(joined, 1, part)
	}
	sum := sha256.Sum256(joined)
	return digest(sum[:])
}

// hear takes the next message of the input. text is called only for a user's.
func (x *input) hear(role string, text func() string) {
	x.hasInput = true
	switch strings.ToLower(role) {
	case "user", "human":
		said := text()
		if said == "" { // a tool's result, as Anthropic's API sends it
			return
		} else if x.questions > 0 {
			x.previous = digestOf([]byte(x.question))
		}
		x.question, x.questions, x.isFresh = said, x.questions+1, true
	case "system", "developer":
	default:
		x.isFresh = false
	}
}

// choose takes a reply. Of several choices the first counts.
func (x *answer) choose(text string) {
	x.reply, x.hasReply = cmp.Or(x.reply, text), true
}

// readAttributes takes a call's messages, in the first dialect that has them. An output
// that asks for tools is not taken, since the reply's text does not say all of it.
func (x *exchange) readAttributes(as attributes) {
	for _, key := range [...]string{"gen_ai.input.messages", "ai.prompt.messages"} {
		if a := as.find(key); a != nil {
			a.taken = x.hasInput || x.readInput(a.structure())
		}
	}
	if a := as.find("gen_ai.output.messages"); a != nil {
		messages := jsonx.Elements(a.structure())
		a.taken = len(messages) == 1
		for _, message := range messages {
			text, isWhole := readContent(message)
			x.choose(text)
			a.taken = a.taken && isWhole
		}
	}
	if v := as.take("ai.response.text", "ai.response.object"); v.number != 0 {
		x.choose(string(v.text()))
	}
	heard := x.hasInput
	for _, m := range flattened(as, true, "llm.input_messages.", "gen_ai.prompt.") {
		if !heard {
			x.hear(m.role, m.text)
		}
	}
	for _, m := range flattened(as, false, "llm.output_messages.", "gen_ai.completion.") {
		x.choose(m.text())
	}
	// Beside messages, these are the whole request and response once more.
	if x.hasInput {
		as.take("input.value")
	}
	if x.hasReply {
		as.take("output.value")
	}
}

// readInput reports whether it could read a list of messages. The history is most of what
// is sent, so it goes through that once.
func (x *input) readInput(list []byte) bool {
	var heard input
	in := jsontext.NewDecoder(bytes.NewBuffer(list), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	takes := func(kind jsontext.Kind) bool {
		token, err := in.ReadToken()
		return err == nil && token.Kind() == kind
	}
	if !takes('[') {
		return false
	}
	for in.PeekKind() == '{' && takes('{') {
		var role string
		var content []byte
		for in.PeekKind() == '"' {
			name, nameErr := in.ReadValue()
			isRole, isContent := string(name) == `"role"`, string(name) == `"parts"` || string(name) == `"content"`
			value, err := in.ReadValue()
			if end := int(in.InputOffset()); nameErr != nil || err != nil {
				return false
			} else if isRole {
				role, _ = jsonx.String(value)
			} else if isContent {
				content = list[end-len(value) : end]
			}
		}
		if !takes('}') {
			return false
		}
		heard.hear(role, func() string { return textOf(content) })
	}
	if !takes(']') {
		return false
	}
	*x = heard
	return true
}

// readEvent takes an event or a log record, if it is one of GenAI's, and reports whether
// it says no more than the exchange and the history do.
func (x *exchange) readEvent(e *event) (isSpent bool) {
	name := string(e.name)
	if name == detailsEvent {
		as := slices.Clone(e.attributes)
		x.readAttributes(as)
		return !slices.ContainsFunc(as, func(a attribute) bool { return !a.taken && !isRepetition(a.key) })
	}
	body := jsonx.FieldsOf(e.body.structure())
	if name == choiceEvent {
		message := body["message"]
		if message == nil {
			message = e.attributes.get("message").json()
		}
		text, isWhole := readContent(message)
		x.choose(text)
		return isWhole && text == x.reply
	}
	role, isMessage := messageRole(name)
	if isMessage {
		x.hear(role, func() string {
			if content := body["content"]; content != nil {
				return textOf(content)
			}
			return e.attributes.get("content").content()
		})
	}
	return isMessage
}

func messageRole(event string) (role string, isMessage bool) {
	role, isGenAI := strings.CutPrefix(event, "gen_ai.")
	role, isMessage = strings.CutSuffix(role, ".message")
	return role, isGenAI && isMessage
}

func hasPrefix(key []byte, prefix string) bool {
	return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
}

// structure returns what may be JSON, which is sent as a string or as a structured value.
func (v value) structure() []byte {
	if v.number == stringValue {
		return v.bytes
	}
	return v.json()
}

// content returns the text of a message's content. A string may be that text, or spell its parts.
func (v value) content() string {
	if v.number != stringValue {
		return textOf(v.json())
	}
	if parts := jsonx.Elements(v.bytes); len(parts) > 0 && !slices.ContainsFunc(parts, func(part []byte) bool { return !isPart(part) }) {
		return textOf(v.bytes)
	}
	return string(v.bytes)
}

func isPart(value []byte) bool {
	part := jsonx.FieldsOf(value)
	return part.Has("type") || len(part) == 1
}

func orElse(value, other []byte) []byte {
	if value == nil {
		return other
	}
	return value
}

func textOf(content []byte) string {
	text, _ := readContent(content)
	return text
}

// readContent returns the text in a string, in a list of parts, or in a message that has
// either, and whether there is nothing else in it.
func readContent(content []byte) (text string, isWhole bool) {
	if bytes.HasPrefix(content, []byte("{")) {
		message := jsonx.FieldsOf(content)
		text, isWhole = readParts(orElse(message["parts"], message["content"]))
		return text, isWhole && !message.Has("tool_calls")
	}
	return readParts(content)
}

func readParts(content []byte) (_ string, isWhole bool) {
	if text, isText := jsonx.String(content); isText {
		return text, true
	}
	var texts []string
	parts := jsonx.Elements(content)
	for _, part := range parts {
		var kind, text string
		_ = jsonx.Members(part, func(name, value []byte) { // anything else has no text
			switch string(name) {
			case "type":
				kind, _ = jsonx.String(value)
			case "text", "content":
				text, _ = jsonx.String(value)
			}
		})
		if text != "" && (kind == "" || kind == "text" || kind == "input_text" || kind == "output_text") {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, "\n"), len(texts) == len(parts)
}
