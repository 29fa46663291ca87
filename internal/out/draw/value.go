package draw

import (
	"bytes"
	"fmt"
	"html/template"
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

// Form is how a value is drawn, and its class in the style sheet.
type Form string

// The forms.
const (
	Prose    Form = "prose"
	Markdown Form = "markdown"
	Command  Form = "command"
	Output   Form = "output"
	// Failure is output whose end tells what went wrong.
	Failure Form = "failure"
	JSON    Form = "json"
	Diff    Form = "diff"
)

// maxPreview is how many bytes of a value a closed row shows.
const maxPreview = 200

// Value is as much of a recorded value as a page shows.
type Value struct {
	Form Form
	// Text is its start, then Cut bytes are left out, and End is what follows those.
	Text string
	Cut  int
	End  string
}

// TextValue copies up to limit bytes of a text. Of output it keeps the end too.
func TextValue(form Form, s string, limit int) Value {
	var room int
	switch form {
	case Output:
		s, room = withoutColours(s), limit/4
	case Failure:
		s, room = withoutColours(s), limit*3/4
	}
	if s = strings.TrimRight(s, "\n"); len(s) <= limit {
		return Value{Form: form, Text: strings.Clone(s)}
	}
	start, end := text.Clip(s, limit-room), lastBytes(s, room)
	return Value{form, strings.Clone(start), len(s) - len(start) - len(end), strings.Clone(end)}
}

func lastBytes(s string, limit int) string {
	at := max(len(s)-limit, 0)
	for at < len(s) && !utf8.RuneStart(s[at]) {
		at++
	}
	return s[at:]
}

// withoutColours takes out what only paints a terminal's text or ends its lines.
func withoutColours(s string) string {
	s = strings.ReplaceAll(s, "\r\n", "\n")
	if !strings.Contains(s, "\x1b[") {
		return s
	}
	var plain strings.Builder
	for {
		before, after, found := strings.Cut(s, "\x1b[")
		if plain.WriteString(before); !found {
			return plain.String()
		}
		var colour bool
		if s, colour = strings.CutPrefix(strings.TrimLeft(after, "0123456789;"), "m"); !colour {
			plain.WriteString("\x1b[")
			s = after
		}
	}
}

// JSONValue copies the start of compact JSON, with the characters in place of their
// escapes so that they can be read and searched. Of a string it takes the text.
func JSONValue(value []byte, limit int) Value {
	if words, isString := jsonx.String(value); isString {
		return TextValue(Output, words, limit)
	} else if len(value) == 0 || string(value) == "null" {
		return Value{}
	}
	if bytes.Contains(value, []byte(`\u`)) {
		value = unescaped(value)
	}
	kept := text.Clip(value, limit)
	return Value{Form: JSON, Text: string(kept), Cut: len(value) - len(kept)}
}

func unescaped(value []byte) (plain []byte) {
	for rest := string(value); rest != ""; {
		token := nextToken(rest)
		if rest = rest[len(token):]; token[0] != '"' || !strings.Contains(token, `\u`) {
			plain = append(plain, token...)
		} else if words, ok := jsonx.String([]byte(token)); ok && !strings.ContainsRune(words, utf8.RuneError) {
			plain = jsonx.Quote(plain, words)
		} else { // half a surrogate pair has no other spelling
			plain = append(plain, token...)
		}
	}
	return plain
}

// nextToken returns the string that JSON starts with, even if that is cut short, or else its first byte.
func nextToken(json string) string {
	if json[0] != '"' {
		return json[:1]
	}
	for i := 1; i < len(json); i++ {
		switch json[i] {
		case '\\':
			i++
		case '"':
			return json[:i+1]
		}
	}
	return json
}

// indented lays JSON out on lines, however it was cut.
func indented(json string) string {
	const deepest = 16
	var out strings.Builder
	depth := 0
	newLine := func() { out.WriteString("\n" + strings.Repeat("  ", min(max(depth, 0), deepest))) }
	for json != "" {
		token := nextToken(json)
		if strings.HasPrefix(json, "{}") || strings.HasPrefix(json, "[]") {
			token = json[:2]
		}
		if json = json[len(token):]; token == "}" || token == "]" {
			depth--
			newLine()
		}
		switch out.WriteString(token); token {
		case "{", "[":
			depth++
			newLine()
		case ",":
			newLine()
		case ":":
			out.WriteByte(' ')
		}
	}
	return out.String()
}

// Line returns its start as one line.
func (v Value) Line() string {
	if v.Form != JSON {
		return oneLine(v.Text)
	}
	var parts []string
	for _, m := range v.members() {
		parts = append(parts, m[0]+m[1])
	}
	return strings.Join(parts, " · ")
}

func oneLine(s string) string {
	return text.Shorten(strings.Join(strings.Fields(text.Clip(s, 2*maxPreview)), " "), maxPreview)
}

// members returns the first names, each with a colon, and values of an object.
func (v Value) members() (members [][2]string) {
	room := maxPreview
	// A value that was cut still has its first members.
	_ = jsonx.Members([]byte(v.Text), func(name, value []byte) {
		words, isString := jsonx.String(value)
		if !isString {
			words = string(value)
		}
		if room > 0 {
			m := [2]string{text.Shorten(string(name), room) + ": ", text.Shorten(words, room)}
			members, room = append(members, m), room-len(m[0])-len(m[1])
		}
	})
	if members == nil && v.Text != "{}" {
		return [][2]string{{"", text.Shorten(v.Text, maxPreview)}}
	}
	return members
}

// markup builds HTML. Recorded text goes in only through its methods.
type markup struct{ strings.Builder }

func (m *markup) tags(html string) { m.WriteString(html) }

func (m *markup) text(s string) { m.WriteString(template.HTMLEscapeString(s)) }

func (m *markup) wrap(open, s, end string) {
	m.tags(open)
	m.text(s)
	m.tags(end)
}

func (m *markup) html() template.HTML { return template.HTML(m.String()) }

// Preview is [Value.Line] in which each value keeps its own direction.
func (v Value) Preview() template.HTML {
	var m markup
	if v.Form != JSON {
		m.wrap("<bdi>", v.Line(), "</bdi>")
		return m.html()
	}
	for i, member := range v.members() {
		if i > 0 {
			m.tags(" · ")
		}
		m.text(member[0])
		m.wrap("<bdi>", member[1], "</bdi>")
	}
	return m.html()
}

// LastLines returns its end as one line.
func (v Value) LastLines() string {
	s := v.Text
	if v.Cut > 0 {
		s = v.End
	}
	end := lastBytes(s, maxPreview)
	if _, whole, found := strings.Cut(end, "\n"); found && len(end) < len(s) {
		end = whole
	}
	lines := strings.Split(strings.TrimSpace(end), "\n")
	return oneLine(strings.Join(lines[max(len(lines)-2, 0):], " · "))
}

// HTML draws the value, with all but a few lines folded.
func (v Value) HTML() template.HTML {
	if v.Text == "" {
		return ""
	}
	var m markup
	m.tags(`<div class="value ` + string(v.Form) + `">`)
	switch v.Form {
	case Markdown:
		m.markdown(v.Text)
		m.cut(v.Cut)
	case Diff:
		m.diff(v.Text, v.Cut)
	default:
		m.folded(v)
	}
	m.tags("</div>")
	return m.html()
}

func (m *markup) cut(bytes int) {
	if bytes > 0 {
		m.tags(`<i class="cut">… and ` + Count(bytes, "byte", "bytes") + " more</i>")
	}
}

func (m *markup) fold(words string) { m.tags("<details><summary>" + words + "</summary>") }

func (m *markup) folded(v Value) {
	write, first, last := m.text, 12, 0
	switch v.Form {
	case JSON:
		write, v.Text = m.json, indented(v.Text)
	case Output:
		first = 6
	case Failure:
		first, last = 3, 12
	}
	const bytesPerLine, worthFolding = 160, 3
	lead := firstLines(v.Text, first, first*bytesPerLine)
	middle, rest, end := v.Text[len(lead):], v.End, ""
	if v.Cut == 0 {
		middle, rest = "", middle
	}
	if last > 0 {
		end = lastLines(rest, last, last*bytesPerLine)
		rest = rest[:len(rest)-len(end)]
	}
	hidden := strings.Count(strings.Trim(middle+rest, "\n"), "\n") + 1
	if v.Cut == 0 && hidden < worthFolding && len(rest) < worthFolding*bytesPerLine {
		m.tags("<pre>\n")
		write(v.Text)
		m.tags("</pre>")
		return
	}
	m.tags("<pre>\n")
	write(lead)
	if m.tags("</pre>"); v.Cut > 0 || hidden < worthFolding {
		m.fold("Show more")
	} else {
		m.fold(Count(hidden, "more line", "more lines"))
	}
	m.tags("<pre>\n")
	write(middle)
	m.cut(v.Cut)
	write(rest)
	if m.tags("</pre></details>"); end != "" {
		m.wrap("<pre>\n", end, "</pre>")
	}
}

// firstLines returns up to count lines with their ends, and at most limit bytes.
func firstLines(s string, count, limit int) string {
	s, size := text.Clip(s, limit), 0
	for line := range strings.Lines(s) {
		if size, count = size+len(line), count-1; count == 0 {
			break
		}
	}
	return s[:size]
}

func lastLines(s string, count, limit int) string {
	s = lastBytes(s, limit)
	at := len(s)
	for ; count > 0 && at >= 0; count-- {
		at = strings.LastIndexByte(s[:at], '\n')
	}
	return s[at+1:]
}

// json sets apart each string that may run from right to left.
func (m *markup) json(json string) {
	for json != "" {
		plain, _, _ := strings.Cut(json, `"`)
		if m.text(plain); len(plain) == len(json) {
			return
		}
		token := nextToken(json[len(plain):])
		if strings.ContainsFunc(token, func(r rune) bool { return r >= utf8.RuneSelf }) {
			m.wrap("<bdi>", token, "</bdi>")
		} else {
			m.text(token)
		}
		json = json[len(plain)+len(token):]
	}
}

// diff numbers each line as in the version that has it, where a heading tells.
func (m *markup) diff(unified string, cut int) {
	const shown, worthFolding = 24, 6
	lines := strings.Split(unified, "\n")
	folds := len(lines) >= shown+worthFolding
	var before, after int
	for i, line := range lines {
		if folds && i == shown {
			m.fold(Count(len(lines)-shown, "more line", "more lines"))
		}
		class, number := "kept", after
		switch {
		case strings.HasPrefix(line, "@@"):
			class, number, before, after = "hunk", 0, 0, 0
			if from, to, ok := strings.Cut(line, " +"); ok {
				_, _ = fmt.Sscanf(from, "@@ -%d", &before) // an edit tool's heading has no numbers
				_, _ = fmt.Sscanf(to, "%d", &after)
			}
		case strings.HasPrefix(line, `\`):
			class, number = "hunk", 0
		case strings.HasPrefix(line, "+"):
			class = "added"
		case strings.HasPrefix(line, "-"):
			class, number = "removed", before
		}
		if m.tags(`<p class="` + class + `"`); number > 0 {
			fmt.Fprintf(m, ` data-n="%d"`, number)
			if class != "added" {
				before++
			}
			if class != "removed" {
				after++
			}
		}
		m.wrap(">", line, "</p>")
	}
	if m.cut(cut); folds {
		m.tags("</details>")
	}
}
