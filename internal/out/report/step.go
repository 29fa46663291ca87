package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

const (
	// maxText is how many bytes of one recorded value a page shows.
	maxText = 2000
	// maxPreview is how many of them a closed row shows.
	maxPreview = 200
	// maxParts bounds an entry's attachments, and an action's results.
	maxParts = 20
)

// class is how a step ended. The chart stacks them in this order.
type class uint8

const (
	plain class = iota // no action
	succeeded
	unseen // with a result that the report leaves out
	// From here on a step needs a look.
	paused
	cancelled
	unknown
	refused
	failed
	orphaned
	classes
)

var classOf = [...]class{
	trail.Orphaned: orphaned, trail.Succeeded: succeeded, trail.Paused: paused, trail.Cancelled: cancelled,
	trail.Unknown: unknown, trail.Denied: refused, trail.Failed: failed,
}

var classNames = [classes]struct{ css, label string }{
	plain: {"plain", "Other entries"}, succeeded: {"ok", "Succeeded"}, unseen: {"unseen", "Result left out"},
	paused: {"paused", "Paused"}, cancelled: {"cancelled", "Cancelled"}, unknown: {"unknown", "Unknown"},
	refused: {"refused", "Denied"}, failed: {"failed", "Failed"}, orphaned: {"orphan", "No result"},
}

// CSS returns the class's name in the style sheet.
func (c class) CSS() string { return classNames[c].css }

// Label returns its name in a legend.
func (c class) Label() string { return classNames[c].label }

// troubles are the classes that a page counts and filters by, the gravest first.
var troubles = [...]class{failed, refused, orphaned, unknown, cancelled, paused}

// Tag returns what follows a count of the class.
func (c class) Tag() string {
	if c == orphaned {
		return "with no result"
	}
	return strings.ToLower(c.Label())
}

// excerpt is the start of a recorded value.
type excerpt struct {
	Text string
	// Cut counts the bytes that are left out.
	Cut    int
	isJSON bool
}

// excerptOf copies the start of a JSON value. Of a string it takes the text.
func excerptOf(value []byte) excerpt {
	if words, isString := jsonx.String(value); isString {
		return excerptOfText(words)
	}
	if string(value) == "null" {
		return excerpt{}
	}
	kept := text.Clip(value, maxText)
	return excerpt{string(kept), len(value) - len(kept), true}
}

func excerptOfText(s string) excerpt {
	kept := text.Clip(s, maxText)
	return excerpt{Text: strings.Clone(kept), Cut: len(s) - len(kept)}
}

// Pretty indents JSON and spells out its escapes, so that it can be read and
// searched. It leaves alone what was cut, or nests so deeply that indenting would swamp it.
func (x excerpt) Pretty() string {
	value := jsontext.Value(x.Text)
	if !x.isJSON || value.Format(jsontext.WithIndent("  "), jsontext.AllowDuplicateNames(true)) != nil || len(value) > 4*maxText {
		return x.Text
	}
	return string(value)
}

// Preview returns a line such as "order: 1042 · reason: late".
func (x excerpt) Preview() string {
	var parts []string
	if x.isJSON {
		// A value that was cut still has its first members.
		_ = jsonx.Members([]byte(x.Text), func(name, value []byte) {
			if text, isString := jsonx.String(value); isString {
				value = []byte(text)
			}
			parts = append(parts, fmt.Sprintf("%s: %s", name, value))
		})
	}
	if len(parts) == 0 && x.Text != "{}" {
		return text.Shorten(x.Text, maxPreview)
	}
	return text.Shorten(strings.Join(parts, " · "), maxPreview)
}

// entry is what a page shows of a record.
type entry struct {
	ID    objects.ID
	Shard string
	Seq   uint64
	Time  time.Time
	Type  string
	// Label says what Value is. Rest is the JSON that goes with a Value that is text.
	Label                 string
	Value, Rest, Metadata excerpt
	Blobs                 []objects.Blob
	MoreBlobs             int
	// Absent says why there is no body, if there is none.
	Absent string
	// Doubtful means that the verdict does not vouch for the entry.
	Doubtful bool
}

// Why a page has no body for an entry.
const (
	erased   = "erased"
	lost     = "missing"
	unchosen = "not in this report"
)

func entryOf(r *objects.Record, label string, value []byte) entry {
	e := entry{ID: r.ID, Shard: r.Shard, Seq: r.Seq, Time: r.Time, Type: r.Type, Label: label, Value: excerptOf(value)}
	if r.Erased {
		e.Absent = lost // until the journal is seen to record its erasure
	}
	if r.Encoding != "" {
		e.Label += " (" + r.Encoding + ")"
	}
	if len(r.Metadata) > len("{}") {
		e.Metadata = excerptOf(r.Metadata)
	}
	e.Blobs = slices.Clone(r.Blobs[:min(len(r.Blobs), maxParts)])
	e.MoreBlobs = len(r.Blobs) - len(e.Blobs)
	return e
}

// Place returns the entry's name as a revision.
func (e *entry) Place() string { return fmt.Sprintf("%s@%d", e.Shard, e.Seq) }

// step is a row of a timeline.
type step struct {
	entry
	Session, Source string
	Title           string
	Class           class
	// Outcome is an action's, in words.
	Outcome string
	Results []entry
	// MoreResults counts the earlier results that are not kept.
	MoreResults int
	// Break is set in a row that stands for a finding, and not for an entry.
	Break bool
	// Why is a policy's reason, in its decision and in the step that it Judged.
	Why    string
	Judged *step

	// afterHole keeps a step listed, so that the page can show where entries are lost.
	afterHole bool
	// place counts from 1 in a shortlist, and is 0 outside one.
	place   int
	subject objects.ID
	message excerpt // of an error
	memory  *memory
	// order is the latest time of the shard's entries in this timeline so far,
	// so that sorting by it keeps to seq whatever the clock did. A late step has its own.
	order time.Time
}

// memory is what a graph needs of a memory record.
type memory struct {
	confidence *float64
	dependsOn  []objects.ID
	// unresolved counts the dependencies that were given and are no links.
	unresolved int
	sources    []shape.SourceRef
}

// gistOf is entryOf for what a record says: its text where it has one, and else its JSON.
func gistOf(r *objects.Record, g trail.Gist, label string) entry {
	e := entryOf(r, label, g.Data)
	var words []string
	if g.Signal != "" {
		e.Label += ", signal " + g.Signal
	} else if g.ExitCode != "" {
		e.Label += ", exit code " + g.ExitCode
	}
	if g.Kind != trail.Change {
		words = g.Paths
	}
	words = slices.DeleteFunc(slices.Concat(words, []string{g.Text, g.Diff}), func(s string) bool { return s == "" })
	if len(words) > 0 {
		e.Value, e.Rest = excerptOfText(strings.Join(words, "\n")), e.Value
	}
	if g.Kind == trail.Reply {
		e.Rest = excerptOf(g.Usage.JSON())
	}
	return e
}

// labels say what the value of each kind of entry is.
var labels = map[trail.Kind]string{
	trail.Prompt: "Prompt", trail.Reply: "Reply", trail.Command: "Command", trail.Edit: "Edit asked for", trail.Read: "File",
	trail.Task: "Task", trail.Call: "Arguments", trail.Change: "Diff",
}

func stepOf(r *objects.Record) *step {
	s, g := &step{Session: r.SessionID, Source: r.Source, Title: inWords(r.Type)}, trail.GistOf(r)
	name := strings.Clone(text.Shorten(g.Name, maxPreview))
	switch {
	case r.Type == shape.TypeIntent:
		s.entry, s.Class, s.Outcome, s.Title = gistOf(r, g, cmp.Or(labels[g.Kind], "Content")), orphaned, "no result", name
		if labels[g.Kind] == "" {
			s.Title = "(unnamed action)"
		}
	case g.Kind == trail.Result: // of an intent that is not shown
		s.entry, s.Class, s.Outcome = gistOf(r, g, "Content"), classOf[trail.StateOf(g.Outcome)], inWords(g.Outcome)
	case r.Type == shape.TypeError:
		s.entry, s.Class, s.Outcome = entryOf(r, "Content", r.Content), failed, "failed"
		s.message = excerptOfText(g.Text)
	case g.Kind == trail.Prompt:
		s.entry = gistOf(r, g, labels[g.Kind])
	case g.Kind == trail.Reply:
		s.entry, s.Title = gistOf(r, g, labels[g.Kind]), strings.TrimSpace("model "+name)
	case g.Kind == trail.Change:
		s.entry, s.Title = gistOf(r, g, labels[g.Kind]), name
	case g.Kind == trail.Event:
		s.entry = entryOf(r, "Content", r.Content)
		if s.Value, s.Rest = excerptOfText(g.Text), s.Value; g.Name != r.Type {
			s.Title = name
		}
	case shape.IsMemory(r.Type):
		s.entry, s.memory = entryOf(r, "Content", nil), &memory{dependsOn: slices.Clone(r.Links)}
		if content, ok := shape.ParseMemory(r); ok {
			s.Label, s.Value = "Statement", excerptOfText(content.Statement)
			s.memory.confidence, s.memory.sources = content.Confidence, content.SourceRefs[:min(len(content.SourceRefs), maxNodes)]
			s.memory.unresolved = max(len(content.DependsOn)-len(r.Links), 0)
		} else {
			s.Value = excerptOf(r.Content)
		}
	default:
		s.entry = entryOf(r, "Content", r.Content)
	}
	return s
}

func inWords(outcome string) string { return strings.ReplaceAll(outcome, "_", " ") }

// answer adds a result. Of one that is unseen it keeps only what the entry itself says.
func (s *step) answer(r *objects.Record, result trail.Gist, c class) {
	e := entry{ID: r.ID, Shard: r.Shard, Seq: r.Seq, Time: r.Time, Type: r.Type, Absent: unchosen}
	if s.Class = c; c != unseen {
		s.Outcome = inWords(result.Outcome)
		e = gistOf(r, result, "Result: "+s.Outcome)
	}
	if len(s.Results) == maxParts {
		s.Results, s.MoreResults = slices.Delete(s.Results, 0, 1), s.MoreResults+1
	}
	s.Results = append(s.Results, e)
}

// size returns how many entries the step stands for.
func (s *step) size() int { return 1 + len(s.Results) + s.MoreResults }

// IsGap reports whether a recorder says here that it missed events.
func (s *step) IsGap() bool { return s.Type == shape.TypeGap }

// Unverified reports whether any of its entries is doubtful.
func (s *step) Unverified() bool {
	return s.Doubtful || slices.ContainsFunc(s.Results, func(e entry) bool { return e.Doubtful })
}

// Notable reports whether the step calls for a reader's attention.
func (s *step) Notable() bool { return s.Class >= paused || s.Break || s.IsGap() || s.Unverified() }

// MayHaveRun reports whether the record leaves open what the action did.
func (s *step) MayHaveRun() bool { return s.Class == cancelled || s.Class == unknown }

// Preview returns what a closed row shows beside the title.
func (s *step) Preview() string {
	if s.message.Text != "" {
		return ""
	}
	return s.Value.Preview()
}

// Anchor returns the row's ID in the page.
func (s *step) Anchor() string {
	if s.Break {
		return "break-" + s.Place()
	}
	return s.Place()
}

// Took returns the time from an intent to its last result, or "".
func (s *step) Took() string {
	if len(s.Results) == 0 {
		return ""
	}
	return duration(s.Results[len(s.Results)-1].Time.Sub(s.Time))
}

// Trouble returns the start of an error's message, or of the last result of an
// action that needs a look.
func (s *step) Trouble() string {
	if s.Class < paused || len(s.Results) == 0 {
		return s.message.Preview()
	}
	return s.Results[len(s.Results)-1].Value.Preview()
}

func inOrder(a, b *step) int {
	return cmp.Or(a.order.Compare(b.order), cmp.Compare(a.Shard, b.Shard), cmp.Compare(a.Seq, b.Seq))
}
