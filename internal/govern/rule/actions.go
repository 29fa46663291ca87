package rule

import (
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
)

// The lists that can object to an action, by their keys in a policy file.
const (
	Forbidden = "forbidden_actions"
	Unlisted  = "allowed_actions"
)

// Actions are a policy's lists of patterns for actions. With Allowed nil, all are.
type Actions struct{ Allowed, Forbidden, Held []string }

// Objection names the list by which an action may not run, even with an approval, or
// returns "". One that Held names in full need not be in Allowed too.
func (l Actions) Objection(a Action) string {
	if a.stoppedBy(l.Forbidden) {
		return Forbidden
	}
	for _, a := range a.names() {
		if !a.allowedBy(l.Allowed) && !stops(l.Held, a.Name) && !a.Tool.namedIn(l.Held) {
			return Unlisted
		}
	}
	return ""
}

// Holds reports whether an entry of a type, with its action if it has one, needs an approval.
func (l Actions) Holds(entryType string, a Action) bool {
	return stops(l.Held, entryType) || a.Name != "" && a.stoppedBy(l.Held)
}

// checkNames refuses a name that looks like a rule and would match nothing.
func checkNames(lists ...[]string) error {
	for _, pattern := range slices.Concat(lists...) {
		if pattern == "" || pattern != strings.TrimSpace(pattern) {
			return fault.Invalid("the name %q is empty, or starts or ends with white space", pattern)
		}
	}
	return nil
}

// ActionName returns the action of an intent's content, or "" if it names none
// or several, of which readers would each take another.
func ActionName(content []byte) string {
	named := 0
	_ = jsonx.Members(content, func(name, _ []byte) { // what is no object names none
		if string(name) == "action" {
			named++
		}
	})
	if named != 1 {
		return ""
	}
	return shape.ParseIntent(content).Action
}
