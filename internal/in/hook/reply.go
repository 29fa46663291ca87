package hook

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// Every agent takes exit code 2 as a block, and 1 as a warning.
const (
	exitWarn  = 1
	exitBlock = 2
)

// Reply returns the standard output and the exit code that the sender accepts.
// troubled means that a warning has gone to stderr. A block's reason goes there too.
func (p *Payload) Reply(decision record.Decision, troubled bool) (stdout string, code int) {
	if !decision.Allows() {
		why := string(jsonx.Verbatim(decision.Message()))
		switch p.agent {
		case cursor:
			stdout = `{"permission":"deny","user_message":` + why + `,"agent_message":` + why + "}\n"
		case gemini:
			stdout = `{"decision":"deny","reason":` + why + "}\n"
		}
		return stdout, exitBlock
	}
	switch {
	case p.agent == cursor && (p.MayAct() || p.is("subagentStart")):
		return `{"permission":"allow"}` + "\n", 0 // Cursor may be set to block on any other code
	case p.agent == cursor && p.is("beforeSubmitPrompt"):
		return `{"continue":true}` + "\n", 0
	case p.agent == cursor || p.agent == gemini: // Gemini would read stderr in place of an empty stdout
		stdout = "{}\n"
	}
	if troubled {
		code = exitWarn
	}
	return stdout, code
}

// AfterFailure decides on an event that the hook could not handle. That blocks an action only
// under a policy, or if the command line, which may not have parsed, lets nothing run unchecked.
func (p *Payload) AfterFailure(enforcing bool, args []string) record.Decision {
	failsClosed := func(arg string) bool {
		flag, value, _ := strings.Cut(arg, "=")
		return (flag == "--strict" || flag == "--policy") && value != "false"
	}
	if p.MayAct() && (enforcing || slices.ContainsFunc(args, failsClosed)) {
		return record.Decision{Outcome: shape.Denied, Reason: "the hook has failed"}
	}
	return record.Decision{}
}
