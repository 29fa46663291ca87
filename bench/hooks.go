package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

// transcriptSize is how much of each agent's transcript has been read before the timing.
const transcriptSize = 100 << 20

// hookEvent is one event of a tool call, and what the agent writes down before it.
// In both, %[1]d is the call's number, %[2]s its arguments and output, and %[3]s the time.
type hookEvent struct{ name, members, written string }

const (
	claudeCall = `"tool_name":"Bash","tool_use_id":"call-%[1]d","tool_input":%[2]s`
	geminiCall = `"timestamp":%[3]q,"tool_name":"act","tool_input":%[2]s`
	geminiLine = `{"type":"gemini","timestamp":%[3]q,"toolCalls":[{"id":"call-%[1]d","name":"act","args":%[2]s,`
	codexLine  = `{"timestamp":%[3]q,"type":"response_item","payload":{"call_id":"call-%[1]d",`
)

var hookAgents = []struct {
	name, title string
	events      []hookEvent
}{
	{"claude", "Claude Code", []hookEvent{
		{"PreToolUse", claudeCall, ""},
		{"PostToolUse", claudeCall + `,"tool_response":%[2]s`, ""},
		{"PostToolBatch", `"tool_calls":[{` + claudeCall + `,"tool_response":"done"}]`,
			`{"type":"assistant","timestamp":%[3]q,"message":{"content":[{"type":"tool_use","id":"call-%[1]d","name":"Bash","input":%[2]s}]}}` + "\n" +
				`{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"call-%[1]d","content":"done"}]},"toolUseResult":%[2]s}` + "\n"},
	}},
	{"codex", "Codex", []hookEvent{
		{"PreToolUse", claudeCall, codexLine + `"type":"function_call","name":"exec_command","arguments":"{\"cmd\":\"act\"}"}}` + "\n"},
		{"PostToolUse", claudeCall + `,"tool_response":"done"`,
			`{"type":"event_msg","payload":{"type":"item_completed","item":{"id":"call-%[1]d","status":"completed","exit_code":0,"command":%[2]s}}}` + "\n"},
	}},
	{"gemini", "Gemini CLI", []hookEvent{
		{"BeforeTool", geminiCall, geminiLine + `"status":"scheduled"}]}` + "\n"},
		{"AfterTool", geminiCall + `,"tool_response":{"llmContent":%[2]s}`, ""},
		{"", "", geminiLine + `"status":"success"}]}` + "\n"},
	}},
}

// hookRows times each event of a tool call, in the shard that append writes too.
func hookRows(e *env, t *table) error {
	r, err := e.filledRepo(e.n)
	if err != nil {
		return err
	}
	input, path, args := e.path("payload"), e.path("transcript"), eventList(1, nil)[0]
	args = jsonx.Object(args).WithText("command", "ls") // which changes no file
	filler := fmt.Appendf(nil, `{"type":"other","data":%s}`+"\n", args)
	for done, agent := range hookAgents {
		if err := os.WriteFile(path, bytes.Repeat(filler, min(transcriptSize, 200*e.n)/len(filler)), 0o600); err != nil {
			return err
		}
		calls := 0
		send := func(event hookEvent) (time.Duration, error) {
			fill := func(format string) []byte {
				if format == "" {
					return nil
				}
				return fmt.Appendf(nil, format, calls, args, time.Now().Format(time.RFC3339Nano))
			}
			if err := appendTo(path, fill(event.written)); err != nil || event.name == "" {
				return 0, err
			}
			payload := fmt.Appendf(nil, `{"session_id":%q,"transcript_path":%q,"cwd":%q,"hook_event_name":%q,%s}`, agent.name, path, r.dir, event.name, fill(event.members))
			if err := os.WriteFile(input, payload, 0o600); err != nil {
				return 0, err
			}
			hook := r.dsm("hook", "--strict", "--agent", agent.name, "--shard", eventShard).reading(input)
			hook.dir = r.dir // Codex starts a hook in its project, which must not be this work tree
			return e.process(hook)()
		}
		samples := make([][]time.Duration, len(agent.events))
		call := func() (_ time.Duration, err error) {
			calls++
			for i, event := range agent.events {
				elapsed, failure := send(event)
				samples[i], err = append(samples[i], elapsed), errors.Join(err, failure)
			}
			return 0, err
		}
		times, err := medians(processRounds, call, e.appendOne(r, eventShard))
		if err := errors.Join(err, e.expectResults(r, (done+1)*calls)); err != nil {
			return err
		}
		for i, event := range agent.events {
			if event.name != "" {
				t.add(fmt.Sprintf("`dsm hook`: %s's `%s`", agent.title, event.name), took(median(samples[i])), took(times[1]).of("`dsm append`"), atMost(1.3))
			}
		}
	}
	t.note("A hook is timed as a whole process, in a shard of %s entries, with up to %d MiB of transcript already read.", text.Number(e.n), transcriptSize>>20)
	return discard(r.dir, input, path)
}

func appendTo(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}
