package agenttest

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// Entry is one of the project's trail, as "dsm log --json" prints it.
type Entry struct {
	ID       string    `json:"id"`
	Type     string    `json:"type"`
	Session  string    `json:"session_id"`
	Time     time.Time `json:"timestamp"`
	Links    []string  `json:"links"`
	Content  Object    `json:"content"`
	Metadata Object    `json:"metadata"`
}

// Entries returns the entries of all shards, oldest first.
func (p *Project) Entries() (entries []Entry) {
	p.t.Helper()
	for line := range strings.Lines(p.Sh("dsm log --json --reverse")) {
		var e Entry
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			p.t.Fatalf("%v: %s", err, line)
		}
		entries = append(entries, e)
	}
	return entries
}

// Actions returns a line for each intent: its command, or else its tool, then " => "
// and the outcomes of its results.
func (p *Project) Actions() (actions []string) {
	p.t.Helper()
	at := map[string]int{}
	for _, e := range p.Entries() {
		switch e.Type {
		case "intent":
			args, _ := e.Content["args"].(Object)
			command, _ := args["command"].(string)
			tool, _ := e.Content["action"].(string)
			if tool == "apply_patch" {
				command = ""
			}
			at[e.ID], actions = len(actions), append(actions, cmp.Or(command, tool)+" =>")
		case "result":
			outcome, _ := e.Content["outcome"].(string)
			actions[at[e.Links[0]]] += " " + outcome
		}
	}
	return actions
}

// ExpectActions requires [Project.Actions] to be these, in any order.
func (p *Project) ExpectActions(want ...string) {
	p.t.Helper()
	surplus := p.Actions()
	for _, action := range want {
		if at := slices.Index(surplus, action); at >= 0 {
			surplus = slices.Delete(surplus, at, at+1)
		} else {
			p.t.Errorf("the trail lacks %q", action)
		}
	}
	for _, action := range surplus {
		p.t.Errorf("the trail also has %q", action)
	}
}

// OfType returns the entries of one type.
func (p *Project) OfType(kind string) []Entry {
	p.t.Helper()
	return slices.DeleteFunc(p.Entries(), func(e Entry) bool { return e.Type != kind })
}

// Usage adds up the trail's model calls.
func (p *Project) Usage() (total Usage) {
	p.t.Helper()
	for _, e := range p.OfType("model_call") {
		count := func(name string) int {
			usage, _ := e.Content["usage"].(Object)
			n, _ := usage[name].(float64)
			return int(n)
		}
		total.add(Usage{1, count("input_tokens"), count("output_tokens"), count("cache_read_tokens"), count("cache_write_tokens")})
	}
	return total
}
