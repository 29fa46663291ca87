package draw

import (
	"fmt"
	"strings"
	"sync"

	"github.com/yuin/goldmark/v2/ast"
	"github.com/yuin/goldmark/v2/parser"
	source "github.com/yuin/goldmark/v2/text"
)

// Only goldmark's parser is linked in. Its renderer and extensions would cost every start
// of the program, and here no node can become an element that loads or leads anywhere.
var commonMark = sync.OnceValue(func() parser.Parser { return parser.New() })

const (
	// maxMarkdown bounds what is parsed, since some texts take a time that grows with the square.
	maxMarkdown = 32 << 10
	// foldAfter is how much of a long reply's HTML shows at first.
	foldAfter  = 3000
	maxColumns = 30
)

// markdown draws a reply. A link or an image shows its address as text, and HTML its source.
func (m *markup) markdown(s string) {
	if len(s) > maxMarkdown {
		m.folded(Value{Form: Prose, Text: s})
		return
	} else if !strings.ContainsAny(s, "\n*_`[]<>#&\\") {
		m.wrap(`<p dir="auto">`, s, "</p>")
		return
	}
	src, folded := []byte(s), false
	for block := commonMark().Parse(src).FirstChild(); block != nil; block = block.NextSibling() {
		if !folded && m.Len() > foldAfter {
			m.fold("Show the rest")
			folded = true
		}
		m.node(block, src)
	}
	if folded {
		m.tags("</details>")
	}
}

func (m *markup) children(open string, n ast.Node, src []byte, end string) {
	m.tags(open)
	for child := n.FirstChild(); child != nil; child = child.NextSibling() {
		m.node(child, src)
	}
	m.tags(end)
}

func (m *markup) node(n ast.Node, src []byte) {
	switch n := n.(type) {
	case *ast.Paragraph:
		if !m.table(source.NewLines(n.Source()).Str(src)) {
			m.children(`<p dir="auto">`, n, src, "</p>")
		}
	case *ast.Heading:
		m.children(`<h5 dir="auto">`, n, src, "</h5>")
	case *ast.Blockquote:
		m.children("<blockquote>", n, src, "</blockquote>")
	case *ast.List:
		if n.IsOrdered() {
			m.children(fmt.Sprintf(`<ol start="%d">`, n.Start), n, src, "</ol>")
		} else {
			m.children("<ul>", n, src, "</ul>")
		}
	case *ast.ListItem:
		m.children("<li>", n, src, "</li>")
	case *ast.ThematicBreak:
		m.tags("<hr>")
	case *ast.CodeBlock:
		m.wrap("<pre>\n", n.Value.Str(src), "</pre>")
	case *ast.HTMLBlock:
		m.wrap("<pre>\n", n.Value.Str(src), "</pre>")
	case *ast.LinkReferenceDefinition: // or it could hide words from the reader
		m.wrap(`<p class="address">`, strings.TrimSpace("["+n.Label.Str(src)+"]: "+n.Destination.Str(src)+" "+n.Title.Str(src)), "</p>")
	case *ast.Text:
		if m.text(n.Value.Value(src)); n.SoftLineBreak() || n.HardLineBreak() {
			m.tags("<br>")
		}
	case *ast.CodeSpan:
		m.wrap("<code>", n.Value.Value(src), "</code>")
	case *ast.Emphasis:
		m.children("<em>", n, src, "</em>")
	case *ast.Strong:
		m.children("<strong>", n, src, "</strong>")
	case *ast.RawHTML:
		m.text(n.Value.Str(src))
	case *ast.AutoLink:
		m.wrap(`<bdi class="address">`, n.Label.Str(src), "</bdi>")
	case *ast.Link:
		m.children("", n, src, " ")
		m.address(n.Destination.Value(src), n.Title.Value(src))
	case *ast.Image:
		m.children("[image: ", n, src, "] ")
		m.address(n.Destination.Value(src), n.Title.Value(src))
	default:
		m.children("", n, src, "")
	}
}

func (m *markup) address(destination, title string) {
	m.wrap(`<bdi class="address">(`, strings.TrimSpace(destination+" "+title), ")</bdi>")
}

// table draws a paragraph that is one in GitHub's form, and reports whether it is.
func (m *markup) table(paragraph string) bool {
	rows := strings.Split(strings.TrimSpace(paragraph), "\n")
	if len(rows) < 2 || strings.Trim(rows[1], "|-: ") != "" || !strings.Contains(rows[1], "-") || !strings.Contains(rows[1], "|") || strings.Count(rows[1], "|") > maxColumns {
		return false
	}
	m.tags(`<div class="scroll"><table>`)
	for i, row := range rows {
		if i == 1 {
			continue
		}
		open, end := `<td dir="auto">`, "</td>"
		if m.tags("<tr>"); i == 0 {
			open, end = `<th dir="auto">`, "</th>"
		}
		const escapedBar = "\n" // which no row holds
		row = strings.ReplaceAll(strings.TrimSpace(row), `\|`, escapedBar)
		for cell := range strings.SplitSeq(strings.TrimSuffix(strings.TrimPrefix(row, "|"), "|"), "|") {
			src := []byte(strings.ReplaceAll(strings.TrimSpace(cell), escapedBar, "|"))
			if inline, ok := commonMark().Parse(src).FirstChild().(*ast.Paragraph); ok {
				m.children(open, inline, src, end)
			} else {
				m.wrap(open, string(src), end)
			}
		}
		m.tags("</tr>")
	}
	m.tags("</table></div>")
	return true
}
