package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/input"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/format/shape"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/internal/out/source"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
	"github.com/dsmlog/dsm/trust"
)

type eraseCmd struct {
	Revs              []string `arg:"" optional:"" name:"rev" help:"The entries whose bodies to destroy."`
	Subject           []string `sep:"none" placeholder:"TEXT" help:"Whatever holds this text as a whole word or address, in every shard, letter case and common encoding, with attachments and linked results. Repeatable."`
	Shard             string   `placeholder:"SHARD" help:"The shard to pick from, with one or more of the next three."`
	Before            string   `nonempty:"" placeholder:"TIME" help:"Entries before TIME, such as 2025-01-01 or 90d."`
	Session           string   `nonempty:"" placeholder:"ID" help:"Entries of this session, by its whole ID."`
	Grep              string   `nonempty:"" placeholder:"TEXT" help:"Bodies that hold this literal text. Attachments are not searched."`
	Reason            string   `placeholder:"TEXT" help:"Why. This text is kept for ever, so leave the secret out of it."`
	Certificate       string   `xor:"certified" nonempty:"" placeholder:"FILE" help:"Write a signed statement of the erasure, which dsm receipt verify checks."`
	OverrideRetention bool     `help:"Erase entries that are below their least age too, on the record. A hold still refuses."`
	SkipKept          bool     `help:"Where a hold or a least age keeps some entries, erase the others, and exit 1."`
	erasingFlags
}

func (c *eraseCmd) Help() string {
	return "Prints the ID of each journal record. It needs an admin key, and rewrites the shard's archives too. " +
		"It cannot reach backups or mirrors, and exits 1 if something else that should have gone remains. See docs/lifecycle.md."
}

func (c *eraseCmd) Run(e *env) (err error) {
	options := seal.EraseOptions{
		Revs: c.Revs, Subjects: c.Subject, Shard: c.Shard, Session: c.Session, Grep: c.Grep, Archives: c.Archive,
		OverrideRetention: c.OverrideRetention, SkipKept: c.SkipKept, Reason: c.Reason, DryRun: c.DryRun,
	}
	if c.Before != "" {
		if options.Before, err = input.StartOf(c.Before, time.Now()); err != nil {
			return fmt.Errorf("--before: %w", err)
		}
	}
	r, err := c.open(e)
	if err != nil {
		return err
	}
	var erasure *seal.Erasure
	if c.Certificate == "" {
		erasure, err = seal.Erase(e.Context(), r, options)
	} else {
		erasure, err = c.eraseCertified(e, r, options)
	}
	if err = c.conclude(e, erasure, err); erasure != nil && !c.JSON {
		c.hint(e, (*store.Store)(r), erasure)
	}
	return err
}

// hint says where the user may think more is gone than is.
func (c *eraseCmd) hint(e *env, r verify.Source, erasure *seal.Erasure) {
	if c.Grep != "" {
		e.Notef("note: --grep searched no attachment and no other shard or spelling, and took no linked result; --subject does")
	}
	if erasure.Bodies == 0 && len(erasure.Remaining) == 0 {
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

// eraseCertified erases nothing unless the certificate can be signed and its file made.
func (c *eraseCmd) eraseCertified(e *env, r *repo.Repo, options seal.EraseOptions) (erasure *seal.Erasure, remains error) {
	if _, err := (*store.Store)(r).Signer(); err != nil {
		return nil, err
	}
	// An erasure that has finished cannot be certified again.
	if info, err := os.Stat(c.Certificate); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return nil, fault.Invalid("%s exists, and may be the only certificate of an earlier erasure", c.Certificate).WithHint("name a new file")
	}
	err := source.WriteOutput(c.Certificate, func(w io.Writer) error {
		if erasure, remains = seal.Erase(e.Context(), r, options); erasure == nil {
			return remains
		}
		certificate, err := trust.Certify(r, erasure)
		if err == nil {
			_, err = w.Write(certificate)
		}
		return err
	})
	return erasure, cmp.Or(err, remains)
}

// erasingFlags are shared by the commands that destroy bodies.
type erasingFlags struct {
	DryRun bool `short:"n" xor:"certified" help:"Say what would be destroyed, and change nothing."`
	JSON   bool `help:"Print JSON."`
	archiveFlag
	signerFlag
}

func (f *erasingFlags) open(e *env) (*repo.Repo, error) {
	s, err := e.openAs(f.As)
	if err != nil {
		return nil, err
	}
	if f.DryRun {
		e.noteBacklog(s.Dir())
	} else {
		e.flushFirst(s.Dir())
	}
	return (*repo.Repo)(s), nil
}

// conclude keeps stdout for the new records' IDs, unless there are none to be made.
func (f *erasingFlags) conclude(e *env, erasure *seal.Erasure, err error) error {
	if erasure == nil {
		return err
	} else if f.JSON {
		return cmp.Or(e.PrintJSON(erasure), err)
	}
	for _, shard := range erasure.Shards {
		for _, id := range shard.Records {
			e.PrintID(id)
		}
	}
	for _, line := range show.Erasure(erasure) {
		if erasure.DryRun {
			e.Printf("%s\n", line)
		} else {
			e.Notef("%s", line)
		}
	}
	return err
}
