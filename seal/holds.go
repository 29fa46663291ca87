package seal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/archive"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
)

// Hold keeps entries, present and future, from being erased, pruned or cut.
type Hold struct {
	Name string `json:"name"`
	// Shard is a name, or a pattern in which * is any text.
	Shard string `json:"shard_id,omitempty"`
	// Session is held in every shard, instead. An e-mail address is recorded as its pseudonym.
	Session string `json:"session_id,omitempty"`
	Reason  string `json:"reason"`
	// Since is set by [Holds].
	Since time.Time `json:"since"`
}

// AddHold puts a hold on record, and returns the record's ID.
func AddHold(ctx context.Context, r *repo.Repo, hold Hold) (id objects.ID, err error) {
	s := (*store.Store)(r)
	record := &journal.Hold{Name: hold.Name, Shard: hold.Shard, Reason: hold.Reason}
	switch err = cmp.Or(objects.CheckLabel("a hold's name", hold.Name), needReason("a hold", hold.Reason)); {
	case err != nil:
	case strings.TrimSpace(hold.Name) == "" || (hold.Shard == "") == (hold.Session == ""):
		err = fault.Invalid("a hold needs a name, and either a shard or a session")
	case hold.Shard != "":
		err = checkShards(s, hold.Shard)
	default:
		record.Sessions, err = labelsOf(ctx, s, hold.Session)
	}
	if err != nil {
		return id, err
	}
	return recordAsAdmin(s, "a hold", func(*journal.State) (journal.Record, error) { return record, nil })
}

// ReleaseHold ends a hold, on the record.
func ReleaseHold(r *repo.Repo, name, reason string) (id objects.ID, err error) {
	if err := needReason("a release", reason); err != nil {
		return id, err
	}
	return recordAsAdmin((*store.Store)(r), "releasing a hold", func(*journal.State) (journal.Record, error) {
		return &journal.Release{Name: name, Reason: reason}, nil
	})
}

// Holds returns the holds in force, oldest first.
func Holds(r *repo.Repo) ([]Hold, error) {
	state, err := soundState((*store.Store)(r))
	if err != nil {
		return nil, err
	}
	holds := make([]Hold, len(state.Holds))
	for i, held := range state.Holds {
		holds[i] = Hold{held.Name, held.Shard, cmp.Or(held.Sessions...), held.Reason, held.Since}
	}
	return holds, nil
}

func soundState(s *store.Store) (*journal.State, error) {
	j, err := s.Reader().FullJournal()
	if err != nil {
		return nil, err
	}
	return j.State, j.Err()
}

func recordAsAdmin(s *store.Store, what string, build func(*journal.State) (journal.Record, error)) (id objects.ID, err error) {
	// Exclusive, so that no removal is half decided.
	err = s.Locked(store.Exclusive, "", func() error {
		state, err := s.WritersJournal(s.Reader().FullJournal)
		if err != nil {
			return err
		}
		key, err := s.Admin(state, what)
		if err != nil {
			return err
		}
		record, err := build(state)
		if err == nil {
			id, err = s.RecordOne(key, record)
		}
		return err
	})
	return id, err
}

// checkShards refuses a name that no shard has: a misspelt hold would keep nothing.
func checkShards(s *store.Store, pattern string) error {
	state, err := soundState(s)
	switch err = cmp.Or(checkPattern(pattern), err); {
	case err != nil:
		return err
	case !strings.Contains(pattern, "*") && !slices.Contains(state.Shards(), pattern):
		return view.NoSuchShard(pattern)
	}
	return nil
}

func checkPattern(pattern string) error {
	if objects.Reserved(pattern) {
		return fault.Invalid("%q is reserved, and nothing is erased or pruned from a reserved shard", pattern)
	}
	return journal.CheckPattern(pattern)
}

// labelsOf returns the labels by which a session goes, with none that is an address.
// Only its entries tell those that were made under a key which has been lost.
func labelsOf(ctx context.Context, s *store.Store, session string) ([]string, error) {
	own, err := s.Pseudonym(session)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	look := func(v *view.View) error {
		q := chain.Query{Session: session, Last: 1}
		if own != session {
			q = chain.Query{Match: func(r *objects.Record) bool {
				return r.SessionID == session || r.SessionID == own || view.IsPseudonymOf(r, r.SessionID, "session_id", session)
			}}
		}
		for r, err := range v.Log("", q) {
			if r != nil {
				found[strings.Clone(r.SessionID)] = true
			} else if !errors.Is(err, fault.ErrDamaged) {
				return err
			}
		}
		return ctx.Err()
	}
	sealed, err := archive.Sealed(s)
	if err = cmp.Or(err, look(s.Reader().View)); err != nil {
		return nil, err
	}
	sure := true
	for _, l := range sealed {
		if !l.Pruned || len(found) > 0 && own == session {
			continue
		}
		a, err := openSound(ctx, l)
		if err == nil {
			err = look(a.Store.Reader().View)
			disk.Close(a)
		}
		sure = sure && err == nil
	}
	if len(found) == 0 && sure {
		return nil, fault.NotFound("no entry is of the session %q", session).WithHint("give its whole ID, from: dsm session list")
	}
	delete(found, session)
	delete(found, own)
	return append([]string{own}, slices.Sorted(maps.Keys(found))...), nil
}
