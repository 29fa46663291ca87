package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/agent/record"
	"github.com/dsmlog/dsm/internal/agent/record/spool"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/cli"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/in/client"
	"github.com/dsmlog/dsm/internal/out/show"
)

type flushCmd struct {
	Wait  time.Duration `placeholder:"DURATION" help:"Keep trying for this long, as in 30s or 2m."`
	Drop  bool          `help:"Give up the events that cannot be written, and count them in a gap."`
	Adopt bool          `help:"With a collector: also deliver, as this token's agent, what was spooled with no token or one that it never took."`
	serverFlags
}

func (c *flushCmd) Help() string {
	return "A recorder does this by itself at its next event. Each event is signed by the key that would have signed it. Exits 1 if some are left."
}

func (c *flushCmd) Run(e *env) error {
	if to, err := c.collector(e, "", false); err != nil {
		return err
	} else if to != nil {
		return c.send(e, to)
	} else if c.Adopt {
		return fault.Invalid("--adopt goes with --server or %s", client.ServerVariable)
	}
	dir, err := store.Discover(e.DataDir)
	if dir == "" {
		return err
	}
	before, err := record.Waiting(dir)
	if err != nil {
		return err
	} else if before.Events+before.Lost == 0 {
		_, err = e.open() // a mistyped path must not pass for an empty spool
		return err
	}
	err = record.Flush(e.Context(), dir, record.FlushOptions{Store: e.storeOptions(""), Wait: c.Wait, Drop: c.Drop})
	left, _ := record.Waiting(dir) // the first error is the one to tell
	return e.reportFlush(before, left, err)
}

func (c *flushCmd) send(e *env, to *client.Client) error {
	if c.Adopt {
		to.Adopt()
	}
	// The answer says whose the token is, and so which earlier tokens' events it may deliver.
	_, unreached := to.Greet(e.Context(), "")
	before, err := to.Waiting()
	if others, _ := to.Stranded(); others.Events+others.Lost > 0 {
		e.Notef("note: left for another token: %s", backlogText(others))
	}
	if nobodys, _ := to.Unclaimed(); nobodys.Events+nobodys.Lost > 0 && unreached == nil {
		e.Notef("hint: %s came with no token that the collector knows; to deliver them as this agent's, add --adopt", backlogText(nobodys))
	}
	if err != nil || before.Events+before.Lost == 0 {
		return cmp.Or(err, unreached) // a mistyped token must not pass for an empty spool
	}
	err = to.Flush(e.Context(), record.FlushOptions{Wait: c.Wait, Drop: c.Drop})
	left, _ := to.Waiting()
	return e.reportFlush(before, left, err)
}

func (e *env) reportFlush(before, left spool.Backlog, err error) error {
	if err == nil {
		e.Notef("flushed %s; any that the trail had already counted once", backlogText(before))
		return nil
	}
	e.PrintError(fmt.Errorf("%s left: %w", backlogText(left), err))
	return cli.ErrFailed
}

func backlogText(b spool.Backlog) string {
	waiting, lost := text.Count(b.Events, "event", "events"), "a gap of "+text.Count(b.Lost, "lost event", "lost events")
	switch {
	case b.Lost == 0:
		return waiting
	case b.Events == 0:
		return lost
	}
	return waiting + " and " + lost
}

// noteBacklog tells a reader that the trail lacks what this machine has yet to write.
func (e *env) noteBacklog(dir string) {
	if b, err := record.Waiting(dir); err == nil && b.Events+b.Lost > 0 {
		e.Notef("note: waiting to be written since %s: %s (%s)\nhint: write what waits with: dsm flush", show.Time(b.Oldest), backlogText(b), text.Line(b.Reason))
	}
}

// noteOwnBacklog is noteBacklog for the repository that the command works on.
func (e *env) noteOwnBacklog() {
	if dir, _ := store.Discover(e.DataDir); dir != "" {
		e.noteBacklog(dir)
	}
}

// flushFirst comes before a command that closes or erases what spooled events belong to.
func (e *env) flushFirst(dir string) {
	if err := record.Flush(e.Context(), dir, record.FlushOptions{Store: e.storeOptions("")}); err != nil {
		e.noteBacklog(dir)
	}
}
