package store

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/merkle"
)

// takeAnchors copies the checkpoints, cosignatures and timestamps that the copy
// lacks, each checked against the journal that it has just taken.
func (r *receiver) takeAnchors() error {
	entries, err := disk.List(r.stage, anchorsDir)
	if err != nil {
		return err
	}
	held := map[string]bool{}
	for _, entry := range entries {
		held[path.Join(anchorsDir, entry.Name())] = true
	}
	var view *journalView
	for _, name := range r.anchors {
		if name.attached = slices.DeleteFunc(name.attached, func(file string) bool { return held[file] }); held[name.path()] && len(name.attached) == 0 {
			continue
		}
		if view == nil {
			if view, err = r.staged.journalView(); err != nil {
				return err
			}
			view.s = r.origin
		}
		if err := errors.Join(r.takeAnchor(view, name, held), r.ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) takeAnchor(view *journalView, name anchorName, held map[string]bool) error {
	a, err := view.open(name)
	if err != nil {
		return err
	}
	if len(a.Findings) > 0 {
		return r.originDamaged(fmt.Errorf("%s: %s", a.Findings[0].File, a.Findings[0].Message))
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

// peaksFile holds the roots of the perfect subtrees under a shard's last head, so
// that a fetch checks the next head without hashing the shard again. It has no
// checksum: it is used only if it gives the root that the journal has signed.
func peaksFile(shard string) string { return path.Join(cacheDir, "peaks", shard) }

// treeAt returns the tree of a head that the copy has checked, or nil.
func (r *receiver) treeAt(shard string, head journal.Claim) *merkle.Tree {
	peaks, _ := disk.ReadFile(r.base, peaksFile(shard), int64(64*hashSize))
	if tree := merkle.Resume(head.Size, peaks); tree != nil && tree.Root() == head.Root {
		return tree
	}
	return nil
}
