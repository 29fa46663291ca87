package seal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/spelling"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/local"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// EraseOptions picks the bodies to destroy: those of Revs, those that hold one of
// Subjects, or those in Shard that pass every filter that is set.
type EraseOptions struct {
	Revs []string
	// Subjects are looked for as whole words in every shard and attachment, in any letter case and
	// common encoding. The results and file changes of an intent that has one go too. They are not recorded.
	Subjects []string
	Shard    string
	// Before picks entries with an earlier timestamp.
	Before  time.Time
	Session string
	// Grep picks bodies that hold this text anywhere, captured bytes included.
	// It does not look inside attachments, and is not recorded.
	Grep string
	// Archives name archives that have been moved: files, or directories that hold them.
	Archives []string
	// Reason is required unless DryRun is set, and stays in the journal for ever.
	Reason string
	// OverrideRetention erases entries that are below their least age too, on the record.
	OverrideRetention bool
	// SkipKept erases the rest where a hold or a least age keeps some entries. Otherwise none goes.
	SkipKept bool
	DryRun   bool
}

// Erasure is what was destroyed, or with DryRun what would be.
type Erasure struct {
	Bodies uint64         `json:"bodies"`
	Shards []ShardErasure `json:"shards"`
	// Blobs are the attachments removed. KeptBlobs are still attached to another entry.
	Blobs     []objects.ID `json:"blobs"`
	KeptBlobs []objects.ID `json:"kept_blobs"`
	// Remotes have been pushed to, and may hold the bodies until a push applies the
	// erasure. A repository does not know the mirrors that fetch from it.
	Remotes []string `json:"remotes"`
	// Remaining is what was picked and stays. Unsearched is what a search for subjects could not read.
	Remaining  []Place `json:"remaining"`
	Unsearched []Place `json:"unsearched"`
	// Spared has a subject only within a longer word or address, which may be another's.
	Spared []Place `json:"spared"`
	// Subjects is how many there were.
	Subjects int    `json:"subjects,omitempty"`
	Reason   string `json:"reason,omitempty"`
	DryRun   bool   `json:"dry_run"`

	subject *subject
}

// UnknownCopies are the places that a repository cannot know of, and that no erasure reaches.
const UnknownCopies = "mirrors until they apply the erasure, backups, bundles, exports, reports, other users' spools, and the agents' own transcripts"

// Discreet returns a name for telling others of the erasure: itself, unless it holds a subject.
func (e *Erasure) Discreet(name string) string {
	if e.subject != nil && e.subject.Mentions(name) {
		return "(withheld)"
	}
	return name
}

// ShardErasure is one shard's part of an [Erasure].
type ShardErasure struct {
	Shard   string          `json:"shard_id"`
	Bodies  uint64          `json:"bodies"`
	Entries []verdict.Range `json:"entries"`
	// Quarantined names the files of cut or torn data from which something went.
	Quarantined []string `json:"quarantined"`
	// Rewritten are the archives from which bodies went. Archives may still hold them:
	// they were not at hand, or could not be rewritten.
	Rewritten []string `json:"rewritten_archives"`
	Archives  []string `json:"archives"`
	// Records are the journal's entries for this erasure.
	Records []objects.ID `json:"records"`
}

// Erase destroys bodies, their copies in quarantine and in the archives at hand,
// and the attachments that nothing else uses. Bodies that are gone already are
// passed over. It cannot reach backups, mirrors or the disk's free space.
//
// If something that should have gone remains, it returns what it did and an error.
func Erase(ctx context.Context, r *repo.Repo, options EraseOptions) (*Erasure, error) {
	s := (*store.Store)(r)
	p, err := newPlanner(s, options)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if !options.DryRun {
		if err := refuseWhileEventsWait(s.Dir(), options.Shard); err != nil {
			return nil, err
		}
	}
	if err := p.plan(ctx, s); err != nil {
		return nil, err
	}
	if p.refusal != nil && !options.SkipKept && !options.DryRun {
		return nil, fault.Wrap(fmt.Errorf("nothing was erased: %w", p.refusal)).WithHint("%s; --skip-kept erases the rest", fault.Hint(p.refusal))
	}
	erasures, err := p.erasures()
	if err != nil {
		return nil, err
	}
	unused, kept, err := p.sortBlobs()
	var remains error
	if err == nil && !options.DryRun {
		if err = options.checkReason(p.subject); err == nil {
			remains, err = p.carryOut(ctx, s, erasures)
		}
	}
	if err != nil {
		return nil, err
	}
	e := newErasure(options.DryRun)
	e.Reason, e.Blobs, e.KeptBlobs = options.Reason, orEmpty(unused), orEmpty(kept)
	if p.subject != nil {
		remains = errors.Join(remains, p.finishSubject(ctx, s, e))
	}
	failed, err := e.takeShards(ctx, s, options.Archives, erasures)
	if err != nil {
		return nil, err
	}
	if remains = errors.Join(remains, failed); remains != nil {
		p.remaining.add(Place{Kind: InUnfinished})
	}
	e.Remaining, e.Unsearched, e.Spared = orEmpty(p.remaining), orEmpty(p.unsearched), orEmpty(p.inWords)
	if p.labelled > 0 {
		remains = errors.Join(remains, fault.Refused("the text stays in a label (session, source or type) of %d of the entries, and a label cannot be erased", p.labelled).
			WithHint("list them with: dsm log --session TEXT, or --source TEXT; and from now on give labels that name no one"))
	}
	return e, errors.Join(remains, cmp.Or(p.refusal, e.shortfall()))
}

func newErasure(dryRun bool) *Erasure {
	return &Erasure{
		Shards: []ShardErasure{}, Blobs: []objects.ID{}, KeptBlobs: []objects.ID{}, Remotes: []string{},
		Remaining: []Place{}, Unsearched: []Place{}, Spared: []Place{}, DryRun: dryRun,
	}
}

// carryOut journals the erasures and destroys the bodies.
func (p *planner) carryOut(ctx context.Context, s *store.Store, erasures []*store.Erasure) (left, err error) {
	if p.subject == nil {
		return s.Erase(ctx, p.options.Reason, erasures...)
	}
	if _, err := s.Admin(p.state, "erasure"); err != nil {
		return nil, err
	}
	// One shard's damage must not keep the subject in the others.
	failed := map[string]bool{}
	erase := func(e *store.Erasure, entries []verdict.Range) error {
		part := *e
		part.Entries = entries
		kept, err := s.Erase(ctx, p.options.Reason, &part)
		if e.Records, e.Quarantined = part.Records, part.Quarantined; errors.Is(err, fault.ErrDamaged) {
			p.unsearched.add(Place{Kind: InDamage, Shard: e.Shard})
			kept, err, failed[e.Shard] = err, nil, true
		}
		left = cmp.Or(left, kept)
		return err
	}
	for _, e := range erasures {
		if first := p.first[e.Shard]; len(first) > 0 {
			if err := erase(e, first); err != nil {
				return nil, err
			}
		}
	}
	for _, e := range erasures {
		if err := erase(e, seqs.Subtract(e.Entries, p.first[e.Shard])); err != nil {
			return nil, err
		} else if failed[e.Shard] {
			e.Entries = nil
		}
	}
	return left, nil
}

// finishSubject reaches what no entry leads to: attachments without one, and this machine's notes.
func (p *planner) finishSubject(ctx context.Context, s *store.Store, e *Erasure) (err error) {
	e.Subjects, e.subject = len(p.options.Subjects), p.subject
	stored := func(id objects.ID) bool {
		_, err := s.Files().FS.Lstat(objects.BlobPath(id))
		return !disk.Missing(err)
	}
	if !e.DryRun {
		loose := map[objects.ID]bool{}
		for _, id := range e.Blobs {
			if stored(id) {
				loose[id] = true
			}
		}
		if len(loose) > 0 {
			_, err = s.RemoveUnattached(ctx, loose, s.Patience())
		}
		for _, id := range e.Blobs {
			if stored(id) {
				e.KeptBlobs = append(e.KeptBlobs, id)
			}
		}
		e.Blobs, err = slices.DeleteFunc(e.Blobs, stored), errors.Join(err, local.EmptyWatches(s.Dir()))
	}
	if naming := slices.DeleteFunc(slices.Clone(e.KeptBlobs), func(id objects.ID) bool { return p.subject.blobs[id] != spelling.Found }); len(naming) > 0 {
		p.remaining.add(Place{Kind: InAttachment, Blobs: naming})
	}
	p.settleUnsearched(e.Blobs)
	notes, failure := local.ScrubSessions(p.subject.Holds, s.Patience(), !e.DryRun)
	if len(notes) > 0 {
		p.remaining.add(Place{Kind: InHookNote, Files: notes})
	}
	return errors.Join(err, failure)
}

// takeShards adds each shard's part, having rewritten its archives. failed tells of those that it could not.
func (e *Erasure) takeShards(ctx context.Context, s *store.Store, named []string, erasures []*store.Erasure) (failed, err error) {
	remotes, err := s.Reader().Remotes()
	if err != nil {
		return nil, err
	}
	sealed, err := sealedWith(s, named) // anew, for one may have been written meanwhile
	if err != nil {
		return nil, err
	}
	e.Remotes = orEmpty(remotes)
	for _, p := range erasures {
		bodies := seqs.Count(p.Entries)
		var rewritten, left []string
		if l, found := find(sealed, p.Shard); found && e.DryRun {
			rewritten, left = foreseeArchives(l, bodies)
		} else if found {
			rewritten, left, err = scrubArchives(ctx, s, l)
			failed = errors.Join(failed, err)
		}
		e.Bodies += bodies
		e.Shards = append(e.Shards, ShardErasure{
			p.Shard, bodies, orEmpty(p.Entries), orEmpty(p.Quarantined), orEmpty(rewritten), orEmpty(left), orEmpty(p.Records),
		})
	}
	return failed, nil
}

// foreseeArchives is scrubArchives for a dry run that found so many bodies.
func foreseeArchives(l archive.Lifecycle, bodies uint64) (rewritten, left []string) {
	for _, path := range l.Archives {
		if !canRewrite(l, path) {
			left = append(left, path)
		} else if bodies > 0 {
			rewritten = append(rewritten, path)
		}
	}
	return rewritten, left
}

// refuseWhileEventsWait keeps what this user's recorders have spooled from bringing
// the erased text back. With shard "" any queue might.
func refuseWhileEventsWait(dir, shard string) error {
	queues, err := spool.All(dir)
	if err != nil {
		return err
	}
	backlog, err := spool.Sum(slices.DeleteFunc(queues, func(q *spool.Queue) bool {
		return shard != "" && shard != q.Shard && (q.Shard != view.SessionShard || !strings.HasPrefix(shard, q.Shard+"-"))
	}))
	if err == nil && backlog.Events > 0 {
		err = fault.Refused("events that wait in the spool may hold what is to be erased (%s)", backlog.Reason).
			WithHint("write them first with: dsm flush, or give them up with: dsm flush --drop")
	}
	return err
}

// orEmpty keeps a list from becoming null in JSON.
func orEmpty[T any](list []T) []T { return append([]T{}, list...) }
