package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"time"

	"github.com/dsmlog/dsm/internal/agent/index"
	"github.com/dsmlog/dsm/internal/agent/trail"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/view"
	"github.com/dsmlog/dsm/internal/govern"
	"github.com/dsmlog/dsm/internal/in/batch"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/session"
)

type sessionCmd struct {
	Start    sessionStartCmd    `cmd:"" help:"Begin a session and print its ID." example:"dsm session start --source billing-agent --actions-per-day 100"`
	Act      sessionActCmd      `cmd:"" help:"Record an intent. Run the action once its ID is printed." example:"dsm session act \"$S\" refund '{\"order\":1042}'"`
	Confirm  sessionConfirmCmd  `cmd:"" help:"Record the result of an intent." example:"dsm session confirm \"$I\" 'card expired' --outcome tool_error"`
	Snapshot sessionSnapshotCmd `cmd:"" help:"Record the agent's state." example:"dsm session snapshot \"$S\" '{\"queue\":3}'"`
	End      sessionEndCmd      `cmd:"" help:"End a session. Its open intents can still be confirmed." example:"dsm session end \"$S\""`
	List     sessionListCmd     `cmd:"" help:"List sessions with their counts, the latest first." example:"dsm session list -n 5"`
}

// detailFlags are shared by the commands that record in a session or in memory.
type detailFlags struct {
	Metadata string   `placeholder:"JSON" help:"A JSON object, stored beside the content."`
	Attach   []string `placeholder:"FILE" help:"A file to store with the entry, as evidence. It is not redacted. Repeatable."`
	redactFlags
	signerFlag
	serverFlags
}

// request is one of the batch protocol.
type request = map[string]any

// ask sends a request with the details to the collector, if one is named, and prints the ID that it gives.
func (f *detailFlags) ask(e *env, watch bool, r request) (asked bool, _ error) {
	to, err := f.collector(e, f.As, watch)
	if to == nil || err != nil {
		return err != nil, err
	}
	if r["attach"], r["redact"] = f.Attach, (request{"keys": f.RedactKey, "patterns": f.Redact, "files": f.RedactFile}); f.NoRedact {
		r["redact"] = false
	}
	if f.Metadata != "" {
		r["metadata"] = json.RawMessage(f.Metadata)
	}
	id, started, err := batch.Ask(to, r)
	if err == nil && started != "" {
		e.Printf("%s\n", started)
	} else if err == nil {
		e.PrintID(id)
	}
	return true, err
}

// open opens the repository and stores the attachments.
func (f *detailFlags) open(e *env) (_ *repo.Repo, d session.Details, _ error) {
	s, err := e.openAs(f.As)
	if err != nil {
		return nil, d, err
	}
	d.Metadata, d.Redaction = json.RawMessage(f.Metadata), repo.Redaction(f.rules())
	d.Blobs, err = attachAll(s, f.Attach)
	return (*repo.Repo)(s), d, err
}

func attachAll(s *store.Store, paths []string) (blobs []objects.Blob, _ error) {
	for _, path := range paths {
		blob, err := s.Attach(path)
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, blob)
	}
	return blobs, nil
}

// recordFlags are shared by the commands that add to a session.
type recordFlags struct {
	Shard  string `default:"sessions" placeholder:"SHARD" help:"The session's shard."`
	Source string `placeholder:"NAME" help:"Who acted. Default: the session's source, and for a new session cli."`
	detailFlags

	mode govern.Mode
}

func (f *recordFlags) recorder(e *env) (*govern.Sessions, session.Details, error) {
	r, d, err := f.open(e)
	d.Source = f.Source
	return f.mode.Sessions((*store.Store)(r), f.Shard), d, err
}

// record prints the ID of the entry that write makes of an optional argument. A collector
// is sent r instead, with the argument as that member.
func (f *recordFlags) record(e *env, r request, member string, arg *string, write func(*govern.Sessions, json.RawMessage, session.Details) (objects.ID, error)) error {
	var body objects.Body
	var err error
	if arg != nil {
		if body, err = e.content(*arg); err != nil {
			return err
		}
	}
	if body.Encoding != "" {
		return fault.Invalid("the content is not UTF-8 text").WithHint("convert it, or store it as it is with --attach FILE")
	}
	if r["shard"], r["source"] = f.Shard, f.Source; body.Content != nil {
		r[member] = body.Content
	}
	if asked, err := f.ask(e, f.mode == govern.Watch, r); asked {
		return err
	}
	rec, d, err := f.recorder(e)
	if err != nil {
		return err
	}
	id, err := write(rec, body.Content, d)
	if err == nil {
		e.PrintID(id)
	}
	return err
}

type sessionStartCmd struct {
	ID            string        `placeholder:"ID" help:"The session's ID, which can never be erased. Default: a new one."`
	ActionsPerDay int           `placeholder:"N" help:"Refuse more than N actions in a UTC day."`
	Cooldown      time.Duration `placeholder:"DURATION" help:"Refuse an action sooner than this after the last, as in 30s or 2m."`
	recordFlags
}

func (c *sessionStartCmd) Run(e *env) error {
	c.Source = cmp.Or(c.Source, "cli")
	if asked, err := c.ask(e, false, request{
		"op": "session.start", "shard": c.Shard, "source": c.Source, "session_id": c.ID, "actions_per_day": c.ActionsPerDay, "cooldown_seconds": c.Cooldown.Seconds(),
	}); asked {
		return err
	}
	rec, d, err := c.recorder(e)
	if err != nil {
		return err
	}
	id, _, err := rec.Start(session.Options{ID: c.ID, Limits: session.Limits{ActionsPerDay: c.ActionsPerDay, Cooldown: c.Cooldown}, Details: d})
	if err == nil {
		e.Printf("%s\n", id)
	}
	return err
}

type sessionActCmd struct {
	Session string  `arg:"" help:"The session's ID."`
	Action  string  `arg:"" help:"The name of the tool or action."`
	Args    *string `arg:"" optional:"" help:"JSON, or other text, which is stored as a string. - reads it from stdin."`
	recordFlags
	watchFlag
}

func (c *sessionActCmd) Help() string {
	return "Past one of the session's limits, or against the policy, the intent is recorded as stopped, no ID is printed, and the exit code is 1."
}

func (c *sessionActCmd) Run(e *env) error {
	c.recordFlags.mode = c.watchFlag.mode()
	return c.record(e, request{"op": "session.act", "session_id": c.Session, "action": c.Action}, "args", c.Args, func(rec *govern.Sessions, args json.RawMessage, d session.Details) (objects.ID, error) {
		return rec.Act(c.Session, session.Intent{Action: c.Action, Args: args, Details: d}, args)
	})
}

type sessionConfirmCmd struct {
	Intent  string  `arg:"" help:"The intent's ID, or another REV."`
	Result  *string `arg:"" optional:"" help:"JSON, or other text, which is stored as a string. - reads it from stdin."`
	Outcome string  `placeholder:"OUTCOME" help:"ok (the default), tool_error, protocol_error, denied, cancelled, paused or unknown. Only paused may be followed by another result."`
	recordFlags
}

func (c *sessionConfirmCmd) Run(e *env) error {
	return c.record(e, request{"op": "session.confirm", "intent": c.Intent, "outcome": c.Outcome}, "result", c.Result, func(rec *govern.Sessions, value json.RawMessage, d session.Details) (objects.ID, error) {
		return rec.Confirm(c.Intent, session.Result{Outcome: session.Outcome(c.Outcome), Value: value, Details: d})
	})
}

type sessionSnapshotCmd struct {
	Session string `arg:"" help:"The session's ID."`
	State   string `arg:"" help:"JSON, or other text, which is stored as a string. - reads it from stdin."`
	recordFlags
}

func (c *sessionSnapshotCmd) Run(e *env) error {
	return c.record(e, request{"op": "session.snapshot", "session_id": c.Session}, "content", &c.State, func(rec *govern.Sessions, state json.RawMessage, d session.Details) (objects.ID, error) {
		return rec.Snapshot(c.Session, state, d)
	})
}

type sessionEndCmd struct {
	Session string `arg:"" help:"The session's ID."`
	recordFlags
}

func (c *sessionEndCmd) Run(e *env) error {
	return c.record(e, request{"op": "session.end", "session_id": c.Session}, "", nil, func(rec *govern.Sessions, _ json.RawMessage, d session.Details) (objects.ID, error) {
		return rec.End(c.Session, d)
	})
}

type sessionListCmd struct {
	Shard    string `placeholder:"SHARD" help:"Only this shard. Default: all."`
	MaxCount *uint  `short:"n" placeholder:"N" help:"Only the latest N."`
	filterFlags
	fleetFlags
	JSON bool `help:"Print JSON."`
	cli.Paging
}

func (c *sessionListCmd) Help() string {
	return "The filters keep the sessions that have such an entry, and their counts stay whole. A title is the start of the first prompt, or the command of a lone run."
}

func (c *sessionListCmd) Run(e *env) error {
	limit := 1<<31 - 1
	if c.MaxCount != nil {
		limit = int(min(*c.MaxCount, uint(limit)))
	}
	if c.many() {
		f, err := c.findFiltered(e, &c.filterFlags, c.Shard)
		if err != nil {
			return err
		}
		sessions, outcome, err := f.Sessions(e.Context(), c.Shard, limit, c.perRepository(e, c.Shard))
		if err == nil {
			err = c.writer(e)(sessions, false)
		}
		return e.concludeFleet(outcome, err)
	}
	defer e.noteOwnBacklog()
	r, err := e.reader()
	if err != nil {
		return err
	}
	filter, err := c.filter(e, r, c.Shard)
	if err != nil {
		return err
	}
	if c.Shard == "" {
		if err := e.notePruned(r); err != nil {
			return err
		}
	}
	var doubts view.Doubts
	listing, write := index.Listing{Shard: c.Shard, Limit: limit, Having: []index.Filter{filter}}, c.writer(e)
	if limit == 0 {
		return write(nil, false)
	}
	return cmp.Or(index.Building(r).SessionPages(e.Context(), listing, &doubts, write), doubts.Err())
}

// writer returns what prints each page of sessions.
func (c *sessionListCmd) writer(e *env) func(page []*trail.Session, more bool) error {
	if !c.JSON {
		return (&show.SessionTable{W: e, Palette: e.Colours(), Width: cli.WidthOf(e.Stdout)}).Page
	}
	var list show.SessionsJSON
	return func(page []*trail.Session, more bool) error {
		return e.Stream(func(w *bufio.Writer) error { return list.Page(w, page, more) })
	}
}
