package chain

import (
	"errors"
	"io"
	"path"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/internal/format/seqs"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/verdict"
)

// Cut does the work of a journaled truncation. It can be repeated from any point.
func (files *Files) Cut(r *journal.Truncation, label string) error {
	if err := files.ResetPin(r.Shard, r.New, pin.Truncate, r.Reason); err != nil {
		return err
	}
	return files.CutPacks(r.Shard, r.New.Size, label)
}

// CutPacks moves everything from seq size on to quarantine, newest first.
func (files *Files) CutPacks(shard string, size uint64, label string) error {
	defer files.Relist(PackDir(shard))
	l, err := files.ListPacks(shard)
	if err != nil {
		return err
	}
	open, err := files.OpenOpenPack(shard)
	if err != nil {
		return err
	}
	if open != nil {
		if open.First != seqs.Unbounded && len(l.From(open.First)) > 0 { // stale, so the closed packs hold what stays
			open.First = seqs.Unbounded
		}
		if err := files.cutPack(open, size, label); err != nil {
			return err
		}
	}
	// Leftovers too, or one would come back to life once the pack around it is gone.
	all := slices.Concat(l.Leftover, l.Closed)
	for _, name := range slices.Backward(all) {
		if name.End < size {
			continue
		}
		p, err := files.OpenPackFile(name.Path(), name)
		if disk.Missing(err) {
			continue
		} else if err != nil {
			return err
		}
		if err := files.cutPack(p, size, label); err != nil {
			return err
		}
	}
	return files.DropStrayParts(shard, verdict.Range{First: size, Last: seqs.Unbounded})
}

// cutPack quarantines a pack from the block that holds seq size, and leaves what
// is before that seq as a closed pack. It closes p.
func (files *Files) cutPack(p *PackFile, size uint64, label string) error {
	keep, offset := p.First < size, int64(0)
	if keep {
		head, lost, err := p.locate(size - 1)
		if err != nil || lost != nil { // more was lost since the intent, which verify will say
			p.Close()
			return err
		}
		if offset = head.Offset; head.End() == size {
			offset += head.Size
		}
	}
	var err error
	if offset < p.Size() {
		name := path.Join(QuarantineDir, p.Shard, label+"-"+path.Base(p.Path))
		err = files.Quarantine(name, io.NewSectionReader(p.file, offset, p.Size()-offset))
	}
	p.Close()
	switch {
	case err != nil:
		return err
	case !keep && p.IsOpen():
		return disk.Remove(files.FS, p.Path)
	case !keep:
		return files.RemovePack(p.PackName)
	case offset == p.Size() && (p.IsOpen() || p.End == size):
		return nil
	}
	if err = files.Repack([]PackName{p.PackName}, size); errors.Is(err, fault.ErrDamaged) {
		return nil // as above
	}
	return err
}

// QuarantinePack moves a whole pack to a name in the quarantine.
func (files *Files) QuarantinePack(held PackName, name string) error {
	p, err := files.OpenPackFile(held.Path(), held)
	if err != nil {
		return err
	}
	err = files.Quarantine(name, io.NewSectionReader(p.file, 0, p.Size()))
	if p.Close(); err != nil {
		return err
	}
	return files.RemovePack(held)
}
