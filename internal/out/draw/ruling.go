package draw

import (
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/govern"
)

// Ruling returns a policy's decision in words. Its class is Plain if the verdict is none that is known.
func Ruling(d *govern.Decision) (c Class, outcome, why string) {
	why = text.Shorten(d.Explain(), maxReason)
	switch d.Verdict {
	case govern.Allow:
		return Succeeded, "allowed", why
	case govern.Deny:
		return Refused, "denied", why
	case govern.Pending:
		return Refused, "held", "it needs the owner's approval" // Explain speaks to the agent
	}
	return Plain, text.Shorten(string(d.Verdict), maxPreview), why
}
