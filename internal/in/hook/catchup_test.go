package hook

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/in/transcript"
	"github.com/dsmlog/dsm/internal/testkit/recordtest"
	"github.com/dsmlog/dsm/internal/testkit/storetest"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

// session is one whose events and transcript the test makes up.
type session struct {
	*recordtest.Trail
	t           *testing.T
	agent, path string
	options     record.Options
}

func newSession(t *testing.T, agent string) *session {
	return &session{Trail: recordtest.New(t), t: t, agent: agent, path: filepath.Join(t.TempDir(), "s.jsonl")}
}

func (s *session) send(event string, members ...string) {
	members = append(members, fmt.Sprintf(`"session_id":"s","hook_event_name":%q,"transcript_path":%q`, event, s.path))
	Parse([]byte("{"+strings.Join(members, ",")+"}"), s.agent).Record(s.Recorder(s.options), "")
}

func (s *session) write(text ...string) {
	file, err := os.OpenFile(s.path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	storetest.Check(s.t, err)
	defer file.Close()
	_, err = file.WriteString(strings.Join(text, ""))
	storetest.Check(s.t, err)
}

func tool(name string) string { return fmt.Sprintf(`"tool_name":%q,"tool_use_id":%[1]q`, name) }

func asks(name string) string {
	return fmt.Sprintf(`{"type":"assistant","timestamp":%q,"message":{"content":[{"type":"tool_use","id":%q,"name":%[2]q,"input":{"note":"CANARY"}}]}}`+"\n",
		time.Now().Format(time.RFC3339Nano), name)
}

func ends(name, members string) string {
	return fmt.Sprintf(`{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":%q,"content":"CANARY"}]}%s}`+"\n", name, members)
}

const denial = `,"toolDenialKind":"permission-rule"`

func TestWhatATranscriptHidesIsOnRecord(t *testing.T) {
	s := newSession(t, claude)
	s.send("PreToolUse", tool("a"))
	refused := ends("a", denial)
	s.write(asks("a"), "not JSON, CANARY\n\r\n[1]\n", `{"type":"from-the-future"}`+"\n", refused[:20])
	s.send("Stop")
	s.write(refused[20:], asks("b"), `{"type":"user","mess`)
	s.send("SessionEnd")
	records := s.Expect("intent a", "unparsed", "hook", "denied<0", "unparsed", "intent b", "unknown<5", "session_end")
	for i, reason := range map[int]string{1: "MiB: 2", 4: "cut short"} {
		if text := string(records[i].Content); !strings.Contains(text, reason) || strings.Contains(text, "CANARY") {
			t.Errorf("entry %d holds %s", i, text)
		}
	}

	s = newSession(t, claude)
	s.write(`{"kind":"another version"}` + "\n")
	s.send("Stop", `"turn":1`)
	s.send("Stop", `"turn":2`)
	s.path = t.TempDir()
	s.send("Stop")
	s.Expect("unparsed", "hook", "hook", "unparsed", "hook")
}

func TestAnErrorIsRecordedOnceWhicheverHookGetsToRun(t *testing.T) {
	const failed = `{"type":"user","promptId":"p"}` + "\n" + `{"type":"assistant","isApiErrorMessage":true,"message":{"content":"API Error"}}` + "\n"
	for _, order := range []string{"write end", "write failure end", "failure write end", "write end failure"} {
		s := newSession(t, claude)
		for step := range strings.FieldsSeq(order) {
			switch step {
			case "write":
				s.write(failed)
			case "failure":
				s.send("StopFailure", `"prompt_id":"p","last_assistant_message":"API Error"`)
			case "end":
				s.send("SessionEnd")
			}
		}
		s.Expect("error", "session_end")
	}
}

func TestStateHoldsNoContentAndMayBeLost(t *testing.T) {
	s := newSession(t, claude)
	s.write(asks("a"), ends("a", denial), asks("b"))
	dir, err := local.Dir()
	storetest.Check(t, err)
	for turn, spoil := range []func(string) error{
		os.Remove,
		func(file string) error { return os.WriteFile(file, []byte(`{"cursors":{"`), 0o600) },
		func(string) error {
			return os.WriteFile(s.path, []byte(asks("b")+ends("b", "")+asks("a")+ends("a", "")), 0o600)
		},
		os.Remove,
	} {
		s.send("Stop", fmt.Sprintf(`"turn":%d`, turn))
		files, _ := filepath.Glob(filepath.Join(dir, "sessions", "*", "*"))
		if kept, err := os.ReadFile(files[0]); err != nil || len(kept) == 0 || bytes.Contains(kept, []byte("CANARY")) {
			t.Errorf("the state is %s, %v", kept, err)
		}
		storetest.Check(t, spoil(files[0]))
	}
	s.Expect("intent a", "denied<0", "hook", "hook", "hook", "intent b", "ok<5", "hook")
}

func TestALaunchIsNotAnEnd(t *testing.T) {
	s := newSession(t, claude)
	notice := func(id, status string) string {
		return fmt.Sprintf(`"prompt":"<task-notification><tool-use-id>%s</tool-use-id>%s<summary><status>completed</status></summary>"`, id, status)
	}
	for _, name := range []string{"a", "b", "c"} {
		s.send("PreToolUse", tool(name))
		s.send("PostToolUse", tool(name), `"tool_response":{"backgroundTaskId":"task-`+name+`"}`)
		s.write(asks(name), ends(name, ""))
	}
	s.send("UserPromptSubmit", notice("a", ""))
	s.send("UserPromptSubmit", notice("a", "<status>failed</status>"))
	s.send("PostToolUse", tool("TaskStop"), `"tool_response":{"task_id":"task-b"}`)
	s.send("SessionEnd")
	s.Expect("intent a", "paused<0", "intent b", "paused<2", "intent c", "paused<4", "hook", "tool_error<0", "hook",
		"intent TaskStop", "ok<9", "cancelled<2", "unknown<4", "session_end")
}

func TestAHeldCallStaysHeld(t *testing.T) {
	s := newSession(t, claude)
	s.options.Gate = recordtest.ByName
	s.send("PreToolUse", tool("pay"))
	s.write(`{"type":"mode","sessionId":"s"}`+"\n", asks("pay"), ends("pay", denial))
	s.send("SessionEnd")
	s.importAll()
	s.Expect("intent pay", "paused<0", "session_end")
}

func TestABatchStandsInForAMissingTranscript(t *testing.T) {
	s := newSession(t, claude)
	s.send("PreToolUse", tool("cat"))
	s.send("PostToolUse", tool("cat"), `"tool_response":{}`)
	const refusal = `,"tool_response":"<tool_use_error>No match</tool_use_error>"}`
	s.send("PostToolBatch", `"tool_calls":[{`+tool("cat")+refusal+`,{`+tool("Edit")+refusal+`]`)
	s.Expect("intent cat", "ok<0", "intent Edit", "tool_error<2")
}

func TestGeminiCallsThatHooksSawFirstAreNotRepeated(t *testing.T) {
	s := newSession(t, gemini)
	const call = `"tool_name":"glob","tool_input":{"a":1,"b":2}`
	for _, at := range []string{"1", "1", "2"} {
		s.send("BeforeTool", call, `"timestamp":`+at)
	}
	for range 2 {
		s.send("AfterTool", call, `"timestamp":3,"tool_response":{}`)
	}
	told := `{"id":"%d","name":"glob","args":{"b":2,"a":1},"status":%q}`
	s.write(`{"type":"gemini","toolCalls":[`, fmt.Sprintf(told+","+told+","+told, 1, "success", 2, "cancelled", 3, "error"), "]}\n")
	s.send("AfterAgent")
	s.Expect("intent glob", "intent glob", "ok<0", "cancelled<1", "intent glob", "tool_error<4", "hook")
}

func TestCursorsTurnClosesItsCalls(t *testing.T) {
	s := newSession(t, cursor)
	s.options.Gate = recordtest.ByName
	s.send("preToolUse", tool("rm"))
	s.send("postToolUseFailure", tool("rm"), `"failure_type":"permission_denied"`)
	s.send("preToolUse", tool("Task"))
	s.send("afterAgentResponse", `"text":"Done."`)
	s.send("stop", `"status":"error"`)
	s.Expect("intent rm", "denied<0", "intent Task", "hook", "unknown<2", "error")
}

func TestASessionStaysInOneTrail(t *testing.T) {
	recordtest.New(t)
	t.Setenv("DSM_DATA_DIR", "")
	root, err := disk.RealPath(t.TempDir())
	storetest.Check(t, err)
	for _, project := range []string{"a", "a/inner"} {
		s, err := store.Init(filepath.Join(root, project, ".dsm"), store.InitOptions{})
		storetest.Check(t, err)
		storetest.Check(t, s.Close())
	}
	t.Chdir(filepath.Join(root, "a"))
	for _, c := range []struct {
		start, cwd, trail string
		visiting          bool
	}{
		{"", "a/inner/deep", "a/inner/.dsm", false},
		{"a", "a/inner", "a/.dsm", false},
		{"a", "elsewhere", "a/.dsm", false},
		{"elsewhere", "a", "a/.dsm", true},
		{"", "elsewhere", "", false},
	} {
		within := func(name string) string {
			if name == "" {
				return ""
			}
			return filepath.Join(root, name)
		}
		t.Setenv("CLAUDE_PROJECT_DIR", within(c.start))
		p := Parse(fmt.Appendf(nil, `{"cwd":%q}`, within(c.cwd)), claude)
		if trail := p.FindTrail(""); trail != within(c.trail) || p.visiting != c.visiting {
			t.Errorf("%+v: found %q, visiting %t", c, trail, p.visiting)
		}
	}
}

func TestNotedEventsKeepNoSecretOfTheProject(t *testing.T) {
	s := newSession(t, cursor)
	file := filepath.Join(t.TempDir(), ".env")
	storetest.Check(t, os.WriteFile(file, []byte("API_TOKEN=CANARY-k9Xq2\n"), 0o600))
	s.send("afterFileEdit", fmt.Sprintf(`"file_path":%q,"edits":[{"old_string":"CANARY-w4Tz8","new_string":"CANARY-k9Xq2"}]`, file))
	s.send("beforeSubmitPrompt", fmt.Sprintf(`"cwd":%q,"prompt":"Try CANARY-k9Xq2 again."`, filepath.Dir(file)))
	for _, r := range s.Expect("hook", "prompt") {
		if bytes.Contains(r.Content, []byte("CANARY")) {
			t.Errorf("stored %s", r.Content)
		}
	}
}

func replies(id, text, stop string) string {
	return fmt.Sprintf(`{"type":"assistant","sessionId":"s","timestamp":%q,"message":{"id":%q,"stop_reason":%s,"content":[{"type":"text","text":%q}]}}`+"\n",
		time.Now().Format(time.RFC3339Nano), id, stop, text)
}

func (s *session) importAll() {
	found, err := transcript.Under(s.path)
	storetest.Check(s.t, err)
	_, err = transcript.Import(s.t.Context(), s.Recorder(record.Options{}), found.Heads, func(uint64, uint64) {})
	storetest.Check(s.t, err)
}

func TestRepliesOutlastALostStateTheSpoolAndAnErasure(t *testing.T) {
	s := newSession(t, claude)
	dir, err := local.Dir()
	storetest.Check(t, err)
	s.write(replies("m1", "CANARY", "null"))
	s.send("UserPromptSubmit", `"prompt":"sent while it replies"`)
	s.write(replies("m1", "and the rest", `"end_turn"`))
	mend := s.Break()
	s.options.Warn = func(error) {}
	s.send("Stop", `"turn":1`)
	mend()
	storetest.Check(t, os.RemoveAll(filepath.Join(dir, "sessions")))
	s.send("Stop", `"turn":2`)
	if reply := s.Expect("prompt", "model_call", "hook", "hook")[1]; shape.ParseModelCall(reply.Content).Text != "CANARY\n\nand the rest" {
		t.Errorf("the reply is %s", reply.Content)
	}

	_, err = seal.Erase(t.Context(), (*repo.Repo)(s.Store), seal.EraseOptions{Shard: recordtest.Shard, Grep: "CANARY", Reason: "test"})
	storetest.Check(t, err)
	storetest.Check(t, os.RemoveAll(filepath.Join(dir, "sessions")))
	s.write(replies("m2", "next", "null"))
	s.send("Stop", `"turn":3`)
	s.importAll()
	s.Expect("prompt", "model_call", "hook", "hook", "model_call", "hook")
}

func TestAnImportKnowsWhatHooksWroteWithoutIDs(t *testing.T) {
	s := newSession(t, gemini)
	now := func() string { return time.Now().Format(time.RFC3339Nano) }
	asked := now()
	s.send("BeforeAgent", `"prompt":"Go."`)
	s.send("BeforeTool", `"tool_name":"glob","tool_input":{"a":1}`)
	s.send("AfterTool", `"tool_name":"glob","tool_input":{"a":1},"tool_response":{}`)
	const call = `{"id":"%d","name":"glob","args":{},"status":"success","timestamp":%q}`
	s.write(`{"sessionId":"s","projectHash":"0"}`+"\n", fmt.Sprintf(`{"type":"user","timestamp":%q,"content":"Go."}`+"\n", asked),
		fmt.Sprintf(`{"type":"gemini","timestamp":%q,"toolCalls":[`+call+","+call+"]}\n", asked, 1, now(), 2, now()))
	s.importAll()
	s.importAll()
	s.Expect("prompt", "intent glob", "ok<1", "intent glob", "ok<3")
}
