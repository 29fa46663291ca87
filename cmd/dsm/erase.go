package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/remote"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type eraseCmd struct {
	Revs    []string `arg:"" optional:"" name:"rev" help:"The entries whose bodies to destroy."`
	Shard   string   `placeholder:"SHARD" help:"The shard to pick from, with one or more of the next three."`
	Before  string   `nonempty:"" placeholder:"TIME" help:"Entries before TIME, such as 2025-01-01 or 90d."`
	Session string   `nonempty:"" placeholder:"ID" help:"Entries of this session, by its whole ID."`
	Grep    string   `nonempty:"" placeholder:"TEXT" help:"Bodies that hold this literal text. Attachments are not searched."`
	Reason  string   `placeholder:"TEXT" help:"Why. This text is kept for ever, so leave the secret out of it."`
	DryRun  bool     `short:"n" help:"Say what would be destroyed, and change nothing."`
	JSON    bool     `help:"Print JSON."`
	archiveFlag
	signerFlag
}

func (c *eraseCmd) Help() string {
	return "Prints the ID of each journal record. It needs an admin key, and rewrites the shard's archives too. " +
		"It cannot reach backups or mirrors, and exits 1 if something else that should have gone remains. See docs/lifecycle.md."
}

func (c *eraseCmd) Run(e *env) (err error) {
	options := seal.EraseOptions{Revs: c.Revs, Shard: c.Shard, Session: c.Session, Grep: c.Grep, Archives: c.Archive, Reason: c.Reason, DryRun: c.DryRun}
	if c.Before != "" {
		if options.Before, err = input.StartOf(c.Before, time.Now()); err != nil {
			return fmt.Errorf("--before: %w", err)
		}
	}
	s, err := e.openAs(c.As)
	if err != nil {
		return err
	}
	if c.DryRun {
		e.noteBacklog(s.Dir())
	} else {
		e.flushFirst(s.Dir())
	}
	erasure, err := seal.Erase(e.Context(), (*repo.Repo)(s), options)
	switch {
	case erasure == nil:
	case c.JSON:
		return cmp.Or(e.PrintJSON(erasure), err)
	default:
		printErasure(e, erasure)
		c.hint(e, s, erasure)
	}
	return err
}

// hint says where the user may think more is gone than is.
func (c *eraseCmd) hint(e *env, r verify.Source, erasure *seal.Erasure) {
	if erasure.Bodies == 0 {
		if hint := wholeSessionHint(e, r, c.Session, c.Shard); hint != "" {
			e.Notef("hint: %s", hint)
		}
	}
	for _, rev := range c.Revs {
		if entry, err := r.Resolve(rev); err == nil && entry.SessionID != "" && shape.IsRetold(entry.Type) {
			e.Notef("hint: other entries of a session often repeat the text; find them with: dsm erase --shard %s --grep TEXT --dry-run", text.Line(entry.Shard))
			return
		}
	}
}

// printErasure keeps stdout for the new records' IDs, unless there are none to be made.
func printErasure(e *env, erasure *seal.Erasure) {
	say, verb := e.Notef, "erased"
	if erasure.DryRun {
		say, verb = func(format string, args ...any) { e.Printf(format+"\n", args...) }, "would erase"
	}
	for _, shard := range erasure.Shards {
		for _, id := range shard.Records {
			e.PrintID(id)
		}
		if shard.Bodies == 0 {
			say("%s: no body matches that is not erased already", shard.Shard)
		} else {
			say("%s: %s %s (%s)", shard.Shard, verb, text.Count(shard.Bodies, "body", "bodies"), show.RangesText(shard.Entries))
		}
		for _, name := range shard.Quarantined {
			say("%s: %s copies and unreadable bytes in %s", shard.Shard, verb, text.Line(name))
		}
		for _, path := range shard.Rewritten {
			say("%s: %s the copies in the archive %s", shard.Shard, verb, text.Line(path))
		}
		for _, path := range shard.Archives {
			say("may still hold a copy: the archive %s", text.Line(path))
		}
	}
	for _, url := range erasure.Remotes {
		say("may still hold a copy: the remote %s, until: %s", text.Line(url), text.Line(remote.ErasureRemedy(url)))
	}
	if len(erasure.Blobs) > 0 {
		say("%s %s", verb, text.Count(len(erasure.Blobs), "attachment", "attachments"))
	}
	for _, id := range erasure.KeptBlobs {
		say("kept the attachment %s, which another entry may use", id)
	}
}
