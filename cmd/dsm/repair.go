package main

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/out/show"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

type fsckCmd struct {
	verdictFlags
}

func (c *fsckCmd) Run(e *env) error {
	options, err := c.options(e)
	if err != nil {
		return err
	}
	s, err := e.open()
	if err != nil {
		return err
	}
	report, err := s.Fsck(e.Context(), options)
	if err != nil {
		return err
	}
	return c.conclude(e, report)
}

// truncationFlags are shared by the commands that can lower a pin.
type truncationFlags struct {
	AllowTruncation bool   `help:"Let a shard shrink. Needs an admin key, and shows in every later verdict."`
	Reason          string `placeholder:"TEXT" help:"Why it may shrink. This text is kept for ever."`
	JSON            bool   `help:"Print JSON."`
	signerFlag
}

func (f *truncationFlags) Validate() error {
	if f.AllowTruncation != (f.Reason != "") {
		return fault.Invalid("--allow-truncation and --reason go together")
	}
	return nil
}

// repair runs change and prints what it did, even if it then failed.
func (f *truncationFlags) repair(e *env, change func(*store.Store, store.Truncation) ([]store.Repair, error)) error {
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	repairs, err := change(s, store.Truncation{Allow: f.AllowTruncation, Reason: f.Reason})
	switch {
	case err != nil && len(repairs) == 0:
	case f.JSON:
		_ = e.PrintJSON(map[string]any{"repairs": append([]store.Repair{}, repairs...)}) // finish reports a failed write
	case len(repairs) == 0:
		e.Printf("Nothing to change.\n")
	default:
		for _, r := range repairs {
			e.Printf("%s\n", text.Line(r.Shard+": "+r.Action+": "+r.Detail))
		}
	}
	return err
}

type reconcileCmd struct {
	Shard *string `placeholder:"SHARD" help:"Only this shard."`
	truncationFlags
}

func (c *reconcileCmd) Help() string {
	return "Without --allow-truncation it does only what loses no acknowledged entry, and exits 1 if that is not enough. " +
		"What a truncation cuts is kept under quarantine/ in the repository. See docs/recovery.md."
}

func (c *reconcileCmd) Run(e *env) error {
	var shard string
	if c.Shard != nil {
		// An unset shell variable must not widen what is cut.
		if shard = *c.Shard; shard == "" {
			return fault.Invalid("--shard cannot be empty")
		}
	}
	return c.repair(e, func(s *store.Store, t store.Truncation) ([]store.Repair, error) {
		repairs, err := s.Reconcile(e.Context(), shard, t)
		if err != nil {
			return repairs, err
		}
		rewritten, err := seal.Finish(e.Context(), (*repo.Repo)(s), shard)
		for _, a := range rewritten {
			repairs = append(repairs, store.Repair{Shard: a.Shard, Action: "finished", Detail: "took erased bodies out of the archive " + a.Path})
		}
		return repairs, err
	})
}

type gcCmd struct {
	DropUnattached bool `help:"Also remove the blobs that no entry attaches, such as those of hash-object -w. fsck lists them."`
	Quiet          bool `short:"q" xor:"output" help:"Print nothing."`
	JSON           bool `xor:"output" help:"Print JSON."`
}

func (c *gcCmd) Help() string {
	return "gc drops no entry, and is safe to run beside writers and readers."
}

func (c *gcCmd) Run(e *env) error {
	s, err := e.open()
	if err != nil {
		return err
	}
	var progress func(done, total uint64)
	if !c.Quiet {
		progress = e.Progress("Repacking")
	}
	stats, err := s.GC(e.Context(), progress)
	if err == nil && c.DropUnattached {
		var dropped int
		dropped, err = s.DropUnattached(e.Context())
		stats.BlobsRemoved += dropped
	}
	switch {
	case err != nil || c.Quiet:
		return err
	case c.JSON:
		return e.PrintJSON(stats)
	}
	e.Printf("%s of %s before, %s of %s now\n",
		text.Count(stats.PacksBefore, "pack", "packs"), show.Size(stats.BytesBefore),
		text.Count(stats.PacksAfter, "pack", "packs"), show.Size(stats.BytesAfter))
	if stats.BlobsRemoved > 0 {
		e.Printf("removed %s\n", text.Count(stats.BlobsRemoved, "unattached blob", "unattached blobs"))
	}
	return nil
}
