// Package repo records what an AI agent did, and verifies the record.
//
// A repository is a directory of shards. A shard is a chain of signed entries,
// each naming the one before it by its hash. Start with [Init] or [Open], then
// [Repo.Append], [Repo.Log] and [Repo.Verify]; the example shows all four.
//
// An ID is returned only once its entry is durable. Any number of goroutines and
// processes may write and read one repository, and after a crash the next writer
// recovers it. What one release has stored, every later one opens.
//
// A verdict shows integrity: that the entries are the ones that were signed. It
// does not show that what they say is true.
package repo

import (
	"context"
	"iter"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/keys"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/verdict"
)

// The classes of error, for [errors.Is]. Any other error comes from the system.
var (
	// ErrNotFound means that the repository, shard or entry named is not there.
	ErrNotFound = fault.ErrNotFound
	// ErrRefused means that a rule forbids the request, or that a key is missing.
	ErrRefused = fault.ErrRefused
	// ErrDamaged means that stored data fails a check. Verify says how.
	ErrDamaged = fault.ErrDamaged
	// ErrUnsupported means that a later version wrote the data.
	ErrUnsupported = fault.ErrUnsupported
	// ErrInvalid means that an argument is malformed or past a limit.
	ErrInvalid = fault.ErrInvalid
)

// Repo is a handle on a repository. It is safe for concurrent use.
type Repo store.Store

func (r *Repo) engine() *store.Store { return (*store.Store)(r) }

// Options configures a handle. The zero value suits most callers.
type Options struct {
	// KeyDir holds the private keys. The default is that of [keys.DefaultRing].
	KeyDir string
	// Agent picks the key that signs, by its agent's name. For Init it names the
	// first key. The default is the first key at hand that may write the shard.
	Agent string
	// Key signs instead of any key in KeyDir.
	Key *keys.Private
}

func (o Options) engine() store.Options {
	return store.Options{KeyDir: o.KeyDir, Agent: o.Agent, Key: o.Key}
}

// InitOptions configures a new repository.
type InitOptions struct {
	Options
	// Origin names the repository in checkpoints, as in "example.com/billing".
	// The default is a random name.
	Origin string
	// NoSign makes a repository without keys, which shows accidents but not forgery.
	NoSign bool
	// Shared lets the directory's group read and write the repository, which is
	// otherwise its owner's alone.
	Shared bool
}

// Init creates a repository in dir, which must be missing or empty. Unless a key
// is given, it makes one and saves it outside the repository.
func Init(dir string, options InitOptions) (*Repo, error) {
	s, err := store.Init(dir, store.InitOptions{Options: options.engine(), Origin: options.Origin, NoSign: options.NoSign, Shared: options.Shared})
	return (*Repo)(s), err
}

// Open opens the repository in dir. Reading needs no key and changes no byte.
func Open(dir string, options Options) (*Repo, error) {
	s, err := store.Open(dir, options.engine())
	return (*Repo)(s), err
}

// Close releases the handle's files. What was appended is durable without it.
func (r *Repo) Close() error { return r.engine().Close() }

// PublicKey returns the key that a verifier needs. Keep it, or hand it over, by
// some other way than the repository itself.
func (r *Repo) PublicKey() (keys.Public, error) { return r.engine().Reader().RootKey() }

// Shards returns the names of the shards, sorted.
func (r *Repo) Shards() ([]string, error) {
	infos, err := r.engine().Shards()
	names := make([]string, len(infos))
	for i := range infos {
		names[i] = infos[i].Name
	}
	return names, err
}

// Query picks records. The zero Query picks all, oldest first.
type Query struct {
	NewestFirst bool
	// Last keeps only the newest so many matches, in either order.
	Last int
	// Since and Until bound the timestamp, and are both included.
	Since, Until time.Time
	// Session, Source and Type must equal the entry's labels, if set.
	Session, Source, Type string
	// Grep is text that the content or metadata must hold.
	Grep string
}

// Log streams a shard's records, or with shard "" those of all shards by time.
// It checks each one's hashes, links, signature and signer. One that fails only the
// last two comes with Unverified set and with an [ErrDamaged]. After any ErrDamaged it
// goes on with what can still be read. Only [Repo.Verify] shows that none is missing.
func (r *Repo) Log(shard string, q Query) iter.Seq2[*objects.Record, error] {
	query := chain.Query{
		NewestFirst: q.NewestFirst, Last: q.Last, Since: q.Since, Until: q.Until, Session: q.Session, Source: q.Source, Grep: q.Grep,
	}
	if q.Type != "" {
		query.Types = []string{q.Type}
	}
	return r.engine().Log(shard, query)
}

// Get returns one record. rev is an ID, a unique prefix of one, SHARD for that
// shard's tip, SHARD~N for the Nth entry before the tip, or SHARD@SEQ. It is
// checked as by [Repo.Log].
func (r *Repo) Get(rev string) (*objects.Record, error) { return r.engine().Resolve(rev) }

// VerifyOptions says what to verify, and whom to trust.
type VerifyOptions struct {
	// Shards are the shards to verify, or all if empty.
	Shards []string
	// Keys holds what [Repo.PublicKey] gave at any time. With none, the signer is
	// taken from the repository, and a wholly re-signed copy would pass.
	Keys []keys.Public
	// SkipAttachments leaves them unread, which the report's Unchecked then says.
	SkipAttachments bool
}

// Verify checks hashes, links, signatures, the signers' authority, attachments and that no
// entry is missing. Damage is in the report: an error means that there is no verdict.
func (r *Repo) Verify(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	return r.engine().Verify(ctx, verify.Options{Shards: options.Shards, Keys: options.Keys, SkipAttachments: options.SkipAttachments})
}

// Fsck is [Repo.Verify] that also checks attachments, indexes and caches.
func (r *Repo) Fsck(ctx context.Context, options VerifyOptions) (*verdict.Report, error) {
	return index.Fsck(ctx, r.engine().Reader(), verify.Options{Shards: options.Shards, Keys: options.Keys, SkipAttachments: options.SkipAttachments})
}

// Reconcile finishes now what a crash left for the next writer. It never lowers
// a pin: a shard that has lost entries gives [ErrRefused].
func (r *Repo) Reconcile(ctx context.Context) error {
	_, err := upkeep.Reconcile(ctx, r.engine(), "", upkeep.Truncation{})
	return err
}

// GC repacks and indexes the repository, beside any writers and readers. It destroys
// only the attachments that an erasure or a prune had to leave.
func (r *Repo) GC(ctx context.Context) error {
	_, err := index.GC(ctx, r.engine(), nil)
	return err
}
