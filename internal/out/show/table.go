package show

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/text"
)

// Table writes a header and rows in aligned columns, with "-" for an empty cell.
// A column's header chooses its colour, so that one kind of thing looks the same everywhere.
func Table(w io.Writer, p Palette, rows [][]string) error { return table(w, p, rows, true) }

const columnGap = 2

func cell(s string) string { return cmp.Or(text.Line(s), "-") }

func widthsOf(rows [][]string) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, s := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell(s)))
		}
	}
	return widths
}

func table(w io.Writer, p Palette, rows [][]string, withHeader bool) error {
	widths := widthsOf(rows)
	buffer := bufio.NewWriter(w)
	for n, row := range rows {
		if n == 0 && !withHeader {
			continue
		}
		for i, s := range row {
			if s = cell(s); n == 0 {
				fmt.Fprint(buffer, p.Bold(s))
			} else {
				fmt.Fprint(buffer, p.under(rows[0][i], s))
			}
			if i < len(row)-1 {
				fmt.Fprintf(buffer, "%*s", widths[i]+columnGap-utf8.RuneCountInString(s), "")
			}
		}
		fmt.Fprintln(buffer)
	}
	return buffer.Flush()
}

// under colours a cell. Only dsm's own words and counts are coloured by what they say.
func (p Palette) under(header, cell string) string {
	if cell == "-" {
		return p.Dim(cell)
	}
	switch header {
	case "ID", "TIP", "ENTRY", "HASH", "DECISION", "REQUEST":
		return p.Yellow(cell)
	case "SHARD", "PLACE", "REPOSITORY":
		return p.Cyan(cell)
	case "SESSION", "AGENT", "MODEL":
		return p.Magenta(cell)
	case "STATUS", "STATE", "PIN":
		return p.Status(cell)
	case "FAILURES", "DENIED", "ORPHANS":
		if cell != "0" {
			return p.Red(cell)
		}
	}
	return cell
}

// withoutEmptyColumns drops each column in which only the header has text.
func withoutEmptyColumns(rows [][]string) [][]string {
	for column := len(rows[0]) - 1; column > 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}
