package shape

import "github.com/dsmlog/dsm/internal/base/jsonx"

// PromptText returns what a person sent: the content of a [TypePrompt] entry if that is
// a string, and else its member "prompt".
func PromptText(content []byte) string {
	text, isText := jsonx.String(content)
	if !isText {
		text = jsonx.Text(content, "prompt")
	}
	return text
}

// IsRetold reports whether an agent's other entries tend to hold the text of one of that
// type: a change is in its call, and a prompt or a reply in the event that ends its turn.
func IsRetold(kind string) bool {
	return kind == TypeFileChange || kind == TypePrompt || kind == TypeModelCall
}
