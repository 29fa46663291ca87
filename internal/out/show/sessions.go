package show

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/text"
)

// SessionTable writes sessions, a page at a time.
type SessionTable struct {
	W       io.Writer
	Palette Palette
	// Width is that of the terminal, and 0 for a pipe, which gets every column whole.
	Width int

	begun bool
}

// Page writes some, with their titles if any has one or there are more to come.
func (t *SessionTable) Page(sessions []*trail.Session, more bool) error {
	g := grid{{
		"SESSION", "SHARD", "SOURCE", "STARTED", "DURATION", "STATE",
		"ENTRIES", "ACTIONS", "FAILURES", "DENIED", "ORPHANS", "CANCELLED", "PAUSED", "UNKNOWN", "TITLE",
	}}
	for _, s := range sessions {
		row := append(make([]string, 0, len(g[0])+1), s.ID, s.Shard, s.Source, Time(s.First), Duration(s.Last.Sub(s.First)), "open")
		if s.Unverified > 0 {
			row[len(row)-1] = "UNVERIFIED"
		} else if s.Ended {
			row[len(row)-1] = "ended"
		}
		for _, n := range []uint64{s.Entries, s.Actions, s.Failures, s.Denied, s.Orphans, s.Cancelled, s.Paused, s.Unknown} {
			row = append(row, strconv.FormatUint(n, 10))
		}
		g = append(g, append(row, s.Title))
	}
	if len(sessions) > 0 && sessions[0].Repository != "" {
		g = withRepositories(g, func(i int) string { return sessions[i].Repository })
	}
	if len(sessions) > 0 && (t.Width > 0 || !t.begun && !more) {
		g.dropIfAll("", "TITLE")
	}
	if t.Width > 0 {
		g.fit(sessions, t.Width)
	}
	continued := t.begun && t.Width == 0
	t.begun = true
	return table(t.W, t.Palette, g, !continued)
}

// SessionsJSON writes one object with all sessions, a page at a time.
type SessionsJSON struct {
	begun     bool
	separator string
}

// Page writes some, and ends the object unless there are more to come.
func (j *SessionsJSON) Page(w *bufio.Writer, sessions []*trail.Session, more bool) error {
	if !j.begun {
		_, _ = w.WriteString(`{"sessions":[`) // Flush reports it
	}
	j.begun = true
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	for _, s := range sessions {
		line.Reset()
		line.WriteString(j.separator)
		if err := encoder.Encode(s); err != nil {
			return err
		}
		_, _ = w.Write(bytes.TrimSuffix(line.Bytes(), []byte("\n")))
		j.separator = ","
	}
	if !more {
		_, _ = w.WriteString("]}\n")
	}
	return nil
}

// grid is a header and rows.
type grid [][]string

// fit gives up what tells least, until there is room for the start of each title.
func (g grid) fit(sessions []*trail.Session, width int) {
	const leastTitle = 20
	if g.dropIfAll("0", "ENTRIES", "ACTIONS", "FAILURES", "DENIED", "ORPHANS", "CANCELLED", "PAUSED", "UNKNOWN"); len(sessions) > 0 {
		g.dropIfAll(sessions[0].Shard, "SHARD")
	}
	hasTitles := slices.Contains(g[0], "TITLE")
	// room returns what the last column has, and whether that is enough.
	room := func() (left int, enough bool) {
		widths := widthsOf(g)
		last := len(widths) - 1
		left = width
		for _, w := range widths[:last] {
			left -= w + columnGap
		}
		return left, left >= widths[last] || hasTitles && left >= leastTitle
	}
	for _, shrink := range []func(){
		g.abbreviateIDs, func() { g.drop("ENTRIES") }, func() { g.joinUnfinished(sessions) },
		func() { g.drop("DURATION") }, func() { g.drop("SOURCE") }, func() { g.drop("SHARD") }, func() { g.drop("STARTED") },
	} {
		if _, enough := room(); !enough {
			shrink()
		}
	}
	if left, _ := room(); hasTitles {
		for _, row := range g[1:] {
			row[len(row)-1] = within(text.Line(row[len(row)-1]), max(left, leastTitle/2))
		}
	}
}

func (g grid) drop(names ...string) {
	for _, name := range names {
		if at := slices.Index(g[0], name); at >= 0 {
			for i := range g {
				g[i] = slices.Delete(g[i], at, at+1)
			}
		}
	}
}

func (g grid) dropIfAll(usual string, names ...string) {
	for _, name := range names {
		at := slices.Index(g[0], name)
		if len(g) > 1 && !slices.ContainsFunc(g[1:], func(row []string) bool { return row[at] != usual }) {
			g.drop(name)
		}
	}
}

// abbreviateIDs cuts each long one to a start that no other here has, which --session takes.
func (g grid) abbreviateIDs() {
	const least, slack = 13, 4
	at := slices.Index(g[0], "SESSION")
	var sorted []string
	for _, row := range g[1:] {
		sorted = append(sorted, row[at])
	}
	slices.Sort(sorted)
	sorted = slices.Compact(sorted)
	for _, row := range g[1:] {
		id := row[at]
		i, _ := slices.BinarySearch(sorted, id)
		for n := least; n+slack <= len(id); n++ {
			if start := id[:n]; utf8.RuneStart(id[n]) && (i == 0 || !strings.HasPrefix(sorted[i-1], start)) && (i+1 == len(sorted) || !strings.HasPrefix(sorted[i+1], start)) {
				row[at] = start
				break
			}
		}
	}
}

// joinUnfinished makes one column of the actions that have not been seen to end, if they take several.
func (g grid) joinUnfinished(sessions []*trail.Session) {
	names := slices.DeleteFunc([]string{"ORPHANS", "CANCELLED", "PAUSED", "UNKNOWN"}, func(name string) bool { return !slices.Contains(g[0], name) })
	if len(names) < 2 {
		return
	}
	g.drop(names[1:]...)
	at := slices.Index(g[0], names[0])
	g[0][at] = "UNFINISHED"
	for i, s := range sessions {
		g[i+1][at] = strconv.FormatUint(s.Orphans+s.Cancelled+s.Paused+s.Unknown, 10)
	}
}

// within cuts a line to so many columns. It takes each character of the scripts that have wide ones for two.
func within(line string, columns int) string {
	const firstWide = 0x1100
	end := 0
	for at, r := range line {
		if columns > 0 {
			end = at
		}
		if columns--; r >= firstWide && r != '…' {
			columns--
		}
		if columns < 0 {
			return line[:end] + "…"
		}
	}
	return line
}
