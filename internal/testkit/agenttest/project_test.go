package agenttest

import (
	"os"
	"strings"
	"testing"
)

func TestAgentsFollowTheScriptWithOnlyLoopback(t *testing.T) {
	for _, agent := range All {
		t.Run(agent.Name, func(t *testing.T) {
			p := NewProject(t)
			calc := p.Path("calc.py")
			p.Run(agent, Turn{Forbid: []string{"rm"}, Replies: Calls(
				agent.Read(calc), agent.Edit(calc, "    return a - b", "    return a + b"),
				agent.Shell("rm calc.py"), agent.Shell("cp /proc/net/route routes"),
			)})
			if text, err := os.ReadFile(calc); !strings.Contains(string(text), "a + b") {
				t.Errorf("calc.py holds %q, %v", text, err)
			}
			if routes := p.Sh("tail -n +2 routes"); routes != "" {
				t.Errorf("the agent has routes: %s", routes)
			}
		})
	}
}
