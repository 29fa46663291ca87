package memory

import (
	"context"
	"time"

	"github.com/dsmlog/dsm/internal/recall"
	"github.com/dsmlog/dsm/internal/store"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/repo"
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

// Recalled holds the Matches of a search, the best first, each with its ID,
// Snippet, Score and TimeStatus. Problems names any damage that was passed over.
type Recalled = recall.Result

// Recall ranks the entries that hold words of a query, in any script, by BM25 and
// recency. It checks hashes but not signatures: [Provenance] does.
func Recall(ctx context.Context, r *repo.Repo, query string, o RecallOptions) (*Recalled, error) {
	return recall.Search(ctx, (*store.Store)(r), query, recall.Options(o))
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

// Pack holds recalled entries in Sections, and as the Text for a prompt, whose
// estimate of Tokens is within the budget. OK reports whether the trail verified.
type Pack = recall.Pack

// Context recalls, verifies the shards of the matches, and packs what fits for a
// prompt. A match that does not verify is left out.
func Context(ctx context.Context, r *repo.Repo, query string, o ContextOptions) (*Pack, error) {
	options := recall.PackOptions{Options: recall.Options(o.RecallOptions), Current: o.CurrentSession, MaxTokens: o.MaxTokens, JSON: o.JSON}
	return recall.BuildPack(ctx, (*store.Store)(r), query, options, store.VerifyOptions{Keys: o.Keys})
}

// Origins holds the Status and the place of each of some Entries. OK reports
// whether all exist and their chains hold.
type Origins = recall.Provenance

// Provenance looks up entries, named as for [repo.Repo.Get], and verifies their
// shards under the trusted keys, if any. An unknown entry is no error, but the
// answer is then not OK.
func Provenance(ctx context.Context, r *repo.Repo, entries []string, trusted ...keys.Public) (*Origins, error) {
	return recall.Trace(ctx, (*store.Store)(r), entries, store.VerifyOptions{Keys: trusted})
}
