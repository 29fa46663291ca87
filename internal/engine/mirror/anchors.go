package mirror

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/engine/chain"
	"github.com/dsmlog/dsm/internal/engine/verify"
	"github.com/dsmlog/dsm/internal/engine/view"
)

// takeAnchors copies the checkpoints, cosignatures, timestamps and rolls of them that
// the copy lacks, each checked against the journal that it has just taken.
func (r *receiver) takeAnchors() error {
	names, err := disk.Names(r.base, chain.AnchorsDir)
	if err != nil {
		return err
	}
	held, loose := map[string]bool{}, map[string]bool{}
	for _, name := range names {
		held[path.Join(chain.AnchorsDir, name)] = true
	}
	proven := r.staged.Reader().JournalOf(&view.Replayed{State: r.state})
	proven.S = r.origin
	for _, name := range r.anchors.Loose {
		loose[name.Path()] = true
		for _, file := range name.Attached {
			loose[file] = true
		}
		if name.Attached = slices.DeleteFunc(name.Attached, func(file string) bool { return held[file] }); held[name.Path()] && len(name.Attached) == 0 {
			continue
		}
		if err := r.takeAnchor(proven, name, held); err != nil {
			return err
		}
	}
	for _, roll := range r.anchors.Rolls {
		if held[roll.Path] {
			continue
		}
		if err := r.takeRoll(proven, roll, held, loose); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) checkedAnchor(proven *verify.Journal, name verify.AnchorName) (*verify.Anchor, error) {
	a, err := proven.Open(name)
	if err == nil && len(a.Findings) > 0 {
		err = r.originDamaged(fmt.Errorf("%s: %s", a.Findings[0].File, a.Findings[0].Message))
	}
	return a, errors.Join(err, r.ctx.Err())
}

func (r *receiver) takeAnchor(proven *verify.Journal, name verify.AnchorName, held map[string]bool) error {
	a, err := r.checkedAnchor(proven, name)
	if err != nil {
		return err
	}
	for _, file := range a.Files {
		if held[file.Path] {
			continue
		}
		if err := disk.WriteFile(r.stage, file.Path, file.Data); err != nil {
			return err
		}
		r.result.Anchors++
	}
	return nil
}

// takeRoll gives up the copy's own files for a roll that has the same, unless the origin still has them loose.
func (r *receiver) takeRoll(proven *verify.Journal, roll verify.RollName, held, loose map[string]bool) error {
	stored, names, err := r.origin.Unroll(roll)
	if errors.Is(err, fault.ErrDamaged) {
		return r.originDamaged(fmt.Errorf("%s: %w", roll.Path, err))
	} else if err != nil {
		return err
	}
	for _, name := range names {
		a, err := r.checkedAnchor(proven, name)
		if err != nil {
			return err
		}
		for _, file := range a.Files {
			if loose[file.Path] {
				continue
			} else if loose[file.Path] = true; !held[file.Path] {
				r.result.Anchors++
			} else if err := r.stage.Remove(file.Path); err != nil {
				return err
			}
		}
	}
	return disk.WriteFile(r.stage, roll.Path, stored)
}
