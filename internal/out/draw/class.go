package draw

import (
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
)

// Class is how a step ended. A chart stacks them in this order.
type Class uint8

// The classes. From Paused on, a step needs a look.
const (
	Plain Class = iota // no action
	Succeeded
	Unseen // with a result that the page leaves out
	Paused
	Cancelled
	Erased // with a result that no longer says how it ended
	Unknown
	Refused
	Failed
	Orphaned
	// Classes counts them.
	Classes
)

// Troubles are the classes that a page counts and filters by, the gravest first.
var Troubles = [...]Class{Failed, Refused, Orphaned, Unknown, Cancelled, Paused, Erased}

var classNames = [Classes]struct{ css, label string }{
	Plain: {"plain", "Other entries"}, Succeeded: {"ok", "Succeeded"}, Unseen: {"unseen", "Result left out"},
	Paused: {"paused", "Paused"}, Cancelled: {"cancelled", "Cancelled"}, Erased: {"erased", "Outcome erased"}, Unknown: {"unknown", "Unknown"},
	Refused: {"refused", "Denied"}, Failed: {"failed", "Failed"}, Orphaned: {"orphan", "No result"},
}

// ClassOf returns the class of an action whose latest result has an outcome, or with "" of one that has none.
func ClassOf(outcome string) Class {
	return [...]Class{
		trail.Orphaned: Orphaned, trail.Succeeded: Succeeded, trail.Paused: Paused, trail.Cancelled: Cancelled,
		trail.Unknown: Unknown, trail.Denied: Refused, trail.Failed: Failed,
	}[trail.StateOf(outcome)]
}

// CSS returns the class's name in the style sheet.
func (c Class) CSS() string { return classNames[c].css }

// Label returns its name in a legend.
func (c Class) Label() string { return classNames[c].label }

// Tag returns what follows a count of the class.
func (c Class) Tag() string {
	switch c {
	case Orphaned:
		return "with no result"
	case Erased:
		return "with the outcome erased"
	}
	return strings.ToLower(c.Label())
}
