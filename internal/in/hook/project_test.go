package hook_test

import (
	"strings"
	"testing"
	"time"

	kit "github.com/dsmlog/dsm/internal/testkit/agenttest"
)

func TestARecordedProjectSurvivesGitAndShowsARollback(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		a, calc := r.agent, r.Path("calc.py")
		r.Sh("dsm key show > ~/trusted.key")
		r.shell("echo pass", "ok")
		r.shell("echo boom; exit 3", "tool_error")
		r.read(calc)
		r.tool(a.Edit(calc, "    return a - b", "    return a + b"), "ok")
		r.tool(a.Edit(calc, "absent", "present"), "tool_error")
		r.shell("rm calc.py", "denied")
		for _, command := range []string{
			"cp -r .dsm ~/older", "git add -A", "git commit -m wip", "touch a", "git stash -u", "sleep 3",
			"touch b", "git reset --hard HEAD~", "git clean -fd", "echo still recorded",
		} {
			r.shell(command, "ok")
		}
		r.take(kit.Turn{Forbid: []string{"rm"}})
		if tracked := r.Sh("git ls-tree -r --name-only ORIG_HEAD"); tracked != "calc.py" {
			t.Errorf("the agent committed %q", tracked)
		}
		checks := []string{"dsm doctor", `dsm verify --key "$(cat ~/trusted.key)"`}
		r.Sh(strings.Join(checks, "\n"))
		r.count(t, "gap", 0)

		r.Sh("rm -r .dsm; cp -r ~/older .dsm")
		for _, check := range checks {
			if out := r.Try(check); out.Code != 1 || !strings.Contains(out.Stdout, "mark") {
				t.Errorf("%s after a rollback: %+v", check, out)
			}
		}
	})
}

func TestEventsOutlastTheirRepository(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		r.shell("echo before", "ok")
		r.shell("mv .dsm ~/away", "ok")
		r.shell("exit 3", "tool_error")
		r.shell("rm calc.py", "denied")
		r.tool(kit.Call{Name: "nosuch", Args: kit.Object{}}, "protocol_error")
		r.shell("mv ~/away .dsm", "ok")
		r.take(kit.Turn{Forbid: []string{"rm"}})
		r.count(t, "gap", 0)
		r.Sh("dsm doctor")
	})
}

func TestSecretsOfAnEditedFileStayOut(t *testing.T) {
	const old, fresh, inherited = "k9Xq2Lm" + "Old77", "w4Tz8Rb" + "New55", "zq81hhs" + "72kkdpa99"
	forEachAgent(t, func(t *testing.T, r *run) {
		env := r.Path("credentials") // Gemini will not read .env
		r.WriteFile(env, "API_TOKEN="+old+"\n")
		r.Env = []string{"DEPLOY_SECRET=" + inherited}
		r.read(env)
		if r.agent == kit.Codex {
			r.tool(r.agent.Edit(env, "API_TOKEN="+old, "API_TOKEN="+fresh), "ok")
		} else {
			r.tool(r.agent.Edit(env, old, fresh), "ok")
		}
		r.shell("grep API_TOKEN credentials | cut -d= -f2", "ok")
		r.shell("printenv DEPLOY_SECRET; true", "ok")
		r.shell("grep -i cookie: calc.py; touch z", "ok")
		r.take(kit.Turn{})
		stored := r.Sh("grep -c " + fresh + " credentials; dsm log --json; cat ~/.config/dsm/sessions/*/*")
		for _, secret := range []string{old, fresh, inherited} {
			if at := strings.Index(stored, secret); at >= 0 {
				t.Errorf("stored …%s", stored[max(0, at-300):at+len(secret)])
			}
		}
	})
}

func TestRecordingGoesOnPastASeal(t *testing.T) {
	forEachAgent(t, func(t *testing.T, r *run) {
		const seal = "dsm seal --shard sessions --archive ~/archive"
		r.shell("echo before", "ok")
		r.shell("rm calc.py", "denied")
		r.shell(seal, "ok")
		r.shell("exit 3", "tool_error")
		r.take(kit.Turn{Forbid: []string{"rm"}})
		r.count(t, "gap", 0)
		r.Sh("dsm doctor; dsm replay | grep 'echo before'; dsm replay | grep 'exit 3'")
		if list := r.Sh("dsm session list --json"); strings.Count(list, "session_id") != 1 || !strings.Contains(list, `"orphans":0`) {
			t.Errorf("the sessions are %s", list)
		}
		if replay := r.Sh("dsm replay"); strings.Contains(replay, "no result") {
			t.Error(replay)
		}
	})
}

func TestCallsAfterTheHookWasTakenAwayArriveLate(t *testing.T) {
	for _, mend := range []string{"the hint", "a new session"} {
		t.Run(mend, func(t *testing.T) {
			t.Parallel()
			r := recorded(t, kit.Claude, "")
			r.shell("git stash --all", "ok")
			// It takes some seconds to notice. Until then events go to the spool, since the trail is stashed too.
			const wait = "true; sleep 1"
			spooled := ""
			r.replies = append(r.replies, kit.Reply{Calls: []kit.Call{r.agent.Shell(wait)}, While: func() bool {
				before := spooled
				if spooled = r.Try("find ~/.config/dsm -type f | wc -l").Stdout; spooled != before {
					r.expect(wait, "ok")
				}
				return spooled != before
			}})
			r.shell("exit 3", "tool_error")
			r.Run(r.agent, kit.Turn{Replies: r.replies})
			r.replies = nil
			r.Sh("git stash pop; dsm flush; sleep 1") // what is recorded within a second takes the time of its recording
			ended := time.Now()
			doctor := r.Try("dsm doctor")
			_, hint, _ := strings.Cut(doctor.Stdout, "dsm hook --agent")
			if hint, _, _ = strings.Cut(hint, "\n"); doctor.Code != 1 || hint == "" {
				t.Fatalf("doctor: %+v", doctor)
			}
			if mend == "the hint" {
				r.Sh("dsm hook --agent" + hint)
				r.ExpectActions(r.want...)
			} else {
				r.take(kit.Turn{})
			}
			r.Sh("dsm doctor")
			for _, e := range r.OfType("result") {
				if e.Time.After(ended) {
					t.Errorf("%v has the time of its recording", e.Content)
				}
			}
		})
	}
}
