package shape

import "github.com/dsmlog/dsm/internal/base/jsonx"

// PromptText returns what a person sent: the content of a [TypePrompt] entry if that is
// a string, and else its member "prompt".
func PromptText(content []byte) string {
	text, isText := jsonx.String(content)
	if !isText {
		text, _ = jsonx.String(jsonx.Member(content, "prompt"))
	}
	return text
}
