package trail

import (
	"cmp"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/objects"
)

// frameworkGist knows the milestones that the Python package writes for LangChain and CrewAI.
func frameworkGist(r *objects.Record) (g Gist, known bool) {
	var name, value string // the members that say which it is, and what it was given or gave
	switch r.Type {
	case "model_input":
		return inputGist(r)
	case "run_start":
		name, value = "name", "input"
	case "run_end":
		value = "output"
	case "crew_kickoff_started":
		name, value = "crew_name", "inputs"
	case "crew_kickoff_completed", "crew_kickoff_failed":
		name, value = "crew_name", "output"
	case "task_started", "task_completed", "task_failed":
		name, value = "task_name", "output"
	case "lite_agent_execution_started":
		name = "agent_role"
	case "flow_started":
		name, value = "flow_name", "inputs"
	case "flow_finished", "flow_failed":
		name, value = "flow_name", "result"
	case "method_execution_started", "method_execution_finished", "method_execution_failed":
		name, value = "method_name", "result"
	default:
		return g, false
	}
	if len(r.Content) == 0 || r.Content[0] != '{' {
		return g, false
	}
	fields := jsonx.FieldsOf(r.Content)
	g = Gist{Kind: Event, Name: strings.TrimSpace(r.Type + " " + fields.Text(name))}
	told := []string{name, "flow_name"}
	// The first release kept a run's whole conversation. A crew's output has its text as "raw".
	text, _ := lastMessage(fields[value], maxWrapping)
	if g.Text = cmp.Or(jsonx.Text(fields[value], "raw"), text); g.Text != "" || IsEmpty(fields[value]) {
		told = append(told, value)
	}
	g.Says, g.Data = g.Text != "" && !strings.HasPrefix(value, "input"), without(r.Content, told...)
	return g, true
}

// inputGist tells what a model was newly sent.
func inputGist(r *objects.Record) (Gist, bool) {
	g := Gist{Kind: Event, Name: r.Type}
	for _, message := range jsonx.Elements(jsonx.Member(r.Content, "messages")) {
		text, isText := messageOf(message)
		if !isText {
			return g, false
		}
		g.Text = joinLines(g.Text, jsonx.Text(message, "role")+": "+strings.TrimSpace(text))
	}
	return g, g.Text != ""
}
