package show

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/patch"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/out/blame"
	"github.com/dsmlog/dsm/internal/out/diff"
)

const (
	// maxBar is the width of the longest bar of a [DiffStat].
	maxBar = 40
	// promptWidth is how much of a prompt [Blame] shows.
	promptWidth = 100
)

// DiffText writes a unified diff in git's colours.
func DiffText(w io.Writer, p Palette, unified string) {
	inHunk := false
	for line := range strings.Lines(unified) {
		inHunk = strings.HasPrefix(line, "@@") || inHunk && !strings.HasPrefix(line, "diff ")
		paint := func(s string) string { return s }
		switch {
		case !inHunk:
			paint = p.Bold
		case line[0] == '@':
			paint = p.Cyan
		case line[0] == patch.Added:
			paint = p.Green
		case line[0] == patch.Removed:
			paint = p.Red
		}
		fmt.Fprintln(w, paint(text.Text(strings.TrimSuffix(line, "\n"))))
	}
}

// DiffStat writes a line for each file of a patch, and the totals.
func DiffStat(w io.Writer, p Palette, files []*diff.File) {
	names := make([]string, len(files))
	var width, most, allAdded, allRemoved int
	for i, f := range files {
		if names[i] = text.Line(f.Path); f.From != "" {
			names[i] = text.Line(f.From) + " => " + names[i]
		}
		added, removed := f.Count()
		width, most = max(width, utf8.RuneCountInString(names[i])), max(most, added+removed)
		allAdded, allRemoved = allAdded+added, allRemoved+removed
	}
	bar := func(sign string, n int) string { return strings.Repeat(sign, min(n, (n*maxBar+most-1)/max(most, 1))) }
	for i, f := range files {
		added, removed := f.Count()
		amount := fmt.Sprintf("%*d %s%s", len(strconv.Itoa(most)), added+removed, p.Green(bar("+", added)), p.Red(bar("-", removed)))
		if f.NoDiff != "" {
			amount = p.Dim("no diff")
		}
		fmt.Fprintf(w, " %-*s | %s\n", width, names[i], strings.TrimRight(amount, " "))
	}
	if len(files) > 0 {
		fmt.Fprintf(w, " %s changed, %s(+), %s(-)\n", text.Count(len(files), "file", "files"),
			text.Count(allAdded, "insertion", "insertions"), text.Count(allRemoved, "deletion", "deletions"))
	}
}

// Lack returns what a patch lacks as one line.
func Lack(l diff.Lack) string {
	line := l.Reason
	if l.Path != "" {
		line = l.Path + ": " + line
	}
	if len(l.Entries) > 0 {
		line += " (" + l.Entries[0].Short()
		if more := len(l.Entries) - 1; more > 0 {
			line += fmt.Sprintf(" and %d more", more)
		}
		line += ")"
	}
	return text.Line(line)
}

// Blame writes each line after its author, and then what led to each author's change.
func Blame(w io.Writer, p Palette, lines []blame.Line) {
	var authors []*blame.Author
	var width, digits int
	labels := map[*blame.Author]string{}
	for _, line := range lines {
		if a := line.Author; a != nil && labels[a] == "" {
			labels[a], authors = text.Line(strings.TrimSpace(a.Source+" "+a.Model))+" ", append(authors, a)
			width = max(width, utf8.RuneCountInString(labels[a]))
		}
		digits = len(strconv.Itoa(line.Number))
	}
	for _, line := range lines {
		id, day := strings.Repeat(" ", len(blame.Author{}.Entry.Short())), strings.Repeat(" ", len(time.DateOnly))
		if a := line.Author; a != nil {
			id, day = p.Yellow(a.Entry.Short()), a.Time.UTC().Format(time.DateOnly)
		}
		if len(authors) > 0 {
			fmt.Fprintf(w, "%s %s%s ", id, p.Magenta(fmt.Sprintf("%-*s", width, labels[line.Author])), day)
		}
		fmt.Fprintf(w, "%*d) %s\n", digits, line.Number, text.Text(line.Text))
	}
	if len(authors) > 0 {
		fmt.Fprintln(w)
	}
	for _, a := range authors {
		fmt.Fprint(w, p.Yellow(a.Entry.Short()))
		if a.Session != "" {
			fmt.Fprint(w, " session ", p.Magenta(text.Line(a.Session)))
		}
		if a.Prompt != "" {
			fmt.Fprint(w, ": ", text.Line(text.Shorten(strings.Join(strings.Fields(a.Prompt), " "), promptWidth)))
		}
		fmt.Fprintln(w)
	}
}

// Exclusions returns the flags, each after a space, with which git apply leaves out those paths.
func Exclusions(paths []string) string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	var flags strings.Builder
	for _, path := range paths {
		flags.WriteString(" --exclude=" + text.Line(text.Shell(literal.Replace(path))))
	}
	return flags.String()
}
