package show

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
)

// withRepositories puts a column in front, which is asked for each row under the header.
func withRepositories(rows [][]string, of func(row int) string) [][]string {
	rows[0] = slices.Insert(rows[0], 0, "REPOSITORY")
	for i, row := range rows[1:] {
		rows[i+1] = slices.Insert(row, 0, of(i))
	}
	return rows
}

// Stats writes a row for each group and one for the total, and then what those leave out.
func Stats(w io.Writer, p Palette, by string, s *trail.Stats) error {
	header := []string{strings.ToUpper(by), "SESSIONS", "ACTIONS", "FAILURES", "FILES", "CALLS", "INPUT", "OUTPUT", "CACHE_READ", "CACHE_WRITE"}
	if s.Total.Bill != nil {
		header = append(header, "COST")
	}
	rows := [][]string{header}
	for _, g := range s.Groups {
		rows = append(rows, totalsRow(g.Key, &g.Totals))
	}
	if rows = append(rows, totalsRow("total", &s.Total)); by == "" {
		rows = [][]string{rows[0][1:], rows[1][1:]}
	}
	// A 0 would mislead where a group cannot have any: a model has no actions, and an action no tokens.
	actions, files, calls := slices.Index(header, "ACTIONS"), slices.Index(header, "FILES"), slices.Index(header, "CALLS")
	for i, row := range rows {
		switch by {
		case "model":
			rows[i] = slices.Delete(row, actions, calls)
		case "action":
			rows[i] = row[:files]
		}
	}
	if by == trail.BySession && len(s.Groups) > 0 && s.Groups[0].Repository != "" {
		groups := append(slices.Clone(s.Groups), new(trail.Group)) // the total's
		rows = withRepositories(rows, func(i int) string { return groups[i].Repository })
	}
	if err := Table(w, p, rows); err != nil {
		return err
	}
	if notes := Omissions(&s.Total); len(notes) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(notes, "\n"))
	}
	return nil
}

func totalsRow(key string, t *trail.Totals) []string {
	row := []string{key, text.Number(t.Sessions), text.Number(t.Actions), text.Number(t.Failures), text.Number(t.FilesChanged), text.Number(t.ModelCalls)}
	for _, count := range t.Usage.Counts() {
		if *count == nil {
			row = append(row, "?")
		} else {
			row = append(row, text.Number(**count))
		}
	}
	if t.Bill == nil {
		return row
	}
	return append(row, Cost(t))
}

// Cost returns that of totals which have a bill. It ends in + if it leaves something out.
func Cost(t *trail.Totals) string {
	switch {
	case t.Cost == nil:
		return "?"
	case t.UnpricedCalls+t.Uncounted > 0:
		return Dollars(*t.Cost) + "+"
	}
	return Dollars(*t.Cost)
}

// Omissions says what totals leave out.
func Omissions(t *trail.Totals) (notes []string) {
	if t.Uncounted > 0 {
		notes = append(notes, fmt.Sprintf("Tokens not known in full: %s.", text.Count(t.Uncounted, "model call", "model calls")))
	}
	if t.Bill != nil && t.UnpricedCalls > 0 {
		notes = append(notes, fmt.Sprintf("Not in the cost: %s.", text.Count(t.UnpricedCalls, "model call", "model calls")))
		for _, model := range t.Unpriced {
			notes = append(notes, "No price for: "+text.Line(model))
		}
	}
	if t.Erased > 0 {
		notes = append(notes, fmt.Sprintf("Erased: %s, with any tokens, outcomes and paths.", text.Count(t.Erased, "entry", "entries")))
	}
	if t.Withheld > 0 {
		notes = append(notes, fmt.Sprintf("Withheld: %s, with any tokens, outcomes and paths.", text.Count(t.Withheld, "entry", "entries")))
	}
	if t.Unverified > 0 {
		notes = append(notes, fmt.Sprintf("UNVERIFIED: %s, counted with the rest.", text.Count(t.Unverified, "entry", "entries")))
	}
	return notes
}

// Dollars never rounds a cost to nothing.
func Dollars(cost float64) string {
	switch {
	case cost == 0 || cost >= 1:
		return fmt.Sprintf("$%.2f", cost)
	case cost < 0.0001:
		return "<$0.0001"
	}
	return fmt.Sprintf("$%.4f", cost)
}
