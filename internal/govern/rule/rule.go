package rule

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/govern/rule/shell"
)

// The effects of a rule.
const (
	Deny = "deny"
	Ask  = "ask"
)

// Rule denies or holds the calls that meet all of its conditions.
type Rule struct {
	Effect  string               `json:"effect"`
	Action  Patterns             `json:"action,omitzero"`
	Command Patterns             `json:"command,omitzero"`
	Writes  Patterns             `json:"writes,omitzero"`
	Args    map[string]Condition `json:"args,omitzero"`
	Reason  string               `json:"reason,omitzero"`
}

// Patterns are alternatives. A file may give one without the brackets.
type Patterns []string

// UnmarshalJSON takes a string or a list of them.
func (p *Patterns) UnmarshalJSON(value []byte) error {
	*p = Patterns{}
	for _, element := range leaves(value) {
		pattern, isText := jsonx.String(element)
		if !isText {
			return errors.New("want a pattern in quotes, or a list of them")
		}
		*p = append(*p, pattern)
	}
	return nil
}

// Condition is what a rule asks of one argument: patterns, or else one bound.
type Condition struct {
	Patterns Patterns `json:"-"`
	Above    *float64 `json:"above,omitzero"`
	Below    *float64 `json:"below,omitzero"`
}

type bounds Condition

// MarshalJSON writes what UnmarshalJSON reads.
func (c Condition) MarshalJSON() ([]byte, error) {
	if c.Patterns != nil {
		return jsonx.Marshal(c.Patterns)
	}
	return json.Marshal(bounds(c))
}

// UnmarshalJSON takes patterns, or an object with a bound.
func (c *Condition) UnmarshalJSON(value []byte) error {
	if value[0] != '{' {
		return c.Patterns.UnmarshalJSON(value)
	}
	if json.Unmarshal(value, (*bounds)(c)) != nil || (c.Above == nil) == (c.Below == nil) || len(jsonx.FieldsOf(value)) != 1 {
		return errors.New(`want either "above" or "below", with a number`)
	}
	return nil
}

func (c Condition) fit(value []byte, at place) fit {
	if c.Patterns != nil {
		return best(leaves(value), func(leaf []byte) fit { return at.fitsAnyCase(c.Patterns, shell.Word{Text: textOf(leaf)}) })
	} else if string(value) == unreadable {
		return maybe
	}
	n, err := strconv.ParseFloat(string(value), 64)
	return fitIf(err != nil || c.Above != nil && n > *c.Above || c.Below != nil && n < *c.Below)
}

// fitsAnyCase ignores case, as the file systems of macOS and Windows do.
func (p place) fitsAnyCase(patterns []string, w shell.Word) fit {
	lower := place{dir: strings.ToLower(p.dir)}
	for _, dir := range p.visited {
		lower.visited = append(lower.visited, strings.ToLower(dir))
	}
	w.Text = strings.ToLower(w.Text)
	return best(patterns, func(pattern string) fit { return lower.fitsWord(strings.ToLower(pattern), w) })
}

// wordsOf splits a command's pattern.
func wordsOf(pattern string) []string {
	words := strings.Fields(pattern)
	if len(words) > 0 {
		words[0] = shell.ProgramName(words[0])
	}
	return words
}

// fit says whether a rule applies to a call.
func (r *Rule) fit(c *Call) fit {
	if r.Action != nil && !c.isNamed(r.Action) {
		return no
	}
	f := yes
	for key, condition := range r.Args {
		f = min(f, best(c.find(key), func(value []byte) fit { return condition.fit(value, place{dir: c.dir}) }))
	}
	if r.Command != nil && f != no {
		f = min(f, r.fitsCommands(c))
	}
	if r.Writes != nil && f != no {
		f = min(f, r.fitsWrites(c))
	}
	return f
}

// fitsCommands takes any tool that the rule names for a shell.
func (r *Rule) fitsCommands(c *Call) fit {
	if !c.isShell() && (r.Action == nil || c.Name == patchTool) {
		return no
	}
	script := c.commands()
	return max(min(maybe, fitIf(script.Doubt != "")), best(r.Command, func(pattern string) fit {
		words := wordsOf(pattern)
		return best(script.Commands, func(command shell.Command) fit { return c.place.fitsCommand(words, command) })
	}))
}

func (r *Rule) fitsWrites(c *Call) fit {
	switch {
	case c.isShell():
		script := c.commands()
		return max(min(maybe, fitIf(script.Doubt != "")), best(script.Writes, func(w shell.Word) fit { return c.place.fitsAnyCase(r.Writes, w) }))
	case c.edits():
		return best(c.written(), func(name string) fit { return place{dir: c.dir}.fitsAnyCase(r.Writes, shell.Word{Text: name}) })
	}
	return no
}

// String says what the rule is about.
func (r *Rule) String() string {
	var parts []string
	for _, patterns := range []Patterns{r.Action, r.Command} {
		if patterns != nil {
			parts = append(parts, strings.Join(patterns, ", "))
		}
	}
	if r.Writes != nil {
		parts = append(parts, "writing "+strings.Join(r.Writes, ", "))
	}
	for _, key := range slices.Sorted(maps.Keys(r.Args)) {
		switch c := r.Args[key]; {
		case c.Above != nil:
			parts = append(parts, fmt.Sprintf("%s above %v", key, *c.Above))
		case c.Below != nil:
			parts = append(parts, fmt.Sprintf("%s below %v", key, *c.Below))
		default:
			parts = append(parts, key+" "+strings.Join(c.Patterns, ", "))
		}
	}
	return strings.Join(parts, " with ")
}

// Rules are those of one policy.
type Rules []Rule

// Match names the rule that settles a call. The zero Match is for none.
type Match struct {
	// Rule counts from 1.
	Rule int `json:"rule,omitzero"`
	// Unsure means that it turns on what is known only when the call runs, so the call is held.
	Unsure bool `json:"unsure,omitzero"`
}

// Name is how messages and reports refer to the rule.
func (m Match) Name() string { return "rule " + strconv.Itoa(m.Rule) }

// Match returns the first rule that denies a call, or else the first that asks, or else
// the first that may deny, or may ask.
func (rules Rules) Match(c *Call) Match {
	var asks, mayDeny, mayAsk Match
	for i := range rules {
		switch f, denies := rules[i].fit(c), rules[i].Effect == Deny; {
		case f == yes && denies:
			return Match{Rule: i + 1}
		case f == yes:
			asks = cmp.Or(asks, Match{Rule: i + 1})
		case f == maybe && denies:
			mayDeny = cmp.Or(mayDeny, Match{i + 1, true})
		case f == maybe:
			mayAsk = cmp.Or(mayAsk, Match{i + 1, true})
		}
	}
	return cmp.Or(asks, mayDeny, mayAsk)
}

// Has reports whether a match names one of the rules.
func (rules Rules) Has(m Match) bool { return m.Rule >= 1 && m.Rule <= len(rules) }

// Effect returns Deny, Ask or "".
func (rules Rules) Effect(m Match) string {
	switch {
	case !rules.Has(m):
		return ""
	case m.Unsure:
		return Ask
	}
	return rules[m.Rule-1].Effect
}

// MayDeny reports whether a match leaves open that a rule denies the call.
func (rules Rules) MayDeny(c *Call) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool { return r.Effect == Deny && r.fit(c) != no })
}

// Explain says which rule matched and why it is there. It quotes nothing of the call.
func (rules Rules) Explain(m Match, c *Call) string {
	if !rules.Has(m) {
		return ""
	}
	r, verb := &rules[m.Rule-1], "holds"
	if r.Effect == Deny {
		verb = "denies"
	}
	said := fmt.Sprintf("%s of the policy %s %.200q", m.Name(), verb, r)
	if r.Reason != "" {
		said += ": " + r.Reason
	}
	if !m.Unsure {
		return said
	} else if c.script != nil && c.script.Doubt != "" {
		return c.script.Doubt + ", and " + said
	}
	return "an argument is not known for certain, and " + said
}
