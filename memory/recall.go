package memory

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/recall"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// RecallOptions narrows a search. The zero value searches every entry of every shard.
type RecallOptions struct {
	Shards  []string
	Session string
	Types   []string
	// Since and Until bound the timestamp, and are both included.
	Since, Until time.Time
	// Limit is the most matches, up to 1,000. Zero means 10, or for [Context] 50.
	Limit int
	// Now is what ages are counted from. Zero means the clock's time.
	Now time.Time
}

// Recalled is the outcome of a search.
type Recalled struct {
	// Matches has the best first.
	Matches []Match
	// Problems names any damage that was passed over.
	Problems []string
	// Pruned names the shards that a search of all could not look at.
	Pruned []string
}

// Match is an entry that holds words of a query.
type Match struct {
	ID                           objects.ID
	Shard, Session, Source, Type string
	Seq                          uint64
	Time                         time.Time
	// Score compares the matches of one search.
	Score   float64
	Snippet string
	// TimeStatus is "superseded" if a later record names this one in
	// [Claim.Supersedes], else "outdated" after 30 days, else "still_relevant".
	TimeStatus string
	// Unverified says why the entry's signature or signer fails, if it does.
	Unverified string
}

// Recall ranks the entries that hold words of a query, in any script, by BM25 and
// recency. A match whose signature or signer fails is marked, and is among the Problems.
func Recall(ctx context.Context, r *repo.Repo, query string, o RecallOptions) (*Recalled, error) {
	found, err := recall.Search(ctx, (*store.Store)(r), query, recall.Options(o))
	if err != nil {
		return nil, err
	}
	return &Recalled{Problems: found.Problems, Pruned: found.Pruned, Matches: convert(found.Matches, func(m recall.Match) Match {
		return Match{
			ID: m.ID, Shard: m.Shard, Session: m.Session, Source: m.Source, Type: m.Type, Seq: m.Seq, Time: m.Time,
			Score: m.Score, Snippet: m.Snippet, TimeStatus: m.TimeStatus, Unverified: m.Unverified,
		}
	})}, nil
}

// ContextOptions says what goes into a pack, and how much.
type ContextOptions struct {
	RecallOptions
	// CurrentSession is the one that the prompt is for. Its entries are the working state.
	CurrentSession string
	// MaxTokens is the budget, at four bytes a token. Zero means 4,000.
	MaxTokens int
	// JSON makes the pack's text JSON instead of Markdown.
	JSON bool
	// Keys is as in [repo.VerifyOptions].
	Keys []keys.Public
}

// Pack is recalled entries, fitted to a budget.
type Pack struct {
	// Text goes into the prompt. Tokens is its estimate, and is within the budget.
	Text   string
	Tokens int
	// Cited are the entries in Text, in its order.
	Cited []objects.ID
	// Dropped counts the matches that did not fit, and Withheld those that do not verify.
	Dropped, Withheld int

	ok bool
}

// OK reports whether everything was read and the matches' shards verify.
func (p *Pack) OK() bool { return p.ok }

// Context recalls, verifies the shards of the matches, and packs what fits for a
// prompt. A match that does not verify is left out.
func Context(ctx context.Context, r *repo.Repo, query string, o ContextOptions) (*Pack, error) {
	options := recall.PackOptions{Options: recall.Options(o.RecallOptions), Current: o.CurrentSession, MaxTokens: o.MaxTokens, JSON: o.JSON}
	p, err := recall.BuildPack(ctx, (*store.Store)(r), query, options, store.VerifyOptions{Keys: o.Keys})
	if err != nil {
		return nil, err
	}
	items := slices.Concat(p.Sections.Facts, p.Sections.Working, p.Sections.Recent, p.Sections.Past, p.Sections.Uncertain)
	cited := convert(items, func(item recall.Item) objects.ID { return item.ID })
	return &Pack{Text: p.Text, Tokens: p.Tokens, Cited: cited, Dropped: p.Dropped, Withheld: p.Grounds.Withheld, ok: p.OK()}, nil
}

// Origins is the checked origin of some entries.
type Origins struct {
	// Entries are in the order in which they were named.
	Entries []Origin
	// Trust is the ground of the verdict.
	Trust verdict.Trust

	ok bool
}

// OK reports whether every entry exists and its chain holds.
func (o *Origins) OK() bool { return o.ok }

// Origin is where one entry came from.
type Origin struct {
	// Status is "verified", "broken_chain" for an entry that stands in a shard
	// that fails, "failed" or "not_found". Problem says why it is not the first.
	Status, Problem string
	// The rest is zero for an entry that could not be read.
	ID                           objects.ID
	Shard, Session, Source, Type string
	Seq                          uint64
	Time                         time.Time
	// Key is the signer's, in hex.
	Key    string
	Erased bool
}

// Provenance looks up entries, named as for [repo.Repo.Get], and verifies their
// shards under the trusted keys, if any. An unknown entry is no error, but the
// answer is then not OK.
func Provenance(ctx context.Context, r *repo.Repo, entries []string, trusted ...keys.Public) (*Origins, error) {
	p, err := recall.Trace(ctx, (*store.Store)(r), entries, store.VerifyOptions{Keys: trusted})
	if err != nil {
		return nil, err
	}
	return &Origins{Trust: p.Trust, ok: p.OK(), Entries: convert(p.Entries, func(o recall.Origin) Origin {
		return Origin{
			Status: o.Status, Problem: o.Problem, ID: o.ID, Shard: o.Shard, Session: o.Session, Source: o.Source, Type: o.Type,
			Seq: *cmp.Or(o.Seq, new(uint64)), Time: o.Time, Key: o.Key, Erased: o.Erased,
		}
	})}, nil
}
