package show

import (
	"bufio"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// maxIndent is the deepest nesting that shows.
const maxIndent = 12

// Conversation writes steps as "replay" shows them. Each line of recorded text starts
// with a sign of its own, so that none can pass for a step.
type Conversation struct {
	W       *bufio.Writer
	Palette Palette
	// Full cuts nothing short.
	Full bool

	begun   bool
	session string
	replies trail.Replies
	// indent starts each line of the step.
	indent string
	// calls are those whose ends are still to be written, since steps may follow that are under them.
	calls []openCall
}

// openCall is an intent, of which only the results that are left and the changes are unwritten.
type openCall struct {
	trail.Step
	kind trail.Kind
	// isShown says that a diff of what it did follows, and answered that it has a result.
	isShown, answered bool
}

// Step writes the next step, and returns the writer's first error. [Conversation.End] must follow the last.
func (c *Conversation) Step(s trail.Step) error {
	g, r := trail.GistOf(s.Entry), s.Entry
	if c.endCalls(min(s.Depth, maxIndent)); len(c.calls) > 0 {
		c.resultsBefore(&c.calls[len(c.calls)-1], r)
	}
	if s.Session != c.session && (g.Kind != trail.Gap || s.Session != "") || s.Depth == 0 && (g.Kind == trail.Prompt || r.Type == shape.TypeSpan) {
		c.open(s.Session, r.Source)
	}
	c.begun, c.indent = true, indentOf(s.Depth)
	if c.replies.Repeats(g) {
		g.Text = ""
	}
	data := g.Data
	if isBrief(data) && g.Text == "" {
		g.Data = nil
	} else {
		data = nil
	}
	c.line(c.Palette.Yellow(r.ID.Short()), " ", c.Palette.Dim(Time(shape.TimeOf(r))), " ", c.title(r, g), spaced(text.Line(string(data))), c.remarks(r))
	isShown := g.Kind == trail.Edit && slices.ContainsFunc(s.Changes, hasDiff)
	if isShown {
		g.Diff = "" // what was done follows
	}
	c.body(r, g, outputLines)
	if r.Type == shape.TypeIntent {
		c.calls = append(c.calls, openCall{s, g.Kind, isShown, len(s.Results) > 0})
	}
	_, err := c.W.Write(nil)
	return err
}

// End writes the rest of the calls that were begun.
func (c *Conversation) End() { c.endCalls(0) }

func indentOf(depth int) string { return strings.Repeat("    ", min(depth, maxIndent)) }

// endCalls ends those that nothing at a depth is under, the innermost first.
func (c *Conversation) endCalls(depth int) {
	for n := len(c.calls); n > 0 && c.calls[n-1].Depth >= depth; n-- {
		call := &c.calls[n-1]
		if c.resultsBefore(call, nil); !call.answered {
			c.line("  → ", c.Palette.Red("no result"))
		}
		for _, change := range call.Changes {
			g := trail.GistOf(change)
			c.line("  ± ", c.title(change, g), " ", c.Palette.Dim("("+change.ID.Short()+")"), UnverifiedMark(c.Palette, change.Unverified))
			c.body(change, g, outputLines)
		}
		c.calls = slices.Delete(c.calls, n-1, n)
	}
}

// resultsBefore writes a call's results or, given a step under it, those that came before
// that, as when a sub-agent goes on in the background.
func (c *Conversation) resultsBefore(call *openCall, next *objects.Record) {
	c.indent = indentOf(call.Depth)
	for ; len(call.Results) > 0 && (next == nil || call.Results[0].Time.Before(shape.TimeOf(next))); call.Results = call.Results[1:] {
		c.result(call.Entry, call.kind, call.Results[0], call.isShown, len(call.Results) == 1)
	}
}

// open sets a turn or a session off from the one before.
func (c *Conversation) open(session, source string) {
	if c.indent = ""; c.begun {
		c.line()
	}
	if session == c.session {
		return
	}
	if c.session, c.replies = strings.Clone(session), (trail.Replies{}); c.session == "" {
		c.line(c.Palette.Bold("no session"))
		return
	}
	c.line(c.Palette.Bold("session"), " ", c.Palette.Magenta(text.Line(c.session)), c.Palette.Dim(bracketed(text.Line(source))))
}

func (c *Conversation) line(parts ...string) {
	_, _ = c.W.WriteString(c.indent)
	for _, part := range parts {
		_, _ = c.W.WriteString(part)
	}
	_ = c.W.WriteByte('\n')
}

func hasDiff(r *objects.Record) bool { return trail.GistOf(r).Diff != "" }

// title says what an entry is.
func (c *Conversation) title(r *objects.Record, g trail.Gist) string {
	p, name := c.Palette, text.Line(text.Shorten(g.Name, lineBytes))
	switch g.Kind {
	case trail.Erased:
		return name + " " + p.Yellow("("+trail.Absence(r)+")")
	case trail.Prompt:
		return p.Bold(name)
	case trail.Reply:
		return "model" + spaced(p.Magenta(name)) + p.Dim(bracketed(usageText(g.Usage)))
	case trail.Command, trail.Edit, trail.Read, trail.Task, trail.Call:
		return "call " + p.Bold(name) + spaced(p.Cyan(text.Line(strings.Join(g.Paths, " "))))
	case trail.Result:
		return r.Type + " " + c.outcome(g)
	case trail.Change:
		return p.Cyan(text.Line(g.Name))
	case trail.Error:
		return p.Red(name)
	case trail.Gap:
		return p.Alarm("gap: " + lostText(g.Gap))
	}
	return p.Dim(name) + bracketed(text.Line(r.Encoding))
}

func (c *Conversation) outcome(g trail.Gist) string {
	switch trail.StateOf(g.Outcome) {
	case trail.Succeeded:
		return c.Palette.Green(g.Outcome)
	case trail.Failed, trail.Denied:
		return c.Palette.Red(g.Outcome)
	}
	return c.Palette.Yellow(g.Outcome)
}

// remarks tells how far an entry can be relied on. A reply is always told afterwards, but an action should not be.
func (c *Conversation) remarks(r *objects.Record) string {
	mark := UnverifiedMark(c.Palette, r.Unverified)
	if r.Type == shape.TypeIntent && shape.IsLate(r) {
		return mark + c.Palette.Dim(" (recorded late)")
	} else if shape.FromCache(r) {
		return mark + c.Palette.Dim(" (from the cache)")
	} else if why := shape.Incomplete(r); why != "" {
		return mark + c.Palette.Yellow(" (incomplete: "+text.Line(text.Shorten(why, lineBytes))+")")
	}
	return mark
}

// result leaves out a tool's account of a good edit that is shown as a diff.
func (c *Conversation) result(intent *objects.Record, kind trail.Kind, r *objects.Record, isShown, last bool) {
	g, lines := trail.GistOf(r), outputLines
	outcome := c.outcome(g)
	if g.Kind == trail.Erased {
		outcome = c.Palette.Yellow(trail.Absence(r))
	}
	if g.Outcome == shape.OK && (kind == trail.Read || kind == trail.Edit) {
		lines = glimpseLines
	}
	if g.Outcome == shape.OK && isShown && !c.Full {
		g.Text = ""
	}
	var brief string
	if isBrief(g.Data) && g.Text == "" {
		brief, g.Data = text.Line(string(g.Data)), nil
	}
	took := " after " + Duration(r.Time.Sub(shape.TimeOf(intent))) + " (" + r.ID.Short() + ")"
	c.line("  → ", outcome, c.Palette.Dim(took), UnverifiedMark(c.Palette, r.Unverified), spaced(text.Line(exitText(g))), spaced(brief))
	c.body(r, g, lines)
	if last && shape.MayHaveRun(g.Outcome) && !r.Erased {
		c.line("    ", c.Palette.Yellow("it may have run"))
	} else if last && g.Outcome == shape.Paused {
		c.line("    ", c.Palette.Yellow("still paused"))
	}
}

// body writes what an entry says. lines is how much of it shows if it is output.
func (c *Conversation) body(r *objects.Record, g trail.Gist, lines int) {
	switch {
	case g.Kind == trail.Prompt:
		c.block(g.Text, prose, "> ", "> ", c.Palette.Bold)
	case g.Kind == trail.Command:
		c.block(g.Text, prose, "$ ", gutter, c.Palette.Bold)
	case g.Kind == trail.Reply || g.Kind == trail.Task || g.Kind == trail.Error || g.Says:
		c.block(g.Text, prose, gutter, gutter, nil)
	default:
		c.block(g.Text, extent{lines, lineBytes}, gutter, gutter, nil)
	}
	c.diff(g.Diff)
	c.block(layOut(g.Data), extent{lines, lineBytes}, gutter, gutter, nil)
	for _, blob := range r.Blobs {
		c.line("    attached: ", text.Line(blob.Name), c.Palette.Dim(bracketed(Size(blob.Size)+", "+blob.ID.Short())))
	}
}

// spaced returns s after a space, or "" for "".
func spaced(s string) string {
	if s == "" {
		return ""
	}
	return " " + s
}

func bracketed(s string) string {
	if s == "" {
		return ""
	}
	return " (" + s + ")"
}
