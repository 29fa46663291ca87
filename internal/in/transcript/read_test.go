package transcript

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
)

func codexCall(id, output string) string {
	return fmt.Sprintf(`{"type":"response_item","payload":{"type":"function_call","call_id":%q,"name":"exec_command","arguments":"{\"cmd\":\"ls\"}"}}`+"\n"+
		`{"type":"response_item","payload":{"type":"function_call_output","call_id":%[1]q,"output":%q}}`+"\r\n", id, output)
}

var codexSample = "\ufeff" + codexCall("a", "Chunk\nProcess running with session ID 1\nOutput:\n") +
	codexCall("b", "Chunk\nProcess exited with code 0\nOutput:\nls failed: x\naborted by user") +
	codexCall("c", "Chunk\nProcess exited with code 10\nOutput:\n\nProcess exited with code 0\n") +
	codexCall("d", "Command blocked by PreToolUse hook: no") + codexCall("e", "who knows") +
	`{"type":"event_msg","payload":{"type":"item_completed","item":{"id":"a","status":"failed","exit_code":7}}}` + "\n"

// readInParts returns how each call stands, after reading the text as it grows to each size.
func readInParts(t *testing.T, format *Format, path, text string, sizes ...int) map[string]string {
	calls, cursor := map[string]string{}, new(Cursor)
	for _, size := range sizes {
		storetest.Check(t, os.WriteFile(path, []byte(text[:size]), 0o600))
		for more := true; more; {
			news, err := format.Read(path, cursor)
			storetest.Check(t, err)
			for _, call := range news.Calls {
				calls[call.ID] = fmt.Sprintf("%s %s %s", call.Name, call.Args, call.Outcome)
			}
			more = news.More
		}
	}
	return calls
}

func TestAReadingMayStopAnywhere(t *testing.T) {
	want := map[string]string{"a": shape.ToolError, "b": shape.OK, "c": shape.ToolError, "d": shape.Denied, "e": shape.Unknown}
	for id, outcome := range want {
		want[id] = `Bash {"command":"ls"} ` + outcome
	}
	path := filepath.Join(t.TempDir(), "t.jsonl")
	for cut := range len(codexSample) {
		if got := readInParts(t, FormatOf("codex"), path, codexSample, cut, len(codexSample)); !maps.Equal(got, want) {
			t.Fatalf("cut at %d: %q", cut, got)
		}
	}
}

func TestHugeTranscriptsAreReadInBoundedParts(t *testing.T) {
	path, long := filepath.Join(t.TempDir(), "t.jsonl"), strings.Repeat("x", maxNews)
	text := codexCall("a", long) + `{"type":"` + strings.Repeat(long, MaxLine/maxNews) + "\"}\n" + codexCall("b", "")
	storetest.Check(t, os.WriteFile(path, []byte(text), 0o600))
	var cursor Cursor
	first, err := FormatOf("codex").Read(path, &cursor)
	storetest.Check(t, err)
	second, err := FormatOf("codex").Read(path, &cursor)
	storetest.Check(t, err)
	if len(first.Calls) != 1 || !first.More || len(second.Calls) != 1 || second.More || second.Unreadable != 1 || cursor.Offset != int64(len(text)) {
		t.Errorf("%d calls and then %d, with %d unreadable lines, up to %d", len(first.Calls), len(second.Calls), second.Unreadable, cursor.Offset)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(codexSample)
	f.Add(`{"type":"gemini","toolCalls":[{"id":"a","name":"run_shell_command","status":"success","result":[{}],"resultDisplay":[[]]}]}` + "\n")
	f.Add(`{"type":"assistant","message":{"content":[{"type":"tool_use","id":"a"}]}}` + "\n" +
		`{"type":"queue-operation","operation":"enqueue","content":"<task-notification><tool-use-id>a<status>failed"}` + "\n")
	path := filepath.Join(f.TempDir(), "t.jsonl")
	f.Fuzz(func(t *testing.T, text string) {
		for _, format := range formats {
			for id, call := range readInParts(t, format, path, text, len(text)/2, len(text)) {
				if outcome := call[strings.LastIndexByte(call, ' ')+1:]; id == "" || outcome != "" && shape.CheckOutcome(outcome) != nil {
					t.Fatalf("call %q: %s", id, call)
				}
			}
		}
	})
}
