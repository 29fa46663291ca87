package otlp

import (
	"slices"
	"strings"
)

// role is what a span stands for.
type role int

const (
	otherRole role = iota
	modelRole
	toolRole
)

// roleOf goes by each dialect's marker, and never by a span's name or its other
// attributes, since parents repeat those of their children.
func roleOf(as attributes) role {
	openInference, aiSDK := strings.ToUpper(as.text("openinference.span.kind")), as.text("ai.operationId")
	openLLMetry, genAI := as.text("traceloop.span.kind"), as.text("gen_ai.operation.name", "llm.request.type")
	switch openLLMetry {
	case "agent", "workflow", "task":
		genAI = ""
	}
	switch {
	case openInference == "TOOL", aiSDK == "ai.toolCall", openLLMetry == "tool", genAI == "execute_tool":
		return toolRole
	case openInference == "LLM", strings.HasSuffix(aiSDK, ".doGenerate"), strings.HasSuffix(aiSDK, ".doStream"),
		genAI == "chat", genAI == "text_completion", genAI == "generate_content", genAI == "completion":
		return modelRole
	}
	return otherRole
}

// The attributes that say one thing, in the order in which they are believed. In each
// list GenAI's come first, then OpenInference's, OpenLLMetry's and the AI SDK's.
var (
	sessionKeys = []string{"gen_ai.conversation.id", "session.id", "traceloop.association.properties.session_id", "ai.telemetry.metadata.sessionId"}

	toolNameKeys = []string{"gen_ai.tool.name", "tool.name", "traceloop.entity.name", "ai.toolCall.name"}
	// Pydantic AI once had names of its own, and so had version 5 of the AI SDK.
	argumentKeys = []string{"gen_ai.tool.call.arguments", "tool_arguments", "input.value", "traceloop.entity.input", "ai.toolCall.args", "ai.toolCall.input"}
	resultKeys   = []string{"gen_ai.tool.call.result", "tool_response", "output.value", "traceloop.entity.output", "ai.toolCall.result", "ai.toolCall.output"}

	modelKeys = []string{"gen_ai.response.model", "llm.model_name", "ai.response.model", "gen_ai.request.model", "ai.model.id"}

	inputTokenKeys = []string{
		"gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt",
		"llm.usage.prompt_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens",
	}
	outputTokenKeys = []string{
		"gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion",
		"llm.usage.completion_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens",
	}
	cacheReadKeys = []string{
		"gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.details.cache_read_tokens", "llm.token_count.prompt_details.cache_read",
		"gen_ai.usage.cache_read_input_tokens", "ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens",
	}
	cacheWriteKeys = []string{
		"gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens", "gen_ai.usage.details.cache_write_tokens",
		"llm.token_count.prompt_details.cache_write", "gen_ai.usage.cache_creation_input_tokens",
		"gen_ai.usage.cache_write_input_tokens", "ai.usage.inputTokenDetails.cacheWriteTokens",
	}

	// repetitions start the keys of what each call has again: the model's instructions and
	// the tools' definitions. An entry holds what is new.
	repetitions = []string{
		"gen_ai.system_instructions", "gen_ai.tool.definitions", "model_request_parameters", "logfire.json_schema",
		"gen_ai.tool.json_schema", "llm.tools.", "llm.request.functions.", "ai.prompt.tools",
	}
)

func isRepetition(key []byte) bool {
	return slices.ContainsFunc(repetitions, func(prefix string) bool { return hasPrefix(key, prefix) })
}

// takeRepetitions also takes the name of the conversation, which is the entry's session.
func (as attributes) takeRepetitions(conversation string) {
	for i := range as {
		a := &as[i]
		a.taken = a.taken || isRepetition(a.key) || string(a.bytes) == conversation && slices.Contains(sessionKeys, string(a.key))
	}
}

// The names of GenAI's events. Its current one has the attributes of a span. Formerly
// each message was an event, as in gen_ai.user.message, and so was each reply.
const (
	detailsEvent = "gen_ai.client.inference.operation.details"
	choiceEvent  = "gen_ai.choice"
	toolEvent    = "gen_ai.tool.message"
)
