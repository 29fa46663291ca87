package chain

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dsmlog/dsm/internal/base/disk"
	"github.com/dsmlog/dsm/internal/base/fault"
	"github.com/dsmlog/dsm/internal/format/journal"
	"github.com/dsmlog/dsm/objects"
	"github.com/dsmlog/dsm/pin"
	"github.com/dsmlog/dsm/refs"
	"github.com/dsmlog/dsm/verdict"
)

const crlfHint = "a checkout or an editor has changed the line ends: commit the repository's " + AttributesFile +
	" (* -text) and check it out again, or change CRLF back to LF under pins/ and refs/"

// Pinned is what a shard's pin and ref say.
type Pinned struct {
	// Last is the pin's newest line.
	Last pin.Line
	ref  objects.ID
	// whole says that all of the pin was read.
	whole   bool
	missing bool
	Damage  []verdict.Finding
	// drops are the lines that lower the pin or claim a truncation.
	drops []pin.Line
}

// ReadPinned reads a shard's pin and ref. Both are read before the
// packs, so that a writer can only put the packs ahead. Unless whole is set, only
// the pin's newest line is read.
func (files *Files) ReadPinned(shard string, whole bool) (m Pinned, err error) {
	m.whole = whole
	// A ref overwritten during a read could show parts of two IDs.
	for again := m.ref; ; again = m.ref {
		if m.ref, err = refs.Read(files.FS, shard); errors.Is(err, fault.ErrDamaged) {
			break
		} else if err != nil {
			return m, err
		}
		if m.ref == again || !whole {
			break
		}
	}
	lines := pin.Lines(files.FS, shard)
	if !whole {
		lines = func(yield func(pin.Line, error) bool) { yield(pin.Last(files.FS, shard)) }
	}
	for line, err := range lines {
		switch damage, isLine := errors.AsType[*pin.DamageError](err); {
		case disk.Missing(err):
			m.missing = true
		case errors.Is(err, fault.ErrDamaged):
			f := verdict.Finding{Code: "pin_damaged", Message: err.Error(), File: pin.Path(shard), Hint: RepairHint(shard)}
			if isLine {
				f.Line = damage.Line
			}
			if isLine && damage.CRLF {
				f.Hint = crlfHint
			}
			if len(m.Damage) < 10 && (f.Hint != crlfHint || len(m.Damage) == 0) {
				m.Damage = append(m.Damage, f)
			}
		case err != nil:
			return m, err
		default:
			if whole && (line.Size < m.Last.Size || line.Action == pin.Truncate) {
				m.drops = append(m.drops, line)
			}
			m.Last = line
		}
	}
	return m, nil
}

// judge adds what the pin and the ref show to a finished check.
func (m *Pinned) judge(c *Check, cuts []journal.Cut) {
	r, file, hint := c.Result, pin.Path(c.Shard), RepairHint(c.Shard)
	if m.missing {
		r.Fail(verdict.Unpinned, verdict.Finding{Code: "pin_missing", File: file, Hint: hintFor("pin_missing", c.Shard),
			Message: "the shard has no pin, so a cut tail would not show"})
	}
	for _, f := range m.Damage {
		r.Fail(verdict.Tampered, f)
	}
	if m.missing || len(m.Damage) > 0 {
		r.PinStatus = verdict.NoPin
	}
	// A recorded truncation settles whatever came before it.
	if n := len(m.drops); n > 0 {
		drop := m.drops[n-1]
		if !slices.ContainsFunc(cuts, func(cut journal.Cut) bool { return cut.Left == journal.Mark{Size: drop.Size, Tip: drop.Tip} }) {
			r.Fail(verdict.Tampered, verdict.Finding{Code: "pin_lowered", File: file, Hint: hint,
				Message: fmt.Sprintf("the pin was lowered to %d entries, and the journal records no such truncation", drop.Size)})
		}
	}
	if c.want.From == 0 && !c.Ref.IsZero() && !c.refSeen && r.Status == verdict.OK {
		r.Fail(verdict.Tampered, refOutsideChain(c))
	}
}

func refOutsideChain(c *Check) verdict.Finding {
	return verdict.Finding{Code: "ref_outside_chain", File: refs.Path(c.Shard), Hint: hintFor("ref_outside_chain", c.Shard),
		Message: fmt.Sprintf("the ref names %s, which is not in the chain: the ref was changed, or the shard rolled back", c.Ref)}
}
