package draw

import (
	"cmp"
	"fmt"
	"html/template"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// MaxParts bounds an entry's attachments, and an action's results and changes.
	MaxParts = 20
	// maxDepth is the deepest nesting that shows.
	maxDepth = 6
)

// Why a page has no body for an entry.
const (
	erased   = "erased"
	lost     = "missing"
	withheld = "withheld"
	unchosen = "not in this report"
)

// erasedAction titles an intent that has no body.
const erasedAction = "(erased action)"

// Entry is what a page shows of a record.
type Entry struct {
	ID    objects.ID
	Shard string
	Seq   uint64
	Time  time.Time
	Type  string
	// Label heads the values, where the step's title does not.
	Label string
	// Value is what it says, and Rest the JSON that goes with that.
	Value, Diff, Rest, Metadata Value
	Blobs                       []objects.Blob
	MoreBlobs                   int
	// Absent says why there is no body, if there is none.
	Absent  string
	Erasure *Loss
	// Doubtful means that the verdict does not vouch for the entry.
	Doubtful bool
	// Linked means that the entry has a page of its own, and Path the file that it changed.
	Linked bool
	Path   string
}

// Place returns the entry's name as a revision.
func (e *Entry) Place() string { return fmt.Sprintf("%s@%d", e.Shard, e.Seq) }

// Values draws what it says.
func (e *Entry) Values() template.HTML { return e.Value.HTML() + e.Diff.HTML() + e.Rest.HTML() }

// Gist returns the value that best stands for the entry.
func (e *Entry) Gist() Value {
	if e.Value.Text == "" {
		return e.Rest
	}
	return e.Value
}

// Step is an intent with its results and changes, or any other entry.
type Step struct {
	Entry
	Session, Source string
	// Kind picks its icon and its style.
	Kind, Title string
	// Remark stands beside the title in place of the start of the value.
	Remark string
	Class  Class
	// Outcome is an action's, in words, and Exit its exit code or signal.
	Outcome, Exit    string
	Results, Changes []Entry
	// MoreResults and MoreChanges count those that are not kept.
	MoreResults, MoreChanges int
	// Break is set in a row that stands for a finding, and not for an entry.
	Break bool
	// Why is a policy's reason.
	Why string
	// Began and Ended are when it happened, and Depth counts the steps that it is under.
	Began, Ended time.Time
	Depth        int
	Bar          *Box
	// Open rows show their content at first. The Current one is where a link led.
	Open, Current bool
}

// Pen makes steps of records. It copies what it keeps.
type Pen struct {
	// Limit is how many bytes of one value a page shows.
	Limit int
	// Linked means that each entry has a page of its own, which has its metadata.
	Linked bool
}

func (p Pen) labels(r *objects.Record) Entry {
	return Entry{ID: r.ID, Shard: r.Shard, Seq: r.Seq, Time: r.Time, Type: r.Type, Linked: p.Linked, Doubtful: r.Unverified != ""}
}

func (p Pen) entry(r *objects.Record, g trail.Gist, form Form) Entry {
	e := p.labels(r)
	if r.Erased {
		e.Absent = lost // until the journal is seen to record its erasure
	}
	e.Value, e.Diff, e.Rest = TextValue(form, g.Text, p.Limit), TextValue(Diff, g.Diff, p.Limit), JSONValue(g.Data, p.Limit)
	if r.Encoding != "" {
		e.Label = "Encoded as " + r.Encoding
	}
	if len(r.Metadata) > len("{}") && !p.Linked {
		e.Metadata = JSONValue(r.Metadata, p.Limit)
	}
	e.Blobs = slices.Clone(r.Blobs[:min(len(r.Blobs), MaxParts)])
	e.MoreBlobs = len(r.Blobs) - len(e.Blobs)
	return e
}

var kinds = [...]struct {
	css  string
	form Form
}{
	trail.Other: {"event", Output}, trail.Erased: {"gone", Output}, trail.Event: {"event", Prose}, trail.Prompt: {"prompt", Prose},
	trail.Reply: {"reply", Markdown}, trail.Command: {"command", Command}, trail.Edit: {"edit", Output}, trail.Read: {"read", Output},
	trail.Task: {"task", Prose}, trail.Call: {"call", Output}, trail.Result: {"call", Output}, trail.Change: {"edit", Prose},
	trail.Error: {"error", Failure}, trail.Gap: {"gap", Prose},
}

// Title returns what a step that starts with a record is called.
func Title(r *objects.Record, g trail.Gist) string {
	switch {
	case r.Type == shape.TypeIntent && r.Erased:
		return erasedAction
	case r.Type == shape.TypeIntent && g.Kind == trail.Other:
		return "(unnamed action)"
	case g.Kind == trail.Reply:
		return strings.Clone(text.Shorten(cmp.Or(g.Name, "model"), maxPreview))
	case g.Name == r.Type:
		return InWords(r.Type)
	}
	return strings.Clone(text.Shorten(g.Name, maxPreview))
}

// Step returns the step that a record starts. g is its gist.
func (p Pen) Step(r *objects.Record, g trail.Gist) *Step {
	kind := kinds[g.Kind]
	switch {
	case g.Says && g.Text != "":
		kind = kinds[trail.Reply]
	case shape.IsMemory(r.Type) && !r.Erased:
		kind.css, kind.form = "memory", Prose
	case g.Kind == trail.Event && !p.Linked: // there is no other place to see its envelope
		g.Data = r.Content
	}
	s := &Step{Entry: p.entry(r, g, kind.form), Session: r.SessionID, Source: r.Source, Kind: kind.css, Title: Title(r, g), Began: shape.TimeOf(r)}
	if s.Ended = s.Began; r.Type != shape.TypeIntent && len(r.Metadata) > len("{}") {
		if ended, err := time.Parse(time.RFC3339Nano, jsonx.Text(r.Metadata, shape.EndedMember)); err == nil {
			s.Ended = ended
		}
	}
	switch {
	case r.Type == shape.TypeIntent:
		s.Class, s.Outcome, s.Remark = Orphaned, "no result", oneLine(strings.Join(g.Paths, " "))
		if s.Diff.Text != "" {
			s.Label = "Edit asked for"
		}
	case g.Kind == trail.Result: // of an intent that is not shown
		s.Class, s.Outcome, s.Exit = ClassOf(g.Outcome), InWords(g.Outcome), exitOf(g)
	case r.Type == shape.TypeError:
		s.Class, s.Outcome = Failed, "failed"
	case g.Kind == trail.Reply:
		s.Remark = usageOf(g.Usage)
	case g.Kind == trail.Gap:
		s.Remark = Count(g.Gap.Lost, "event was", "events were") + " not recorded"
	}
	s.Open = s.Value.Text != "" && (s.Kind == "prompt" || s.Kind == "reply")
	return s
}

func usageOf(u shape.Usage) string {
	var parts []string
	for i, count := range []*int64{u.InputTokens, u.CacheReadTokens, u.OutputTokens} {
		if count != nil && (*count > 0 || i != 1) {
			parts = append(parts, text.Number(*count)+[...]string{" tokens in", " of them cached", " out"}[i])
		}
	}
	return strings.Join(parts, " · ")
}

func exitOf(g trail.Gist) string {
	switch {
	case g.Signal != "":
		return "signal " + text.Shorten(g.Signal, 20)
	case g.ExitCode != "":
		return "exit code " + g.ExitCode
	}
	return ""
}

// ClassOfResult returns the class in which a result leaves its action.
func ClassOfResult(r *objects.Record) Class {
	if r.Erased {
		return Erased
	}
	return ClassOf(shape.ParseResult(r.Content).Outcome)
}

// Answer adds a result to an intent's step.
func (p Pen) Answer(s *Step, r *objects.Record) {
	g, form := trail.GistOf(r), Output
	if s.Class, s.Outcome, s.Exit = ClassOfResult(r), InWords(g.Outcome), exitOf(g); s.Class >= Paused && s.Kind == "command" {
		form = Failure
	}
	e := p.entry(r, g, form)
	if !p.Linked || len(s.Results) > 0 || s.Kind != "command" && s.Gist().Text != "" && e.Gist().Text != "" {
		e.Label = strings.TrimSuffix("Result: "+s.Outcome+", "+s.Exit, ", ")
	}
	s.add(e)
}

// Withhold adds a result of which a page must show only what the entry itself says.
func (p Pen) Withhold(s *Step, r *objects.Record) {
	e := p.labels(r)
	e.Absent, s.Class = unchosen, Unseen
	s.add(e)
}

func (s *Step) add(result Entry) {
	if len(s.Results) == MaxParts {
		s.Results, s.MoreResults = slices.Delete(s.Results, 0, 1), s.MoreResults+1
	}
	s.Results, s.Ended = append(s.Results, result), result.Time
}

// Change adds a file change to an intent's step.
func (p Pen) Change(s *Step, r *objects.Record) {
	if len(s.Changes) == MaxParts {
		s.MoreChanges++
		return
	}
	g := trail.GistOf(r)
	e := p.entry(r, g, Prose)
	if e.Label = Title(r, g); len(g.Paths) > 0 && p.Linked {
		e.Path = g.Paths[0]
	}
	if s.Changes = append(s.Changes, e); e.Diff.Text != "" && s.Kind == "edit" {
		s.Label, s.Diff = "", Value{} // what was done follows
	}
}

// BreakAt returns the row that stands for a finding.
func BreakAt(shard string, seq uint64, message string) *Step {
	return &Step{Entry: Entry{Shard: shard, Seq: seq}, Title: message, Break: true}
}

// Entries yields its own entry, its results and its changes.
func (s *Step) Entries() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		if !yield(&s.Entry) {
			return
		}
		for _, entries := range [][]Entry{s.Results, s.Changes} {
			for i := range entries {
				if !yield(&entries[i]) {
					return
				}
			}
		}
	}
}

// Unverified reports whether any of its entries is doubtful.
func (s *Step) Unverified() bool {
	for e := range s.Entries() {
		if e.Doubtful {
			return true
		}
	}
	return false
}

// Notable reports whether the step calls for a reader's attention.
func (s *Step) Notable() bool {
	return s.Class >= Paused || s.Break || s.Type == shape.TypeGap || s.Unverified()
}
