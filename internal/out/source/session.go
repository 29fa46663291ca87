package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/out/bundle"
)

// LastSession names the latest session.
const LastSession = "last"

// Session returns the ID that a name stands for among the sessions of the shards, or of
// all: itself if a session has it, else the latest for [LastSession], else the only one that
// starts with it.
//
// It is for reading. What writes or destroys takes the whole ID, since the next event
// can change what a shorter name stands for.
func Session(ctx context.Context, r verify.Source, name string, shards ...string) (string, error) {
	if name == "" {
		return "", nil
	}
	if len(shards) == 0 {
		shards = []string{""}
	}
	for _, shard := range shards {
		for record, err := range r.Log(shard, chain.Query{Session: name, NewestFirst: true, Last: 1}) {
			// Damage may hide the very session, and is for the command to report.
			if record != nil || name != LastSession && !errors.Is(err, fault.ErrNotFound) {
				return name, nil
			}
		}
	}
	x := index.Using(r) // log must change nothing
	if name == LastSession {
		if id := lastChosen(r, shards); id != "" {
			return id, nil
		}
		id, err := x.Latest(ctx, shards...)
		if id != "" || err != nil {
			return id, err
		}
		return ChooseSession(name, nil)
	}
	ids, err := x.SessionIDs(ctx, name, shards...)
	if err != nil {
		return "", err
	}
	return ChooseSession(name, ids)
}

// lastChosen returns the latest session among the entries that a bundle was made
// for, or "". Of any later one it has only the labels.
func lastChosen(r verify.Source, shards []string) (id string) {
	f, packed := r.(*bundle.File)
	if !packed || f.Bundle == nil || f.Bundle.Session == "" && f.Bundle.Until.IsZero() {
		return ""
	}
	var latest time.Time
	for _, shard := range shards {
		for record := range r.Log(shard, chain.Query{Session: f.Bundle.Session, Since: f.Bundle.Since, Until: f.Bundle.Until, NewestFirst: true}) {
			if record != nil && record.SessionID != "" {
				if record.Time.After(latest) {
					id, latest = record.SessionID, record.Time
				}
				break
			}
		}
	}
	return id
}

// HintAtSession points to a command for sessions, if err is that a shard does not exist
// and its name stands for a session.
func HintAtSession(ctx context.Context, r verify.Source, shard string, err error, command string) error {
	if shard == "" || !errors.Is(err, fault.ErrNotFound) && !errors.Is(err, fault.ErrInvalid) {
		return err
	}
	shards, listErr := r.Shards()
	if listErr != nil || slices.ContainsFunc(shards, func(s view.ShardInfo) bool { return s.Name == shard }) {
		return err
	}
	if _, missing := Session(ctx, r, shard); missing != nil {
		return err
	}
	return fault.NotFound("there is no shard %.80q", shard).WithHint("for the session: %s %s", command, text.Line(text.Shell(shard)))
}

// ChooseSession takes the IDs with the latest first. One that spans shards may repeat.
func ChooseSession(name string, ids []string) (string, error) {
	const listed = 10
	if name == LastSession && len(ids) > 0 {
		return ids[0], nil
	}
	var matches []string
	seen := map[string]bool{}
	for _, id := range ids {
		if strings.HasPrefix(id, name) && !seen[id] {
			matches, seen[id] = append(matches, id), true
		}
	}
	switch {
	case name == LastSession:
		return "", fault.NotFound("there is no session yet")
	case len(matches) == 0:
		return "", fault.NotFound("there is no session %.80q", name).WithHint("see them with: dsm session list")
	case len(matches) == 1:
		return matches[0], nil
	}
	var list strings.Builder
	for _, id := range matches[:min(len(matches), listed)] {
		fmt.Fprintf(&list, "\n  %s", text.Line(id))
	}
	if len(matches) > listed {
		fmt.Fprintf(&list, "\n  and %d more", len(matches)-listed)
	}
	return "", fault.Invalid("%.80q is ambiguous: %d sessions start with it%s", name, len(matches), &list).WithHint("give more of the ID")
}
