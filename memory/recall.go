package memory

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/words"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

const (
	defaultMatches = 10
	maxMatches     = 1000
	snippetWidth   = 200
	outdatedAfter  = 30 * 24 * time.Hour
)

// The time statuses.
const (
	stillRelevant = "still_relevant"
	superseded    = "superseded"
	outdated      = "outdated"
)

// RecallOptions narrows a search. The zero value searches every entry of every shard.
type RecallOptions struct {
	Shards  []string
	Session string
	Types   []string
	// Since and Until bound the timestamp, and are both included.
	Since, Until time.Time
	// Narrow, if set, returns those of the shards that may be searched or named.
	Narrow func(shards []string) ([]string, error)
	// Limit is the most matches, up to 1,000. Zero means 10, or for [Context] 50.
	Limit int
	// Now is what ages are counted from. Zero means the clock's time.
	Now time.Time
}

// Match is an entry that holds words of a query.
type Match struct {
	// Repository is set in a [Search].
	Repository string     `json:"repository,omitempty"`
	ID         objects.ID `json:"id"`
	Shard      string     `json:"shard"`
	Seq        uint64     `json:"seq"`
	Session    string     `json:"session_id"`
	Source     string     `json:"source"`
	Type       string     `json:"type"`
	Time       time.Time  `json:"timestamp"`
	// Score compares the matches of one search.
	Score   float64 `json:"score"`
	Snippet string  `json:"snippet"`
	// Outcome is that of an intent's or a result's call, if it is known.
	Outcome string `json:"outcome,omitempty"`
	// TimeStatus is "superseded" if a later record names this one in
	// [Claim.Supersedes], else "outdated" after 30 days, else "still_relevant".
	TimeStatus string `json:"time_status"`
	// SupersededBy is the latest record that does.
	SupersededBy objects.ID `json:"superseded_by,omitzero"`
	// Count is how many of the entries that were searched say the same. This is the best of them.
	Count int `json:"count"`
	// Unverified says why the entry's signature or signer fails, if it does.
	Unverified string `json:"unverified,omitempty"`
}

// Recalled is the outcome of a search.
type Recalled struct {
	Query string `json:"query"`
	// Matches has the best first.
	Matches []Match `json:"matches"`
	// Searched counts the entries that were looked at.
	Searched uint64 `json:"searched"`
	// Problems names, for each shard that could not be read or verified in full, the first damage.
	Problems []string `json:"problems"`
	// Pruned names the shards that a search of all could not look at.
	Pruned []string `json:"pruned_shards,omitempty"`

	shards []string
}

// Recall ranks the entries that hold words of a query, in any script, by BM25 and
// recency, with less weight for a call that never ran. Entries that say the same are one match. A match whose signature or signer
// fails is marked, and is among the Problems. Recall may add to the index under cache/.
func Recall(ctx context.Context, r *repo.Repo, query string, o RecallOptions) (*Recalled, error) {
	return search(ctx, sourceOf(r), query, o, defaultMatches, snippetWidth)
}

func search(ctx context.Context, r verify.Source, query string, o RecallOptions, defaultLimit, width int) (*Recalled, error) {
	all, err := newSearch(query, o, defaultLimit, width)
	if err != nil {
		return nil, err
	}
	s := all.searcherOf(r)
	shards := s.survey(ctx, "")
	if s.err != nil {
		return nil, s.failure()
	}
	result := all.rank(ctx, func(_ string, work func(*searcher)) { work(s) })
	if len(o.Shards) == 0 && s.err == nil {
		if result.Pruned, s.err = verify.PrunedShards(r); s.err == nil && o.Narrow != nil {
			result.Pruned, s.err = o.Narrow(result.Pruned)
		}
	}
	if s.err != nil {
		return nil, s.failure()
	}
	result.shards = shards
	for _, shard := range shards {
		if err := s.damage[shard]; err != nil {
			result.Problems = append(result.Problems, err.Error())
		}
	}
	return result, nil
}

// Search is [Recall] across repositories. It ranks their entries as those of one, and
// needs each open only while it reads it.
type Search struct {
	query   string
	options RecallOptions
	terms   *words.Terms
	width   int
	// worth adds up the rarities of the query's words in a text.
	worth func(text []byte) float64
	// visit lends a repository's searcher.
	visit func(repository string, work func(*searcher))

	mu sync.Mutex
	// surveyed has each repository's surveys.
	surveyed map[string][]*index.Survey
}

// NewSearch returns a search of no repository yet.
func NewSearch(query string, o RecallOptions) (*Search, error) {
	return newSearch(query, o, defaultMatches, snippetWidth)
}

func newSearch(query string, o RecallOptions, defaultLimit, width int) (*Search, error) {
	if o.Limit < 0 || o.Limit > maxMatches {
		return nil, fault.Invalid("the number of matches must be from 1 to %d", maxMatches)
	}
	o.Limit, o.Now = cmp.Or(o.Limit, defaultLimit), cmp.Or(o.Now, time.Now())
	terms, err := words.ParseQuery(query)
	return &Search{query: query, options: o, terms: terms, width: width, surveyed: map[string][]*index.Survey{}}, err
}

// Add searches a repository, in place of any earlier one of that name. It returns the first
// damage, and keeps what it could read. Several goroutines may call it.
func (all *Search) Add(ctx context.Context, name string, r *repo.Repo) error {
	s := all.searcherOf(sourceOf(r))
	s.lenient = true
	s.survey(ctx, name)
	return s.failure()
}

// Rank returns the best matches. It has open lend it again, by calling read, the
// repositories that hold them. What read returns is for open to report.
func (all *Search) Rank(ctx context.Context, open func(name string, read func(*repo.Repo) error)) *Recalled {
	return all.rank(ctx, func(name string, work func(*searcher)) {
		open(name, func(r *repo.Repo) error {
			s := all.searcherOf(sourceOf(r))
			work(s)
			return s.failure()
		})
	})
}

func (all *Search) rank(ctx context.Context, visit func(repository string, work func(*searcher))) *Recalled {
	c := corpus{holding: make([]uint64, len(all.terms.List))}
	for _, name := range slices.Sorted(maps.Keys(all.surveyed)) {
		for _, survey := range all.surveyed[name] {
			c.add(name, survey)
		}
	}
	all.visit = visit
	matches := all.matches(&c, all.options.Limit, all.options.Now)
	records := map[string]bool{}
	for _, m := range matches {
		if shape.IsMemory(m.Type) && !records[m.Repository] {
			records[m.Repository] = true
			visit(m.Repository, func(s *searcher) { s.findReplacements(ctx, m.Repository, matches) })
		}
	}
	for i := range matches {
		matches[i].TimeStatus = matches[i].timeStatus(all.options.Now)
	}
	return &Recalled{Query: all.query, Matches: matches, Searched: c.texts, Problems: []string{}}
}

func (all *Search) searcherOf(r verify.Source) *searcher {
	return &searcher{Search: all, reader: r, index: index.Building(r), damage: map[string]error{}}
}

// survey looks through a repository, and returns the shards that it has searched.
func (s *searcher) survey(ctx context.Context, name string) (shards []string) {
	o := s.options
	if shards, s.err = verify.ShardNames(s.reader, o.Shards...); s.err == nil && o.Narrow != nil {
		shards, s.err = o.Narrow(shards)
	}
	q := chain.Query{Session: o.Session, Types: o.Types, Since: o.Since, Until: o.Until}
	if s.err == nil {
		s.err = verify.Gather(s.reader, &q)
	}
	var surveys []*index.Survey
	var absent error
	for i := 0; i < len(shards) && s.err == nil; i++ {
		for survey, err := range s.index.Search(ctx, shards[i], q, s.terms) {
			if err == nil {
				surveys = append(surveys, survey)
			} else if s.lenient && len(o.Shards) > 0 && errors.Is(err, fault.ErrNotFound) {
				absent = err
			} else if !s.note(shards[i], err) {
				break
			}
		}
	}
	if len(surveys)+len(s.damage) == 0 {
		s.err = cmp.Or(s.err, absent)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.surveyed[name] = surveys
	return shards
}

// failure returns what stopped the reading, or else the first damage.
func (s *searcher) failure() error {
	if len(s.options.Shards) == 0 {
		s.err = view.Listed(s.err)
	}
	if s.err != nil || len(s.damage) == 0 {
		return s.err
	}
	return s.damage[slices.Min(slices.Collect(maps.Keys(s.damage)))]
}

// searcher reads one repository for a search.
type searcher struct {
	*Search
	reader verify.Source
	index  *index.Index
	// lenient passes over a named shard that is not there, if another is.
	lenient bool
	damage  map[string]error
	err     error
}

// note keeps an error, and reports whether to read on.
func (s *searcher) note(shard string, err error) bool {
	if errors.Is(err, fault.ErrDamaged) {
		s.damage[shard] = cmp.Or(s.damage[shard], err)
	} else {
		s.err = cmp.Or(s.err, err)
	}
	return s.err == nil
}

// readable passes on a shard's records, and keeps the errors.
func (s *searcher) readable(shard string, records iter.Seq2[*objects.Record, error]) iter.Seq[*objects.Record] {
	return func(yield func(*objects.Record) bool) {
		for r, err := range records {
			if !s.note(shard, err) || r != nil && !yield(r) {
				return
			}
		}
	}
}

// findReplacements looks at all that follows the memory records among the matches, since
// what replaces one need not have the query's words or pass its filters.
func (s *searcher) findReplacements(ctx context.Context, repository string, matches []Match) {
	byID, from := map[string]*Match{}, map[string]uint64{}
	for i, m := range matches {
		if shape.IsMemory(m.Type) && m.Repository == repository {
			byID[m.ID.String()], from[m.Shard] = &matches[i], min(cmp.Or(from[m.Shard], math.MaxUint64), m.Seq+1)
		}
	}
	for shard, seq := range from {
		for r := range s.readable(shard, s.index.Replacements(ctx, shard, seq, slices.Collect(maps.Keys(byID))...)) {
			content, _ := shape.ParseMemory(r)
			for _, id := range content.Supersedes {
				if m := byID[id]; m != nil && m.Shard == shard && r.Unverified == "" {
					m.SupersededBy = r.ID
				}
			}
		}
	}
}

func (m *Match) timeStatus(now time.Time) string {
	switch {
	case !m.SupersededBy.IsZero():
		return superseded
	case now.Sub(m.Time) > outdatedAfter:
		return outdated
	}
	return stillRelevant
}
