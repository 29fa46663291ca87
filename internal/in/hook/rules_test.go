package hook_test

import (
	"strings"
	"testing"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
)

func TestRulesStopAForcedPushAndTheAgentGoesOn(t *testing.T) {
	const push = "echo pushing | (cat; git push --force origin HEAD:main 2>&1) | tail -1"
	forEachAgent(t, func(t *testing.T, r *run) {
		r.WriteFile("policy.json", `{"agents":["*"],"rules":[{"effect":"deny","command":"git push --force*","reason":"no rewriting shared history"},
			{"effect":"deny","writes":"*.env"},{"effect":"ask","command":"touch deployed"}]}`)
		r.Sh("git init -q --bare remote.git; git remote add origin remote.git")
		r.shell(push, "ok")
		r.take(kit.Turn{})
		if audit := r.Try("dsm audit --policy policy.json"); audit.Code != 1 || !strings.Contains(audit.Stdout, "no rewriting shared history (outcome: ok)") {
			t.Errorf("the audit of the older trail gives %+v", audit)
		}

		r.Sh("git -C remote.git update-ref -d refs/heads/main $(git rev-parse HEAD); dsm policy set policy.json")
		r.shell(push, "denied")
		r.tool(r.agent.Write(r.Path(".env"), "A=1\n"), "denied")
		r.shell("touch went-on", "ok")
		if r.agent == kit.Codex { // what it then types into a shell fires no hook
			shell := r.agent.Background("bash")
			shell.Args["tty"] = true
			r.call(shell, "bash", "paused")
		}
		r.shell("touch deployed", "paused")
		r.Run(r.agent, kit.Turn{Replies: r.replies})
		r.Sh(`test -e went-on; test ! -e .env; test ! -e deployed; test -z "$(git -C remote.git for-each-ref)"
			grep -rq 'rule 1 of the policy denies.*no rewriting shared history' ` + r.agent.Transcripts)

		r.Sh("dsm policy approve $(dsm policy pending | awk '/touch deployed/ {print $1}')")
		again := r.agent.Shell("touch deployed")
		if r.agent != kit.Codex {
			again.Args["description"] = "In other words"
		}
		r.Run(r.agent, kit.Turn{Replies: kit.Calls(again)})
		r.Sh("test -e deployed; dsm verify; dsm policy verify")
	})
}
