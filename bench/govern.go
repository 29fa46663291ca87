package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/dsmlog/dsm/internal/base/text"
)

func init() { register(suite{name: "govern", title: "Governance", run: runGovern}) }

const benchPolicy = `{"agents":["*"],"forbidden_actions":["Delete*"],"approval_required":["Refund"],"rate_limit":{"calls":100000000,"seconds":3600}}`

// runGovern times a hook call with and without --policy, for a new agent and for
// one that has had a fiftieth of -n calls decided.
func runGovern(e *env, t *table) error {
	r, err := e.filledRepo(e.n)
	if err != nil {
		return err
	}
	decided := e.n / 50
	var calls bytes.Buffer
	for i := range decided {
		fmt.Fprintf(&calls, `{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"Read","arguments":{}}}`+"\n", i)
	}
	policy, history, event := e.path("policy.json"), e.path("calls.jsonl"), e.path("event.json")
	err = cmp.Or(os.WriteFile(policy, []byte(benchPolicy), 0o600), os.WriteFile(history, calls.Bytes(), 0o600),
		os.WriteFile(event, []byte(`{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Read","tool_input":{"file_path":"README.md"}}`), 0o600))
	for _, c := range []command{
		r.dsm("identity", "register", "new", "--shard", eventShard),
		r.dsm("identity", "register", "busy", "--shard", eventShard),
		r.dsm("policy", "set", policy),
		r.dsm("mcp", "proxy", "--policy", "--as", "busy", "--shard", eventShard, "--", "cat").reading(history),
	} {
		if err == nil {
			_, err = e.run(c)
		}
	}
	if err != nil {
		return err
	}
	hook := func(args ...string) trial {
		return e.process(r.dsm(append([]string{"hook", "--shard", eventShard}, args...)...).reading(event))
	}
	times, err := medians(processRounds, hook(), hook("--as", "new"), hook("--as", "busy"))
	if err != nil {
		return err
	}
	work, without := "`dsm hook` under a policy, whole process, at "+text.Number(e.n)+" entries", took(times[0]).of("without")
	t.add(work, took(times[1]), without, atMost(1.5))
	t.add("The same, after "+text.Number(decided)+" decisions", took(times[2]), without, atMost(1.5))
	if err := os.WriteFile(policy, manyRules(200), 0o600); err != nil {
		return err
	} else if err := os.WriteFile(event, []byte(shellEvent), 0o600); err != nil {
		return err
	} else if _, err := e.run(r.dsm("policy", "set", policy)); err != nil {
		return err
	}
	if times, err = medians(processRounds, hook(), hook("--as", "new")); err != nil {
		return err
	}
	t.add("`dsm hook` on a pipeline under 200 rules", took(times[1]), took(times[0]).of("with no policy"), atMost(1.3))
	return discard(r.dir)
}

const shellEvent = `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Bash","tool_input":{"command":"git log --oneline -n 20 | grep -v Merge | head -5 2>/dev/null"}}`

// manyRules returns a policy of which each rule has to be tried on shellEvent, and none matches.
func manyRules(n int) []byte {
	conditions := []string{`"command":["git task-%d --force*","git task-%[1]d -f"]`, `"command":"tool-%d apply"`, `"writes":"*/secrets-%d/*"`, `"args":{"target":"prod-%d"}`}
	rules := make([]string, n)
	for i := range rules {
		rules[i] = fmt.Sprintf(`{"effect":"deny",`+conditions[i%len(conditions)]+`,"reason":"not without a review"}`, i)
	}
	return []byte(`{"agents":["*"],"rules":[` + strings.Join(rules, ",") + `]}`)
}
