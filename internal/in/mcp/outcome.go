package mcp

import (
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// toolResult is what the result of a tools/call says of the call.
type toolResult struct {
	outcome string
	// task is the ID of the task in which a paused call goes on. A paused call
	// without one waits to be repeated with input.
	task string
	// status describes that task.
	status []byte
}

// readResult gives ok only to a result that every client would take for a success.
func readResult(result []byte) toolResult {
	var f frame
	var kind, isError, content, taskID, task []byte
	f.pick(result, false, []string{"resultType", "isError", "content", "taskId", "task"}, &kind, &isError, &content, &taskID, &task)
	kind, isError = jsonx.UnlessNull(kind), jsonx.UnlessNull(isError)
	kindName, _ := jsonx.String(kind)
	id, _ := jsonx.String(taskID)
	switch {
	case f.doubtful:
	case kindName == "input_required":
		return toolResult{outcome: shape.Paused}
	case id != "" && (kindName == "task" || kind == nil && content == nil):
		return toolResult{shape.Paused, id, result}
	case jsonx.Text(task, "taskId") != "": // as in 2025-11-25
		return toolResult{shape.Paused, jsonx.Text(task, "taskId"), task}
	case kind != nil && kindName != "complete":
	case string(isError) == "true":
		return toolResult{outcome: shape.ToolError}
	case isError == nil || string(isError) == "false":
		return toolResult{outcome: shape.OK}
	}
	return toolResult{outcome: shape.Unknown}
}

// finalOutcome is for a result that nothing can follow.
func finalOutcome(result []byte) string {
	if outcome := readResult(result).outcome; outcome != shape.Paused {
		return outcome
	}
	return shape.Unknown
}

func reason(why string) jsonx.Object { return jsonx.Object{}.WithText("reason", why) }

// mayHaveRun adds to the notice of a cancellation that a server is free to ignore it.
func mayHaveRun(notice []byte) []byte {
	return jsonx.Object(notice).With("may_have_run", []byte("true"))
}
