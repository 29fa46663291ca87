package main

import (
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/base/text"
	"github.com/dsmlog/dsm/internal/engine/store"
	"github.com/dsmlog/dsm/internal/engine/upkeep"
	"github.com/dsmlog/dsm/repo"
	"github.com/dsmlog/dsm/seal"
)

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
func (f *truncationFlags) repair(e *env, change func(*store.Store, upkeep.Truncation) ([]store.Repair, error)) error {
	s, err := e.openAs(f.As)
	if err != nil {
		return err
	}
	repairs, err := change(s, upkeep.Truncation{Allow: f.AllowTruncation, Reason: f.Reason})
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
	Shard string `nonempty:"" placeholder:"SHARD" help:"Only this shard."`
	truncationFlags
}

func (c *reconcileCmd) Help() string {
	return "Without --allow-truncation it does only what loses no acknowledged entry, and exits 1 if that is not enough. " +
		"What a truncation cuts is kept under quarantine/ in the repository. See docs/recovery.md."
}

func (c *reconcileCmd) Run(e *env) error {
	return c.repair(e, func(s *store.Store, t upkeep.Truncation) ([]store.Repair, error) {
		repairs, err := upkeep.Reconcile(e.Context(), s, c.Shard, t)
		if err != nil {
			return repairs, err
		}
		rewritten, err := seal.Finish(e.Context(), (*repo.Repo)(s), c.Shard)
		for _, a := range rewritten {
			repairs = append(repairs, store.Repair{Shard: a.Shard, Action: "finished", Detail: "took erased bodies out of the archive " + a.Path})
		}
		return repairs, err
	})
}
