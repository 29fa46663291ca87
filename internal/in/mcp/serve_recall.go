package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/jsonx"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/repo"
)

const (
	// minTokens leaves room for the frame of a reply.
	minTokens = 100
	// maxDigestActions bounds the names that a digest counts apart.
	maxDigestActions = 10
	day              = 24 * time.Hour
)

type explainArgs struct {
	Entry string `json:"entry_hash" jsonschema:"The decision, as dsm_remember or dsm_recall named it."`
	Depth *int   `json:"depth,omitempty" jsonschema:"How many levels of dependencies to follow. Default: 2."`
}

func (s *server) explain(ctx context.Context, in explainArgs) (any, error) {
	if err := s.mayRead(memory.DefaultShard); err != nil {
		return nil, err
	}
	why, err := memory.Explain(ctx, (*repo.Repo)(s.store), in.Entry, memory.ExplainOptions{Depth: cmp.Or(or(in.Depth, 2), -1)})
	if err != nil {
		return nil, err
	}
	indented, err := why.JSON()
	if err != nil {
		return nil, err
	}
	report := jsontext.Value(indented)
	if err = report.Format(); err == nil && !why.OK() {
		err = errors.New("the explanation cannot be relied on: " + string(report))
	}
	return json.RawMessage(report), err
}

type recallArgs struct {
	Query  string   `json:"query,omitempty" jsonschema:"Words to look for in all that was recorded. Without them you get the latest activity."`
	Tokens *int     `json:"max_tokens,omitempty" jsonschema:"The budget for the reply. Default: 8000."`
	Hours  *float64 `json:"hours_back,omitempty" jsonschema:"How far back to look. Default: 24, or with a query no limit."`
}

func (s *server) recall(ctx context.Context, in recallArgs) (any, error) {
	budget, hours := or(in.Tokens, 8000), 24.0
	if budget < minTokens {
		return nil, fault.Invalid("max_tokens must be at least %d", minTokens)
	}
	hasQuery := strings.TrimSpace(in.Query) != ""
	if hasQuery {
		hours = maxHours
	}
	start, err := since(or(in.Hours, hours))
	if err != nil {
		return nil, err
	}
	if !hasQuery {
		return s.overview(ctx, start, budget)
	}
	s.mu.Lock()
	options := memory.ContextOptions{RecallOptions: memory.RecallOptions{Since: start}, CurrentSession: s.active, MaxTokens: budget, JSON: true}
	s.mu.Unlock()
	options.Narrow = func(shards []string) ([]string, error) {
		return readable(s, shards, func(shard string) string { return shard })
	}
	pack, err := memory.Context(ctx, (*repo.Repo)(s.store), in.Query, options)
	if err != nil {
		return nil, err
	}
	return json.RawMessage(pack.Text), nil
}

// overview is the latest entries in full, and ever coarser digests of those before.
type overview struct {
	Recent []reply   `json:"recent_entries"`
	Hourly []*digest `json:"hourly_digests"`
	Daily  []*digest `json:"daily_digests"`
	Weekly []*digest `json:"weekly_digests"`
	Tokens int       `json:"total_tokens"`
	// Coverage is "full", or "partial" if the oldest entries did not fit.
	Coverage string `json:"coverage"`
}

type digest struct {
	Start   time.Time      `json:"start"`
	End     time.Time      `json:"end"`
	Entries int            `json:"entry_count"`
	Errors  int            `json:"errors"`
	Actions map[string]int `json:"actions"`
}

func (d *digest) add(f trail.Fact) {
	if d.Entries++; shape.Failed(f.Outcome) || f.Type == shape.TypeError {
		d.Errors++
	}
	if action := f.Name; f.Type == shape.TypeIntent {
		if d.Actions[action] == 0 && len(d.Actions) >= maxDigestActions {
			action = "(others)"
		}
		d.Actions[action]++
	}
}

func tokens(value any) int {
	encoded, _ := jsonx.Marshal(value) // nothing in a reply can fail
	return len(encoded)/text.BytesPerToken + 1
}

func (s *server) overview(ctx context.Context, start time.Time, budget int) (any, error) {
	o := &overview{Recent: []reply{}, Hourly: []*digest{}, Daily: []*digest{}, Weekly: []*digest{}, Coverage: "full"}
	// A quarter of the budget is kept for the digests.
	now, room := time.Now(), budget-budget/4-minTokens/2
	var current *digest
	answers := trail.Answers{}
	var doubts view.Doubts
	for r, err := range doubts.Withheld(s.newest(chain.Query{Since: start})) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		fact := answers.FactOf(r)
		if current == nil {
			entry := excerpt(r)
			if room -= tokens(entry); room >= 0 {
				o.Recent = append(o.Recent, entry)
				continue
			}
		}
		if current == nil || r.Time.Before(current.Start) {
			current = o.startDigest(r.Time, now, current)
		}
		current.add(fact)
	}
	o.fit(budget)
	return partial{o, doubts.Count}, nil
}

// startDigest adds the digest for a time: of its hour in the last day, of its day
// in the last week, or of its week. It ends where the later one starts.
func (o *overview) startDigest(at, now time.Time, later *digest) *digest {
	list, period := &o.Weekly, 7*day
	if age := now.Sub(at); age < day {
		list, period = &o.Hourly, time.Hour
	} else if age < 7*day {
		list, period = &o.Daily, day
	}
	d := &digest{Start: at.Truncate(period), End: at.Truncate(period).Add(period), Actions: map[string]int{}}
	if later != nil && later.Start.Before(d.End) {
		d.End = later.Start
	}
	*list = append(*list, d)
	return d
}

// fit drops the oldest digests until the reply is within the budget.
func (o *overview) fit(budget int) {
	o.Tokens = budget // as wide as the count will be
	size := tokens(o) + 1
	for _, list := range []*[]*digest{&o.Weekly, &o.Daily, &o.Hourly} {
		for n := len(*list); n > 0 && size > budget; n-- {
			size -= tokens((*list)[n-1]) - 1
			*list, o.Coverage = (*list)[:n-1], "partial"
		}
	}
	o.Tokens = tokens(o)
}
