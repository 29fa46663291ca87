package draw

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const (
	// MaxRows bounds a table. The page says how many rows it leaves out.
	MaxRows = 1000
	// maxReason bounds a reason that someone gave.
	maxReason = 2000
)

// History is what a trail says of itself: its keys, and what it has lost. It takes
// the records that a verification visits.
type History struct {
	State *journal.State
	// Gaps counts them all, listed or not.
	Gaps int

	// stuck means that a record of the journal could not be applied, nor any after it.
	stuck          bool
	signed         map[string]int
	erasures, gaps []*Loss
	// cutters names who made each truncation.
	cutters map[cutAt]string
}

type cutAt struct {
	shard  string
	micros int64
}

// The kinds of [Loss].
const (
	Erasure    = "Erasure"
	Truncation = "Truncation"
	Gap        = "Gap"
)

// Loss is something that is not in the record.
type Loss struct {
	Kind, Shard       string
	Time              time.Time
	Who, What, Reason string
	// Entries are those of an erasure, or the one that tells of a gap.
	Entries []verdict.Range
	// Href leads to the first of them, if the page has that.
	Href string

	// seq is that of an erasure's record in the journal.
	seq uint64
}

// NewHistory returns the history of no records.
func NewHistory() *History {
	return &History{State: journal.NewState(), signed: map[string]int{}, cutters: map[cutAt]string{}}
}

// Add takes the next record. It needs no body but a gap's and the journal's.
func (h *History) Add(r *objects.Record) {
	if r.Shard == journal.Shard {
		h.addJournal(r)
	} else if h.signed[r.Key]++; r.Type == shape.TypeGap {
		h.addGap(r)
	}
}

// Removals counts the erasures and truncations, each of which outdates what was drawn before it.
func (h *History) Removals() int { return len(h.erasures) + len(h.cutters) }

// Signer names the holder of a key, which is in hex.
func (h *History) Signer(key string) string {
	public, err := keys.ParsePublic(key)
	if err != nil {
		return "an unknown writer"
	}
	known, _ := h.State.Key(public)
	return cmp.Or(known.Agent, fmt.Sprintf("the key %.12s", key))
}

func (h *History) addJournal(r *objects.Record) {
	if h.stuck = h.stuck || r.Seq != h.State.At.Size || h.State.Apply(r) != nil; h.stuck {
		return
	} else if r.Type != new(journal.Erasure).Type() && r.Type != new(journal.Truncation).Type() {
		return
	}
	record, _ := journal.Decode(r) // Apply has
	switch record := record.(type) {
	case *journal.Erasure:
		h.erasures = append(h.erasures, &Loss{Kind: Erasure, Shard: record.Shard, Time: r.Time, Who: h.Signer(r.Key), Entries: record.Entries,
			What: "The content of " + Ranges(record.Entries), Reason: text.Shorten(record.Reason, maxReason), seq: r.Seq})
	case *journal.Truncation:
		h.cutters[cutAt{record.Shard, r.Time.UnixMicro()}] = h.Signer(r.Key)
	}
}

func (h *History) addGap(r *objects.Record) {
	if h.Gaps++; len(h.gaps) == MaxRows {
		return
	}
	row := &Loss{Kind: Gap, Shard: r.Shard, Time: r.Time, Who: r.Key, Entries: []verdict.Range{{First: r.Seq, Last: r.Seq}},
		What: fmt.Sprintf("A recorder missed events before entry %d. The details are not here", r.Seq)}
	var gap shape.Gap
	if json.Unmarshal(r.Content, &gap) == nil && gap.Lost > 0 {
		row.What = fmt.Sprintf("A recorder missed %s, %s UTC", Count(gap.Lost, "event", "events"), Period(gap.First, gap.Last))
		row.Reason = strings.Clone(text.Shorten(strings.Join(gap.Reasons, "; "), maxReason))
	}
	h.gaps = append(h.gaps, row)
}

// UnlistedGaps counts those that [Assessment.Losses] leaves out.
func (h *History) UnlistedGaps() int { return h.Gaps - len(h.gaps) }

// erasureOf returns the latest erasure of an entry, or nil.
func (h *History) erasureOf(shard string, seq uint64) *Loss {
	for _, e := range slices.Backward(h.erasures) {
		if e.Shard != shard {
			continue
		}
		if at, _ := slices.BinarySearchFunc(e.Entries, seq, func(r verdict.Range, seq uint64) int { return cmp.Compare(r.Last, seq) }); at < len(e.Entries) && e.Entries[at].First <= seq {
			return e
		}
	}
	return nil
}

// Losses returns every truncation and erasure of the verified shards, and the gaps, oldest first.
func (p *Assessment) Losses() (rows []Loss) {
	h, v := p.History, p.Verdict
	for _, gap := range h.gaps {
		row := *gap
		row.Who = h.Signer(gap.Who) // the journal comes after the shards
		rows = append(rows, row)
	}
	for _, shard := range v.AllShards() {
		for _, cut := range shard.Cuts {
			what := fmt.Sprintf("Cut from %s to %s", text.Number(cut.OldSize), Count(cut.NewSize, "entry", "entries"))
			if cut.Pending {
				what += " (not finished)"
			}
			rows = append(rows, Loss{Kind: Truncation, Shard: shard.ID, Time: cut.Time, Who: h.cutters[cutAt{shard.ID, cut.Time.UnixMicro()}],
				What: what, Reason: text.Shorten(cut.Reason, maxReason)})
		}
	}
	for _, row := range h.erasures {
		if v.Journal.Stands(row.seq) && p.shards[row.Shard] != nil {
			rows = append(rows, *row)
		}
	}
	slices.SortStableFunc(rows, func(a, b Loss) int { return a.Time.Compare(b.Time) })
	return rows
}
