package mcp

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"time"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/memory"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

const (
	// maxListed and maxExcerpt keep a reply within a model's context.
	maxListed  = 1000
	maxExcerpt = 1000
	// maxHours is a century, which a time.Duration still holds.
	maxHours = 100 * 366 * 24
)

func (s *server) offerReading(to *sdk.Server) {
	offer(to, "dsm_recall", "Recall what was recorded about a subject, or what happened lately, within a budget of tokens.", true, s.recall)
	offer(to, "dsm_explain", "Trace a remembered decision back to what it rests on.", true, s.explain)
	offer(to, "dsm_recent", "List the latest entries of the sessions, newest first.", true, s.recent)
	offer(to, "dsm_search", "List past actions and how they ended, newest first.", true, s.search)
	offer(to, "dsm_summary", "Count the sessions, actions and errors so far.", true, s.summary)
	offer(to, "dsm_status", "Show the repository and its shards.", true, s.status)
	offer(to, "dsm_verify", "Check that the record is the one that was signed. It does not show that the record is true.", true, s.verify)
	offerResource(to, "status", "The repository and its shards.", s.status)
	offerResource(to, "summary", "Counts of sessions, actions and errors.", s.summary)
	offerResource(to, "config", "Where and as whom this server records.", s.config)
}

func checkLimit(limit int) error {
	if limit < 1 || limit > maxListed {
		return fault.Invalid("limit must be from 1 to %d", maxListed)
	}
	return nil
}

// since returns the time some hours ago.
func since(hours float64) (time.Time, error) {
	if hours <= 0 {
		return time.Time{}, fault.Invalid("hours_back must be more than 0")
	}
	return time.Now().Add(-time.Duration(min(hours, maxHours) * float64(time.Hour))), nil
}

// unlessEmpty drops the error for a shard that has yet to get its first entry.
func unlessEmpty(err error) error {
	if errors.Is(err, fault.ErrNotFound) {
		return nil
	}
	return err
}

// partial is a tool's answer, from which so many unverified entries were left out.
type partial struct {
	answer   any
	withheld int
}

type recentArgs struct {
	Limit *int `json:"limit,omitempty" jsonschema:"How many. Default: 20."`
}

func (s *server) recent(_ context.Context, in recentArgs) (any, error) {
	limit, list := or(in.Limit, 20), []reply{}
	if err := checkLimit(limit); err != nil {
		return nil, err
	}
	var doubts view.Doubts
	for r, err := range doubts.Withheld(s.newest(chain.Query{})) {
		if err != nil {
			return list, err
		}
		if list = append(list, excerpt(r)); len(list) == limit {
			break
		}
	}
	return partial{list, doubts.Count}, nil
}

// newest yields what matches in the shard, newest first, and in those that it succeeds.
func (s *server) newest(q chain.Query) iter.Seq2[*objects.Record, error] {
	return func(yield func(*objects.Record, error) bool) {
		stages, err := s.store.Reader().Succession(s.Shard)
		if err = cmp.Or(err, s.mayRead(s.currentShard())); err == nil {
			stages, err = readable(s, stages, func(stage view.Stage) string { return stage.Shard })
		}
		if q.NewestFirst = true; err != nil {
			yield(nil, err)
			return
		}
		for _, stage := range slices.Backward(stages) {
			for r, err := range index.Guided(s.store).Log(stage.Shard, q) {
				if !errors.Is(err, fault.ErrNotFound) && !yield(r, err) {
					return
				}
			}
		}
	}
}

func excerpt(r *objects.Record) reply {
	content := []rune(string(r.Content[:min(len(r.Content), utf8.UTFMax*maxExcerpt)]))
	entry := reply{
		"id": r.ID, "hash": r.ID, "prev_hash": nil, "timestamp": r.Time, "session_id": r.SessionID, "source": r.Source,
		"content": string(content[:min(len(content), maxExcerpt)]), "event_type": r.Type, "action_name": nil,
	}
	if r.Seq > 0 {
		entry["prev_hash"] = r.Prev
	}
	if r.Type == shape.TypeIntent {
		entry["action_name"] = shape.ParseIntent(r.Content).Action
	}
	return entry
}

type searchArgs struct {
	Action string   `json:"action_name,omitempty" jsonschema:"Only actions with exactly this name."`
	Hours  *float64 `json:"hours_back,omitempty" jsonschema:"How far back to look. Default: 168."`
	Limit  *int     `json:"limit,omitempty" jsonschema:"How many. Default: 50."`
}

func (s *server) search(ctx context.Context, in searchArgs) (any, error) {
	limit, list := or(in.Limit, 50), []reply{}
	start, err := since(or(in.Hours, 168))
	if err = errors.Join(err, checkLimit(limit)); err != nil {
		return nil, err
	}
	answers := trail.Answers{}
	var doubts view.Doubts
	for r, err := range doubts.Withheld(s.newest(chain.Query{Since: start, Types: []string{shape.TypeIntent, shape.TypeResult}})) {
		if err != nil || ctx.Err() != nil {
			return list, errors.Join(err, ctx.Err())
		}
		fact := answers.FactOf(r)
		action, outcome := fact.Name, fact.Outcome
		if r.Type != shape.TypeIntent || in.Action != "" && action != in.Action {
			continue
		}
		found := reply{
			"entry_id": r.ID, "shard_id": r.Shard, "offset": r.Seq, "timestamp": r.Time, "session_id": r.SessionID, "agent": r.Source,
			"event_type": r.Type, "action_name": action, "outcome": nil, "success": nil,
		}
		if outcome != "" {
			found["outcome"] = outcome
		}
		if outcome != "" && outcome != shape.Paused && !shape.MayHaveRun(outcome) {
			found["success"] = outcome == shape.OK
		}
		if list = append(list, found); len(list) == limit {
			break
		}
	}
	return partial{list, doubts.Count}, nil
}

func (s *server) summary(ctx context.Context, _ struct{}) (any, error) {
	shard := s.currentShard()
	if err := s.mayRead(shard); err != nil {
		return nil, err
	}
	var doubts view.Doubts
	sum, err := index.Using(s.store).Summarize(ctx, shard, &doubts)
	if doubts.Count > 0 { // an unverified result may have given its intent an outcome
		sum, err = trail.SummarizeVerified(ctx, s.store, shard, new(view.Doubts))
	}
	return reply{
		"shard_id": shard, "entry_count": sum.Entries, "unique_sessions": sum.Sessions, "actions": sum.Actions,
		"errors": sum.Failures, "denied": sum.Denied, "orphans": sum.Orphans, "top_actions": append([]trail.ActionCount{}, sum.TopActions...),
		"cancelled": sum.Cancelled, "paused": sum.Paused, "unknown": sum.Unknown, "withheld": doubts.Count,
	}, unlessEmpty(err)
}

func (s *server) status(context.Context, struct{}) (any, error) {
	shards, err := s.store.Shards()
	if err == nil {
		shards, err = readable(s, shards, func(shard view.ShardInfo) string { return shard.Name })
	}
	var total uint64
	for _, shard := range shards {
		total += shard.Entries
	}
	return reply{"data_dir": s.store.Dir(), "agent_id": s.Source, "shards": shards, "total_entries": total}, err
}

func (s *server) config(context.Context, struct{}) (any, error) {
	return reply{"data_dir": s.store.Dir(), "agent_id": s.Source, "shard": s.currentShard(), "memory_shard": memory.DefaultShard, "version": s.Version}, nil
}

type verifyArgs struct {
	Shard string `json:"shard_id,omitempty" jsonschema:"The shard to check. Default: all, as a list."`
}

func (s *server) verify(ctx context.Context, in verifyArgs) (any, error) {
	var options verify.Options
	if in.Shard != "" {
		if err := s.mayRead(in.Shard); err != nil {
			return nil, err
		}
		options.Shards = []string{in.Shard}
	}
	report, err := s.store.Verify(ctx, options)
	if err == nil && in.Shard == "" {
		report.Shards, err = readable(s, report.Shards, func(shard *verdict.Shard) string { return shard.ID })
	}
	if err != nil {
		return nil, err
	}
	// A list of shards that all pass must not stand for a verdict that fails.
	if report.Status != verdict.OK && !slices.ContainsFunc(report.Shards, func(r *verdict.Shard) bool { return r.Status != verdict.OK }) {
		text, _ := asText(report, nil)
		return nil, errors.New("the repository does not verify: " + text)
	}
	switch {
	case in.Shard == "":
		return report.Shards, nil
	case len(report.Shards) == 0:
		return report.Journal, nil
	}
	return report.Shards[0], nil
}
