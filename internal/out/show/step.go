package show

import (
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// Step writes an entry's labels on a line and its content, indented, on the next.
func Step(w io.Writer, p Palette, s trail.Step) {
	r := s.Entry
	kind, content := text.Line(r.Type), Content(r, false)
	if r.Type == shape.TypeError {
		kind, content = p.Red(kind), errorText(r)
	}
	fmt.Fprintf(w, "%s %s %s %s", p.Yellow(r.ID.Short()), p.Cyan(Position(r)), Time(r.Time), kind)
	if r.SessionID != "" {
		fmt.Fprintf(w, " [%s]", text.Line(r.SessionID))
	}
	if jsonx.FieldsOf(r.Metadata).True("late") {
		fmt.Fprint(w, " (recorded late)")
	}
	if intent := shape.ParseIntent(r.Content); r.Type == shape.TypeIntent && intent.Action != "" {
		content = intent.Action + valueText(intent.Args)
	}
	if fmt.Fprintln(w); content != "{}" || len(r.Blobs) > 0 {
		fmt.Fprintf(w, "    %s\n", text.Line(content+attachedText(r)))
	}
	for i, result := range s.Results {
		parsed := shape.ParseResult(result.Content)
		outcome, content := parsed.Outcome, valueText(parsed.Value)
		if parsed.Value == nil {
			content = " " + Content(result, false)
		}
		if shape.Failed(outcome) {
			outcome = p.Red(outcome)
		}
		fmt.Fprintf(w, "  → %s after %s (%s)%s\n", outcome, Duration(result.Time.Sub(r.Time)), result.ID.Short(), text.Line(content+attachedText(result)))
		switch {
		case i < len(s.Results)-1 || result.Erased:
		case shape.MayHaveRun(parsed.Outcome):
			fmt.Fprintf(w, "    %s\n", p.Yellow("it may have run"))
		case parsed.Outcome == shape.Paused:
			fmt.Fprintf(w, "    %s\n", p.Yellow("still paused"))
		}
	}
	if r.Type == shape.TypeIntent && len(s.Results) == 0 {
		fmt.Fprintf(w, "  → %s\n", p.Red("no result"))
	}
}

// errorText returns an error's message, and then the rest of its content.
func errorText(r *objects.Record) string {
	message := shape.ErrorMessage(r.Content)
	if message == "" {
		return Content(r, false)
	}
	var rest jsonx.Object
	_ = jsonx.Members(r.Content, func(name, value []byte) { // it has parsed before
		if string(name) != "message" {
			rest = rest.Add(string(name), value)
		}
	})
	return message + valueText(rest)
}

func valueText(value []byte) string {
	if len(value) == 0 || string(value) == "null" {
		return ""
	}
	return " " + string(value)
}
