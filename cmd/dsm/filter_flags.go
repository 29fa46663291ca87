package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/out/blame"
	"github.com/dsmlog/dsm/internal/out/source"
)

// periodFlags bound the timestamps of entries.
type periodFlags struct {
	Since string `nonempty:"" placeholder:"TIME" help:"Only entries at or after TIME."`
	Until string `nonempty:"" placeholder:"TIME" help:"Only entries up to TIME. A date includes that whole day."`
}

func (f *periodFlags) period(now time.Time) (since, until time.Time, err error) {
	if f.Since != "" {
		if since, err = input.StartOf(f.Since, now); err != nil {
			return since, until, fmt.Errorf("--since: %w", err)
		}
	}
	if f.Until != "" {
		if until, err = input.EndOf(f.Until, now); err != nil {
			return since, until, fmt.Errorf("--until: %w", err)
		}
	}
	return since, until, nil
}

// sessionFlag names a session for reading.
type sessionFlag struct {
	Session string `nonempty:"" placeholder:"ID" help:"Only this session: its ID, a unique prefix of that, or last."`
}

// session returns the ID of the session that is named for reading, in the shards or in all.
func (e *env) session(r verify.Source, name string, shards ...string) (string, error) {
	// With the command's own context, a listing that needs none would outlast Ctrl-C.
	id, err := source.Session(context.Background(), r, name, shards...)
	return e.announce(name, id, err)
}

// announce says what a prefix stands for, or a mistyped ID would pass for another.
func (e *env) announce(name, id string, err error) (string, error) {
	if err == nil && id != name && name != source.LastSession {
		e.Notef("note: %s stands for the session %s", text.Line(name), text.Line(id))
	}
	return id, err
}

// wholeSessionHint is for a command that takes only a whole ID, and found nothing. It
// returns "" unless the name would stand for a session in reading.
func wholeSessionHint(e *env, r verify.Source, name string, shards ...string) string {
	if id, err := source.Session(e.Context(), r, name, shards...); err == nil && id != name {
		return fmt.Sprintf("no session has the ID %s, and this command takes only a whole one: --session %s", text.Line(name), text.Line(text.Shell(id)))
	}
	return ""
}

// sessionFilter is session for a listing, which is just empty if the session is not found.
func (e *env) sessionFilter(r verify.Source, name string, shards ...string) (string, error) {
	id, err := e.session(r, name, shards...)
	return e.filterBy(name, id, err)
}

func (e *env) filterBy(name, id string, err error) (string, error) {
	if errors.Is(err, fault.ErrNotFound) || errors.Is(err, fault.ErrDamaged) && name != source.LastSession {
		e.Notef("note: %s", err)
		return name, nil
	}
	return id, err
}

// filterFlags pick entries as log does.
type filterFlags struct {
	periodFlags
	sessionFlag
	Agent   string   `nonempty:"" placeholder:"NAME" help:"Only what this agent's keys signed. Unlike the source, that is not the writer's own claim."`
	Source  string   `placeholder:"NAME" help:"Only this source."`
	Type    []string `placeholder:"TYPE" help:"Only this type. Repeatable."`
	Action  []string `placeholder:"NAME" help:"Only the intents of this action, and their results. Repeatable."`
	Outcome []string `placeholder:"OUTCOME" help:"Only results with this outcome, such as tool_error. Repeatable."`
	File    string   `nonempty:"" placeholder:"PATH" help:"Only the changes of this file."`
	Grep    string   `placeholder:"TEXT" help:"Only entries whose content or metadata holds this exact text."`

	// inFleet says that Session is a whole ID by now, and that no repository is this project's.
	inFleet bool
}

// files returns the paths that File may have in the trail.
func (f *filterFlags) files(e *env) []string {
	if f.inFleet {
		return []string{filepath.ToSlash(filepath.Clean(f.File))}
	}
	return blame.Names(f.File, e.trailDir())
}

// narrow adds the filters to a query of a shard, or with "" of all.
func (f *filterFlags) narrow(e *env, r verify.Source, shard string, q *chain.Query) error {
	if err := f.fill(e, r, shard, q); err != nil {
		return err
	}
	if err := verify.Gather(r, q); err != nil {
		return err
	}
	var files []string
	if f.File != "" {
		files = f.files(e)
	}
	x := index.Using(r)
	if err := x.Guide(q, files, f.Outcome); err != nil {
		return err
	}
	if f.File != "" {
		blame.Narrow(q, files)
	}
	return trail.Narrow(r, shard, q, f.Action, f.Outcome, x.GuideToActions)
}

// filter returns the filters for a command that counts.
func (f *filterFlags) filter(e *env, r verify.Source, shard string) (filter index.Filter, err error) {
	if filter.Actions, filter.Outcomes = f.Action, f.Outcome; f.File != "" {
		filter.Files = f.files(e)
	}
	err = f.fill(e, r, shard, &filter.Query)
	return filter, err
}

// fill adds the filters that a query and an [index.Filter] take alike.
func (f *filterFlags) fill(e *env, r verify.Source, shard string, q *chain.Query) (err error) {
	q.Source, q.Types, q.Grep = f.Source, f.Type, f.Grep
	if q.Since, q.Until, err = f.period(time.Now()); err != nil {
		return err
	}
	if q.Session = f.Session; !f.inFleet {
		if q.Session, err = e.sessionFilter(r, f.Session, shard); err != nil {
			return err
		}
	}
	if f.Agent != "" {
		return trail.SignedBy(r, f.Agent, q)
	}
	return nil
}
