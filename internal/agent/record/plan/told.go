package plan

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sync"
	"time"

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

// keyless is an entry that no key names: a hook wrote it, or it is erased.
type keyless struct {
	kind   string
	time   time.Time
	erased bool
	prompt uint64
}

var promptSeed = maphash.MakeSeed()

// promptSum is 0 for content that has no prompt.
func promptSum(content []byte) uint64 {
	if text := jsonx.Text(content, "prompt"); text != "" {
		return maphash.String(promptSeed, text)
	}
	return 0
}

func (l *ledger) readKeyless(r *objects.Record) {
	if r.Type == shape.TypePrompt || r.Type == shape.TypeError || r.Type == shape.TypeModelCall && r.Erased {
		l.keyless = append(l.keyless, keyless{r.Type, r.Time, r.Erased, promptSum(r.Content)})
	}
}

// isAbout reports whether the entry may be the one that an operation would write.
func (k keyless) isAbout(op *Operation, prompt func() uint64) bool {
	switch apart := k.time.Sub(op.Time).Abs(); {
	case k.kind != op.Entry.Type:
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
		op    *Operation
		apart time.Duration
	}
	var pairs []pair
	for _, op := range l.ops {
		if len(l.keyless) == 0 || op.Rule != Told || op.Stage() != 0 || !l.lacks(op) {
			continue
		}
		prompt := sync.OnceValue(func() uint64 { return promptSum(op.Entry.Composed().Content) })
		for i, k := range l.keyless {
			if k.isAbout(op, prompt) {
				pairs = append(pairs, pair{&l.keyless[i], op, k.time.Sub(op.Time).Abs()})
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b pair) int { return cmp.Compare(a.apart, b.apart) })
	taken := map[*keyless]bool{}
	for _, p := range pairs {
		if e := (event{p.op.Entry.Type, p.op.Key}); !taken[p.entry] && !l.events[e] {
			taken[p.entry], l.events[e], p.op.Withheld = true, true, p.entry.erased
		}
	}
}

func (p *plan) tell(op *Operation, l *ledger) {
	switch kind := op.Entry.Type; {
	case kind == shape.TypeEnd && (l.phase == shape.TypeEnd || l.newest == nil):
	case kind != shape.TypeEnd && !l.lacks(op):
	case kind != shape.TypeEnd && l.mustWithhold(op):
		op.Withheld = true
	default:
		l.events[event{kind, op.Key}], op.Written = true, p.add(op, op.Entry, true)
	}
}

// stray is an intent that a hook wrote without the transcript's ID of the call.
type stray struct {
	action string
	call   *Call
}

func (l *ledger) readStray(r *objects.Record, c *Call) {
	if jsonx.Member(r.Metadata, "hook") != nil && shape.NodeOf(r) == "" {
		l.strays = append(l.strays, stray{shape.ParseIntent(r.Content).Action, c})
	}
}

// adopt returns the earliest stray that the same tool wrote while an imported call ran, or nil.
func (l *ledger) adopt(op *Operation) *Call {
	for _, s := range slices.Backward(l.strays) {
		if c := s.call; !c.claimed && s.action == op.Imported.Action && !c.time.Before(op.Since.Add(-HookLead)) && !c.time.After(op.Imported.Until) {
			c.claimed, l.calls[op.Key] = true, []*Call{c}
			return c
		}
	}
	return nil
}

// Stage puts the start of a session before all else, and its end after.
func (op *Operation) Stage() int {
	switch {
	case op.Rule == Told && op.Entry.Type == shape.TypeStart:
		return -1
	case op.Rule == Told && op.Entry.Type == shape.TypeEnd:
		return 1
	}
	return 0
}

// Imported is what else is known of a call that is imported.
type Imported struct {
	Action string `json:"action"`
	// Until is the latest that a hook could have written its intent.
	Until time.Time `json:"until"`
}
