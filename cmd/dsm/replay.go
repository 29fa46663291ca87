package main

import (
	"bufio"
	"fmt"
	"io"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

func init() {
	register(groupAgents, command{
		name: "orphans", grammar: new(orphansCmd),
		summary: "List the intents that have no result.",
		example: "dsm orphans\ndsm orphans --shard sessions --json",
	}, command{
		name: "replay", grammar: new(replayCmd),
		summary: "Verify a shard, then show it in order with each intent beside its result.",
		example: "dsm replay sessions\ndsm replay sessions --session s-12 --json",
	})
}

type orphansCmd struct {
	Shard   string `placeholder:"SHARD" help:"Only this shard. Default: all."`
	Session string `nonempty:"" placeholder:"ID" help:"Only this session."`
	JSON    bool   `help:"Print a line of JSON per intent, as log does."`
}

func (c *orphansCmd) Help() string {
	return "Exits 1 if there is any. An orphan's action may be under way, may have run, or may never have started."
}

func (c *orphansCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	if c.Shard == "" {
		if err := e.notePruned(r); err != nil {
			return err
		}
	}
	var doubts store.Doubts
	found, colours := 0, e.colours()
	write := func(w *bufio.Writer) error {
		for orphan, err := range trail.Orphans(r, c.Shard, c.Session, &doubts) {
			if err != nil {
				return err
			}
			if found++; !c.JSON {
				writeOneline(w, colours, orphan)
			} else if _, err := w.Write(append(orphan.AppendJSON(w.AvailableBuffer()), '\n')); err != nil {
				return err
			}
		}
		return doubts.Err()
	}
	if c.JSON {
		err = e.stream(write)
	} else {
		err = buffered(e, write)
	}
	if err != nil || found == 0 {
		return err
	}
	e.notef("%s with no result\nhint: once you know how one ended: dsm session confirm ID --outcome OUTCOME", count(found, "intent", "intents"))
	return errFailed
}

// trustFlag is embedded by commands that verify on the way to another answer.
type trustFlag struct {
	Key []string `placeholder:"HEX" help:"A public key that you trust, as for verify. Repeatable."`
}

type replayCmd struct {
	Shard   string `arg:"" optional:"" help:"The shard to play. Default: sessions and its successors."`
	Session string `nonempty:"" placeholder:"ID" help:"Only this session."`
	JSON    bool   `help:"Print a line of JSON per step: its entry and, for an intent, its results."`
	NoPager bool   `help:"On a terminal, do not start a pager."`
	trustFlag
}

func (c *replayCmd) Help() string {
	return "No action is run again. A shard that fails verification is not played, and the exit code is 1. The same trail gives the same bytes."
}

func (c *replayCmd) Run(e *env) error {
	defer e.noteOwnBacklog()
	trusted, err := parseKeyFlags(c.Key)
	if err != nil {
		return err
	}
	r, err := e.reader()
	if err != nil {
		return err
	}
	colours := e.colours()
	write := func(w *bufio.Writer) error {
		return trail.Replay(e.context(), r, c.Shard, c.Session, trusted, func(s trail.Step) error {
			var line []byte
			if c.JSON {
				line = append(s.AppendJSON(w.AvailableBuffer()), '\n')
			} else {
				writeStep(w, colours, s)
			}
			_, err := w.Write(line) // even an empty write reports the writer's first error
			return err
		})
	}
	switch {
	case c.JSON:
		return e.stream(write)
	case c.NoPager:
		return buffered(e, write)
	}
	return e.paged(write)
}

// writeStep writes an entry's labels on a line and its content, indented, on the next.
func writeStep(w io.Writer, p palette, s trail.Step) {
	r := s.Entry
	kind, content := text.Line(r.Type), contentText(r, false)
	if r.Type == shape.TypeError {
		kind, content = p.red(kind), errorText(r)
	}
	fmt.Fprintf(w, "%s %s %s %s", p.yellow(r.ID.Short()), p.cyan(position(r)), toSecond(r.Time), kind)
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
			content = " " + contentText(result, false)
		}
		if shape.Failed(outcome) {
			outcome = p.red(outcome)
		}
		fmt.Fprintf(w, "  → %s after %s (%s)%s\n", outcome, roughly(result.Time.Sub(r.Time)), result.ID.Short(), text.Line(content+attachedText(result)))
		switch {
		case i < len(s.Results)-1 || result.Erased:
		case shape.MayHaveRun(parsed.Outcome):
			fmt.Fprintf(w, "    %s\n", p.yellow("it may have run"))
		case parsed.Outcome == shape.Paused:
			fmt.Fprintf(w, "    %s\n", p.yellow("still paused"))
		}
	}
	if r.Type == shape.TypeIntent && len(s.Results) == 0 {
		fmt.Fprintf(w, "  → %s\n", p.red("no result"))
	}
}

// errorText returns an error's message, and then the rest of its content.
func errorText(r *objects.Record) string {
	message := shape.ErrorMessage(r.Content)
	if message == "" {
		return contentText(r, false)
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

func attachedText(r *objects.Record) (text string) {
	for _, blob := range r.Blobs {
		text += " [" + blob.Name + "]"
	}
	return text
}
