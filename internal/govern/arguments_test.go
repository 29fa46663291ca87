package govern

import (
	"strings"
	"testing"

	"github.com/dsmlog/dsm/internal/govern/rule"
)

const onCommands = `{"agents":["*"],"rules":[{"effect":"ask","command":"make deploy"},
	{"effect":"deny","command":"rm -r -f","reason":"it cannot be undone"},{"effect":"deny","args":{"password":"live-*"}}]}`

func TestADecisionNamesItsRuleAndKeepsNoArgument(t *testing.T) {
	g := newRig(t, onCommands)
	g.call("Bash", `{"command":"ls"}`, permitted)
	if d := g.call("Bash", `{"command":"make deploy | rm -fr private"}`, ruleDenied); d.Match != (rule.Match{Rule: 2}) || d.Tally.Breaches != 1 {
		t.Errorf("the decision is %+v", d)
	}
	if d := g.call("Bash", `{"command":"$private"}`, approvalRequired); d.Match != (rule.Match{Rule: 2, Unsure: true}) {
		t.Errorf("the decision is %+v", d)
	}
	told := g.try("Bash", `{"command":"rm -rf private"}`).Reason
	if want := `rule 2 of the policy denies "rm -r -f": it cannot be undone (rule_denied)`; told != want {
		t.Errorf("the agent is told %q", told)
	}
	if entry, _ := lastEntry(g.as(""), DecisionsPrefix+"bot"); strings.Contains(string(entry.Content), "private") {
		t.Errorf("the decision is %s", entry.Content)
	}
	g.mustFind()
}

func TestARuleSeesWhatIsRedacted(t *testing.T) {
	g := newRig(t, onCommands)
	g.call("login", `{"password":"live-4f9a2c7e"}`, ruleDenied)
	g.call("login", `{"password":"test-4f9a2c7e"}`, permitted)
	report, err := Review(t.Context(), g.as(""), ReviewOptions{})
	if g.check(err); len(report.Findings) > 0 || report.Unchecked != 2 {
		t.Errorf("the review is %+v", report)
	}
}

func TestAnApprovalBindsWhatRunsAndNotItsCaption(t *testing.T) {
	g := newRig(t, onCommands)
	g.approve(g.call("Bash", `{"command":"make deploy","description":"Deploy"}`, approvalRequired))
	g.call("Bash", `{"command":"make deploy prod","description":"Deploy"}`, approvalRequired)
	g.call("Bash", `{"command":"make deploy","dangerouslyDisableSandbox":true}`, approvalRequired)
	g.call("Bash", `{"description":"Deploy now","command":"make deploy"}`, approved)
	g.call("Bash", `{"command":"make deploy"}`, approvalRequired)

	g.setPolicy(`{"agents":["*"],"approval_required":["ticket"]}`)
	g.approve(g.call("ticket", `{"description":"one"}`, approvalRequired))
	g.call("ticket", `{"description":"another"}`, approvalRequired)
	g.mustFind()
}

func TestADecisionThatLeavesOutItsRuleIsFound(t *testing.T) {
	g := newRig(t, onCommands)
	g.call("Bash", `{"command":"ls"}`, permitted)
	for _, command := range []string{"rm -rf a", "make deploy", "$x"} {
		g.forgeDecision("Bash", `{"command":"`+command+`"}`, func(*standing, *Request, *tally) {})
	}
	g.mustFind("decision_mismatch", "decision_mismatch", "decision_mismatch")
}
