package seal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/verdict"
)

// EraseOptions picks the bodies to destroy: those of Revs, or those in Shard that
// pass every filter that is set.
type EraseOptions struct {
	Revs  []string
	Shard string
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
	DryRun bool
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
	DryRun  bool     `json:"dry_run"`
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
	if !options.DryRun {
		if err := refuseWhileEventsWait(s.Dir(), options.Shard); err != nil {
			return nil, err
		}
	}
	p, err := plan(ctx, s, options)
	if err != nil {
		return nil, err
	}
	erasures, err := p.erasures()
	if err != nil {
		return nil, err
	}
	unused, kept, err := p.sortBlobs()
	var remains error
	if err == nil && !options.DryRun {
		if err = options.checkReason(); err == nil {
			remains, err = s.Erase(ctx, options.Reason, erasures...)
		}
	}
	if err != nil {
		return nil, err
	}
	if p.labelled > 0 {
		remains = errors.Join(remains, fault.Refused("the text stays in a label (session, source or type) of %d of the entries, and a label cannot be erased", p.labelled).
			WithHint("list them with: dsm log --session TEXT, or --source TEXT; and from now on give labels that name no one"))
	}
	remotes, err := s.Reader().Remotes()
	if err != nil {
		return nil, err
	}
	sealed, err := sealedWith(s, options.Archives) // anew, for one may have been written meanwhile
	if err != nil {
		return nil, err
	}
	e := &Erasure{Remotes: orEmpty(remotes), Shards: []ShardErasure{}, Blobs: orEmpty(unused), KeptBlobs: orEmpty(kept), DryRun: options.DryRun}
	for _, p := range erasures {
		bodies := seqs.Count(p.Entries)
		var rewritten, left []string
		if l, found := find(sealed, p.Shard); found && options.DryRun {
			rewritten, left = foreseeArchives(l, bodies)
		} else if found {
			rewritten, left, err = scrubArchives(ctx, s, l)
			remains = errors.Join(remains, err)
		}
		e.Bodies += bodies
		e.Shards = append(e.Shards, ShardErasure{
			p.Shard, bodies, orEmpty(p.Entries), orEmpty(p.Quarantined), orEmpty(rewritten), orEmpty(left), orEmpty(p.Records),
		})
	}
	return e, remains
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
