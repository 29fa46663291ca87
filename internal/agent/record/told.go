package record

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/redact"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
)

// How far a hook's entry may be from the transcript's time for the same event, if
// no key joins them.
const (
	sameEvent = 10 * time.Second
	// samePrompt holds for one with the same text. Claude Code fires the hook when a prompt leaves its queue.
	samePrompt = 24 * time.Hour
)

// Told is something other than a tool call that a transcript tells of.
type Told struct {
	Labels
	Type string
	// Key is the source's own ID of it, and must hold no secret.
	Key string
	// At is when it happened, which is its entry's time. Zero is now.
	At time.Time
	// Dir is the folder that the agent ran in, whose secrets it may quote.
	Dir string
	// Content is JSON as it was captured. A model call has Call instead.
	Content []byte
	Call    shape.ModelCall
}

// Tell records, in one commit, those of the events that their sessions lack. It brings
// back none that may have been erased or pruned. The start of a session is written only
// as its first entry, and an end only if the session is open.
func (r *Recorder) Tell(events []Told) error { return r.write(r.telling(events, projects{})...) }

// projects has the redactors of one commit by their folders. Each is made when it is first needed.
type projects map[string]func() redact.Redactor

func (p projects) in(dir string, base redact.Redactor) func() redact.Redactor {
	if p[dir] == nil {
		p[dir] = sync.OnceValue(func() redact.Redactor { return base.ForProject(dir) })
	}
	return p[dir]
}

func (r *Recorder) telling(events []Told, secrets projects) (ops []*operation) {
	composer := r.composer()
	for _, t := range events {
		at, known := t.At.UTC().Truncate(time.Microsecond), secrets.in(t.Dir, composer.Redactor)
		op := &operation{Rule: told, Session: composer.Label(t.SessionID), Key: hashKey(t.Key), Time: at, Since: at, Dated: !at.IsZero()}
		op.entry = ifDue(t.Labels, len(t.Content)+len(t.Call.Text), func() *entry {
			if t.Type == shape.TypeModelCall {
				return composer.modelCall(known(), t.Labels, t.Call).noting(onceMember, op.Key)
			}
			return composer.event(known(), t.Type, t.Labels, t.Content).noting(onceMember, op.Key)
		})
		op.entry.Type, ops = t.Type, append(ops, op)
	}
	return ops
}

// keyless is an entry that no key names: a hook wrote it, or it is erased.
type keyless struct {
	kind   string
	time   time.Time
	erased bool
	prompt uint64
}

var hashSeed = maphash.MakeSeed()

// promptSum is 0 for content that has no prompt.
func promptSum(content []byte) uint64 {
	if text := jsonx.Text(content, "prompt"); text != "" {
		return maphash.String(hashSeed, text)
	}
	return 0
}

func (l *ledger) readKeyless(r *objects.Record) {
	if r.Type == shape.TypePrompt || r.Type == shape.TypeError || r.Type == shape.TypeModelCall && r.Erased {
		l.keyless = append(l.keyless, keyless{r.Type, r.Time, r.Erased, promptSum(r.Content)})
	}
}

// isAbout reports whether the entry may be the one that an operation would write.
func (k keyless) isAbout(op *operation, prompt func() uint64) bool {
	switch apart := k.time.Sub(op.Time).Abs(); {
	case k.kind != op.entry.Type:
		return false
	case !op.Dated:
		return true
	case k.kind == shape.TypeModelCall: // no hook writes one, so it has the transcript's time
		return apart == 0
	default:
		return apart <= sameEvent || apart <= samePrompt && k.prompt != 0 && k.prompt == prompt()
	}
}

// pairKeyless gives each such entry to one operation, the nearest in time first.
func (l *ledger) pairKeyless() {
	type pair struct {
		entry *keyless
		op    *operation
		apart time.Duration
	}
	var pairs []pair
	for _, op := range l.ops {
		if len(l.keyless) == 0 || op.Rule != told || op.stage() != 0 || !l.lacks(op) {
			continue
		}
		prompt := sync.OnceValue(func() uint64 { return promptSum(op.entry.composed().Content) })
		for i, k := range l.keyless {
			if k.isAbout(op, prompt) {
				pairs = append(pairs, pair{&l.keyless[i], op, k.time.Sub(op.Time).Abs()})
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return cmp.Compare(a.apart, b.apart) })
	taken := map[*keyless]bool{}
	for _, p := range pairs {
		if e := (event{p.op.entry.Type, p.op.Key}); !taken[p.entry] && !l.events[e] {
			taken[p.entry], l.events[e], p.op.withheld = true, true, p.entry.erased
		}
	}
}

func (p *plan) tell(op *operation, l *ledger) {
	switch kind := op.entry.Type; {
	case kind == shape.TypeEnd && (l.phase == shape.TypeEnd || l.newest == nil):
	case kind != shape.TypeEnd && !l.lacks(op):
	case kind != shape.TypeEnd && l.mustWithhold(op):
		op.withheld = true
	default:
		l.events[event{kind, op.Key}], op.written = true, p.add(op, op.entry, true)
	}
}

// stray is an intent that a hook wrote without the transcript's ID of the call.
type stray struct {
	action string
	call   *callState
}

func (l *ledger) readStray(r *objects.Record, c *callState) {
	if jsonx.Member(r.Metadata, "hook") != nil && shape.NodeOf(r) == "" {
		l.strays = append(l.strays, stray{shape.ParseIntent(r.Content).Action, c})
	}
}

// adopt returns the earliest stray that the same tool wrote while an imported call ran, or nil.
func (l *ledger) adopt(op *operation) *callState {
	for _, s := range slices.Backward(l.strays) {
		if c := s.call; !c.claimed && s.action == op.imported.Action && !c.time.Before(op.Since.Add(-hookLead)) && !c.time.After(op.imported.Until) {
			c.claimed, l.calls[op.Key] = true, []*callState{c}
			return c
		}
	}
	return nil
}
