package cli

import (
	"fmt"
	"os"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/dsmlog/dsm/internal/out/show"
)

// Colouring gives the command that embeds it the flag --color.
type Colouring struct {
	Color When `enum:"auto,always,never" default:"auto" placeholder:"WHEN" help:"auto, always or never. auto colours a terminal, unless $$NO_COLOR is set."`
}

// Paging also sends the command's text through a pager, on a terminal. It is not
// for a command that scripts run for its exit code, which must never wait for a key.
type Paging struct {
	Colouring
	NoPager bool `help:"On a terminal, do not start $$DSM_PAGER, $$PAGER or less."`
}

// screenFlags are read when the output starts, so a command can still change them.
type screenFlags interface {
	when() When
	pages() bool
}

func (c *Colouring) when() When { return c.Color }
func (*Colouring) pages() bool  { return false }
func (p *Paging) pages() bool   { return !p.NoPager }

// When is a value of --color.
type When string

// The values of --color.
const (
	Auto   When = "auto"
	Always When = "always"
	Never  When = "never"
)

// Decode takes a bare --color for always, as git does.
func (w *When) Decode(ctx *kong.DecodeContext) error {
	*w = Always
	next := ctx.Scan.Peek()
	if given := When(fmt.Sprint(next.Value)); next.Type == kong.FlagValueToken || given == Auto || given == Always || given == Never {
		*w = given
		ctx.Scan.Pop()
	}
	return nil
}

// Colours returns the palette for stdout.
func (e *Env) Colours() show.Palette {
	return e.screen != nil && e.screen.when() == Always || e.coloursOf(e.Stdout)
}

func (e *Env) coloursOf(f *os.File) show.Palette {
	return show.Palette((e.screen == nil || e.screen.when() != Never) && os.Getenv("NO_COLOR") == "" && isScreen(f))
}

// IsTerminal reports whether a person is at the other end of f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// WidthOf returns the columns of a terminal, and 0 for anything else.
func WidthOf(f *os.File) int {
	const unknown = 100
	if !IsTerminal(f) {
		return 0
	} else if width, _, err := term.GetSize(int(f.Fd())); err == nil && width > 0 {
		return width
	}
	return unknown
}

// isScreen reports whether f is a terminal that understands escape sequences.
func isScreen(f *os.File) bool { return IsTerminal(f) && os.Getenv("TERM") != "dumb" }
