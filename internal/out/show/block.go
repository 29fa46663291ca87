package show

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
)

// How much of a text shows, unless all is asked for.
const (
	outputLines  = 12
	glimpseLines = 3
	diffLines    = 40
	lineBytes    = 200
	// briefBytes is the length of the longest JSON that reads well enough as it is.
	briefBytes = 80
)

// extent bounds a block's lines, and the bytes of each.
type extent struct{ lines, bytes int }

// prose is for what a person or a model wrote, in which a line is a paragraph.
var prose = extent{40, 1500}

const gutter = "│ "

// colourCodes are a program's own colours, which would show as escapes.
var colourCodes = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

// block writes recorded text, with one sign before its first line and one before the others.
func (c *Conversation) block(recorded string, most extent, sign, others string, paint func(string) string) {
	c.cut(recorded, most, func(line, more string) {
		if line = text.Text(line); paint != nil {
			line = paint(line)
		}
		if line == "" {
			sign = strings.TrimSpace(sign)
		}
		c.line("    ", c.Palette.Dim(sign), line, more)
		sign = others
	})
}

func (c *Conversation) diff(diff string) {
	c.cut(diff, extent{diffLines, lineBytes}, func(line, more string) {
		switch line = text.Text(line); {
		case strings.HasPrefix(line, "+"):
			line = c.Palette.Green(line)
		case strings.HasPrefix(line, "-"):
			line = c.Palette.Red(line)
		case strings.HasPrefix(line, "@@"):
			line = c.Palette.Cyan(line)
		default:
			line = c.Palette.Dim("│") + strings.TrimPrefix(line, " ")
		}
		c.line("    ", line, more)
	})
}

// cut hands write the lines that show, each with a note of what it lacks. Of too many it
// keeps the first and the last, where a program tells how it ended.
func (c *Conversation) cut(recorded string, most extent, write func(line, more string)) {
	if recorded = strings.TrimRight(recorded, "\r\n"); recorded == "" {
		return
	}
	total, i := strings.Count(recorded, "\n")+1, 0
	head, tail := total, total
	if !c.Full && total > most.lines+1 {
		head, tail = most.lines-most.lines/3, total-most.lines/3
	}
	for line := range strings.SplitSeq(recorded, "\n") {
		if i++; i > head && i <= tail {
			if i == tail {
				c.line("    ", c.Palette.Dim(fmt.Sprintf("… %d more lines (--full shows them)", tail-head)))
			}
			continue
		}
		var more string
		if !c.Full {
			if line = strings.TrimSuffix(line, "\r"); strings.Contains(line, "\x1b[") {
				line = colourCodes().ReplaceAllString(line, "")
			}
			if kept := text.Clip(line, most.bytes); len(kept) < len(line) {
				line, more = kept, c.Palette.Dim("… ("+Size(int64(len(line)-len(kept)))+" more)")
			}
		}
		write(line, more)
	}
}

// isBrief reports whether JSON is short, and holds no text of several lines.
func isBrief(value []byte) bool {
	return len(value) <= briefBytes && !bytes.Contains(value, []byte(`\n`))
}

// layOut returns JSON as lines of names and values, without its empty members.
func layOut(value []byte) string {
	var out strings.Builder
	if len(value) > 0 {
		layOutValue(&out, "", "", value)
	}
	return out.String()
}

func layOutValue(out *strings.Builder, indent, label string, value []byte) {
	// Each level reads its value again.
	const deepest = 6 * len("  ")
	words, isText := jsonx.String(value)
	if !isText && (!bytes.ContainsAny(value, `{"`) || len(indent) > deepest || label != "" && isBrief(value)) {
		words, isText = string(value), true
	}
	if words = strings.TrimRight(words, "\n"); isText && !strings.Contains(words, "\n") {
		out.WriteString(indent + strings.TrimPrefix(label+" ", " ") + words + "\n")
		return
	}
	if label != "" {
		out.WriteString(indent + label + "\n")
		indent += "  "
	}
	switch {
	case isText:
		out.WriteString(indent + strings.ReplaceAll(words, "\n", "\n"+indent) + "\n")
	case value[0] == '[':
		for _, element := range jsonx.Elements(value) {
			layOutValue(out, indent, "-", element)
		}
	default:
		_ = jsonx.Members(value, func(name, member []byte) { // a record's JSON is valid
			if !trail.IsEmpty(member) {
				layOutValue(out, indent, text.Line(string(name))+":", member)
			}
		})
	}
}
