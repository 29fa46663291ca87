package diff

import (
	"cmp"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// call is what the trail says of one action.
type call struct {
	intent  objects.ID
	time    time.Time
	kind    shape.ToolKind
	outcome string

	isWatched, hasChanges bool
}

func (c *call) mayHaveWritten() bool {
	return c.kind != shape.OtherTool && c.outcome != shape.Denied && c.outcome != shape.ProtocolError &&
		(c.kind != shape.EditTool || c.outcome != shape.ToolError)
}

type change struct {
	shape.FileChange
	entry                            objects.ID
	time                             time.Time
	call                             *call
	isErased, isWithheld, isRedacted bool
}

// findings are the entries that a patch is made from.
type findings struct {
	calls   map[objects.ID]*call
	intents []*call
	changes []change
	prompts []time.Time
	gaps    []objects.ID
	first   time.Time
}

func newFindings() *findings { return &findings{calls: map[objects.ID]*call{}} }

// call takes the time of an entry that links to the intent, until that is read.
func (f *findings) call(intent objects.ID, at time.Time) *call {
	if f.calls[intent] == nil || intent.IsZero() {
		f.calls[intent] = &call{intent: intent, time: at}
	}
	return f.calls[intent]
}

func (f *findings) take(r *objects.Record) {
	switch f.first = cmp.Or(f.first, r.Time); r.Type {
	case shape.TypePrompt:
		f.prompts = append(f.prompts, shape.TimeOf(r))
	case shape.TypeIntent:
		c, intent := f.call(r.ID, r.Time), shape.ParseIntent(r.Content)
		c.time, c.isWatched = shape.TimeOf(r), jsonx.FieldsOf(r.Metadata).True(shape.WatchedMember)
		if c.kind = shape.KindOfTool(intent.Action); jsonx.Member(intent.Args, "argv") != nil { // from dsm run
			c.kind = shape.ShellTool
		}
		f.intents = append(f.intents, c)
	case shape.TypeResult:
		if intent, ok := shape.IntentOf(r); ok {
			if c := f.call(intent, r.Time); c.outcome == "" || !shape.Closes(c.outcome) {
				c.outcome = shape.ParseResult(r.Content).Outcome
			}
		}
	case shape.TypeFileChange:
		intent, _ := shape.CauseOf(r)
		c := change{entry: r.ID, time: r.Time, call: f.call(intent, r.Time), isErased: r.Erased, isWithheld: r.Withheld, isRedacted: jsonx.Member(r.Metadata, "redacted") != nil}
		var ok bool
		if c.FileChange, ok = shape.ParseFileChange(r); !ok {
			c.Unseen = "the entry cannot be read as a file change"
		}
		f.changes, c.call.hasChanges = append(f.changes, c), true
	}
}

// inTurn reports whether a call came after a prompt, and before the next.
func (f *findings) inTurn(c *call, prompt time.Time) bool {
	return !c.time.Before(prompt) && !slices.ContainsFunc(f.prompts, func(next time.Time) bool { return next.After(prompt) && !next.After(c.time) })
}

func (f *findings) patch(options Options, chosen func(*call) bool) *Patch {
	p := &Patch{lacks: map[[3]string]int{}}
	slices.SortStableFunc(f.changes, func(a, b change) int { return a.time.Compare(b.time) })
	var own []change
	for _, c := range f.changes {
		switch {
		case !chosen(c.call):
		case c.isWithheld:
			p.lack(Withheld, "", "a change is withheld from the bundle", c.entry)
		case c.isErased:
			p.lack(Erased, "", "a change was erased", c.entry)
		case c.Unseen != "":
			p.lack(Unseen, c.Path, "changes went unseen: "+c.Unseen, c.entry)
		case !c.IsCalls():
			p.lack(Unattributed, c.Path, "a change is left out, since someone else may have made it", c.entry)
		default:
			own = append(own, c)
		}
	}
	p.addUp(own, options.Root)
	for _, c := range f.intents {
		switch {
		case !chosen(c) || !c.mayHaveWritten() || c.hasChanges:
		case !c.isWatched:
			p.lack(Unseen, "", "files were not compared around a call, as outside a git work tree or in an imported session", c.intent)
		case c.outcome == "" || c.outcome == shape.Paused:
			p.lack(Unseen, "", "a call has not ended", c.intent)
		}
	}
	if len(f.gaps) > 0 {
		p.lack(Unseen, "", "events of the session were lost", f.gaps...)
	}
	return p
}
