package store

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
)

const maxReason = 1024

// Truncation is an operator's leave to lower a pin.
type Truncation struct {
	Allow bool
	// Reason stays in the journal for ever.
	Reason string
}

func (t Truncation) check() error {
	if t.Allow && strings.TrimSpace(t.Reason) == "" {
		return fault.Invalid("a truncation needs a reason, which stays on record").WithHint("add --reason TEXT")
	}
	return checkReason(t.Reason)
}

func checkReason(reason string) error {
	if len(reason) > maxReason || !utf8.ValidString(reason) {
		return fault.Invalid("a reason must be UTF-8 text within the limit of %d bytes", maxReason)
	}
	return nil
}

// cut does the work of a journaled truncation. It can be repeated from any point.
func (s *Files) cut(r *journal.Truncation, label string) error {
	if err := s.resetPin(r.Shard, r.New, pin.Truncate, r.Reason); err != nil {
		return err
	}
	return s.cutPacks(r.Shard, r.New.Size, label)
}

// resetPin rewrites the ref and then the pin, without the pin's damaged lines.
func (s *Files) resetPin(shard string, to journal.Mark, action, reason string) error {
	for _, dir := range []string{pinsDir, refsDir} {
		if err := disk.MakeDir(s.FS, dir); err != nil {
			return err
		}
	}
	if err := refs.Replace(s.FS, shard, to.Tip); err != nil {
		return err
	}
	line := pin.Line{Size: to.Size, Tip: to.Tip, Time: s.Now(), Action: action, Reason: reason}
	return pin.Lower(s.FS, shard, line)
}

// cutPacks moves everything from seq size on to quarantine, newest first.
func (s *Files) cutPacks(shard string, size uint64, label string) error {
	defer s.relist(packDir(shard))
	l, err := s.listPacks(shard)
	if err != nil {
		return err
	}
	open, err := s.openOpenPack(shard)
	if err != nil {
		return err
	}
	if open != nil {
		if open.first != unbounded && len(l.from(open.first)) > 0 { // stale, so the closed packs hold what stays
			open.first = unbounded
		}
		if err := s.cutPack(open, size, label); err != nil {
			return err
		}
	}
	// Leftovers too, or one would come back to life once the pack around it is gone.
	all := slices.Concat(l.leftover, l.closed)
	for _, name := range slices.Backward(all) {
		if name.end < size {
			continue
		}
		p, err := s.openPackFile(name.path(), name)
		if disk.Missing(err) {
			continue
		} else if err != nil {
			return err
		}
		if err := s.cutPack(p, size, label); err != nil {
			return err
		}
	}
	return nil
}

// cutPack quarantines a pack from the block that holds seq size, and leaves what
// is before that seq as a closed pack. It closes p.
func (s *Files) cutPack(p *packFile, size uint64, label string) error {
	keep, offset := p.first < size, int64(0)
	if keep {
		head, lost, err := p.locate(size - 1)
		if err != nil || lost != nil { // more was lost since the intent, which verify will say
			p.close()
			return err
		}
		if offset = head.Offset; head.End() == size {
			offset += head.Size
		}
	}
	var err error
	if offset < p.Size() {
		name := path.Join(quarantineDir, p.shard, label+"-"+path.Base(p.path))
		err = s.quarantine(name, io.NewSectionReader(p.file, offset, p.Size()-offset))
	}
	p.close()
	switch {
	case err != nil:
		return err
	case !keep && p.isOpen():
		return disk.Remove(s.FS, p.path)
	case !keep:
		return s.removePack(p.closedPack)
	case offset == p.Size() && (p.isOpen() || p.end == size):
		return nil
	}
	if err = s.repack([]closedPack{p.closedPack}, size); errors.Is(err, fault.ErrDamaged) {
		return nil // as above
	}
	return err
}
