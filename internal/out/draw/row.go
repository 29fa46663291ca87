package draw

import (
	"fmt"
	"html/template"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/format/shape"
)

// icons has a path for each kind of step, in a square of 16.
var icons = [...]struct{ kind, path string }{
	{"prompt", "M5.3 5.2a2.7 2.7 0 1 0 5.4 0a2.7 2.7 0 1 0-5.4 0M2.8 14c.4-3 2.5-4.2 5.2-4.2s4.8 1.2 5.2 4.2"},
	{"reply", "M2 3h12v8H7.5L4.5 13.5V11H2z"},
	{"command", "m2.5 4 4 4-4 4M8.5 12.5h5"},
	{"edit", "m2.5 13.5.7-3.2L11 2.5 13.5 5l-7.8 7.8zM9.5 4 12 6.5"},
	{"read", "M3.5 2h6l3 3v9h-9zM6 8h4M6 11h4"},
	{"task", "M4 2v6.5c0 1.5 1 2.5 2.5 2.5H13m-3-3 3 3-3 3"},
	{"call", "M9 1.5 3.5 9H8l-1 5.5L12.5 7H8z"},
	{"event", "M5.5 8a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0"},
	{"memory", "m8 2 6 6-6 6-6-6z"},
	{"error", "m8 2 6.5 11.5h-13zM8 6.5v3M8 11.5v.1"},
	{"gap", "M1.5 8h4M10.5 8h4M6.5 4.5l-2 7M11.5 4.5l-2 7"},
	{"gone", "M2.5 8a5.5 5.5 0 1 0 11 0a5.5 5.5 0 1 0-11 0M0 0m4.2 11.8 7.6-7.6"},
}

// Anchor returns the row's ID in the page.
func (s *Step) Anchor() string {
	if s.Break {
		return "break-" + s.Place()
	}
	return s.Place()
}

// Classes returns the row's classes in the style sheet.
func (s *Step) Classes() string {
	classes := "row step " + s.Kind + " " + s.Class.CSS()
	for _, c := range [...]struct {
		holds bool
		name  string
	}{
		{s.Remark == "" && s.Class < Paused || s.Kind == "command", " echoes"}, {s.Kind == "reply" && s.Value.Text == "", " silent"},
		{s.Current, " current"}, {s.Notable(), " notable"}, {s.Unverified(), " doubtful"},
	} {
		if c.holds {
			classes += c.name
		}
	}
	if s.Depth > 0 {
		classes += fmt.Sprint(" d", min(s.Depth, maxDepth))
	}
	return classes
}

// Trouble returns what went wrong, as one line. With a command that is its exit code and the end of its output.
func (s *Step) Trouble() string {
	if s.Class < Paused || len(s.Results) == 0 {
		return ""
	}
	said := s.Results[len(s.Results)-1].Gist()
	if said.Form != Failure {
		return unwrapped(said.Line())
	}
	return strings.Trim(s.Exit+": "+unwrapped(said.LastLines()), ": ")
}

// unwrapped drops the tags in which Claude Code hands an error to its model. The step's body keeps them.
func unwrapped(line string) string {
	return strings.TrimSuffix(strings.TrimPrefix(line, "<tool_use_error>"), "</tool_use_error>")
}

// Summary draws what a closed row shows after its time.
func (s *Step) Summary() template.HTML {
	var m markup
	for _, icon := range icons {
		if icon.kind == s.Kind {
			m.tags(`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d="` + icon.path + `"/></svg>`)
		}
	}
	m.wrap(`<span class="what"><b>`, s.Title, "</b> <span>")
	if s.Remark != "" {
		m.wrap("<bdi>", s.Remark, "</bdi>")
	} else {
		m.tags(string(s.Gist().Preview()))
	}
	if m.tags("</span>"); s.Trouble() != "" {
		m.wrap(` <bdi class="trouble">`, s.Trouble(), "</bdi>")
	}
	m.tags(`</span><span class="tags">`)
	tag := func(holds bool, class, words string) {
		if holds {
			m.wrap(`<span class="`+class+`">`, words, "</span> ")
		}
	}
	tag(s.Absent != "", "tag", "content "+s.Absent)
	tag(s.Class == Cancelled || s.Class == Unknown, "tag "+s.Class.CSS(), "may have run")
	tag(s.Type == shape.TypeGap, "tag refused", "events missed")
	tag(s.Unverified(), "tag doubtful", "not verified")
	tag(len(s.Results) > 0 || s.Ended.After(s.Began), "took", Duration(s.Ended.Sub(s.Began)))
	if s.Class == Succeeded && s.Exit != "" {
		tag(true, "tag outcome", strings.Replace(s.Exit, "exit code", "exit", 1))
	} else {
		tag(s.Outcome != "", "tag outcome", s.Outcome)
	}
	if m.tags("</span>"); s.Bar != nil {
		fmt.Fprintf(&m, `<svg class="span" aria-hidden="true"><rect x="%g%%" width="%g%%" height="100%%" rx="2"/></svg>`, s.Bar.X, s.Bar.Width)
	}
	return m.html()
}

// TimeBars gives each step its place in its turn, which starts at a prompt.
func TimeBars(steps []*Step) {
	const thinnest = 2.5
	steps = slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return s.Break })
	for len(steps) > 0 {
		size := 1
		for size < len(steps) && (steps[size].Kind != "prompt" || steps[size].Depth > 0) {
			size++
		}
		first, last := steps[0].Began, steps[0].Ended
		for _, s := range steps[:size] {
			if s.Began.Before(first) {
				first = s.Began
			}
			if s.Ended.After(last) && s.Type != shape.TypeEnd && s.Type != shape.TypeStart { // a session may idle for hours before it ends or is resumed
				last = s.Ended
			}
		}
		whole := max(last.Sub(first).Seconds(), 1e-6)
		for _, s := range steps[:size] {
			width := min(max(100*s.Ended.Sub(s.Began).Seconds()/whole, thinnest), 100)
			s.Bar = &Box{X: tenths(min(100*s.Began.Sub(first).Seconds()/whole, 100-width)), Width: tenths(width)}
		}
		steps = steps[size:]
	}
}
