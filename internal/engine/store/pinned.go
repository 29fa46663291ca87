package store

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

const crlfHint = "a checkout or an editor has changed the line ends: commit the repository's " + attributesFile +
	" (* -text) and check it out again, or change CRLF back to LF under pins/ and refs/"

// pinned is what a shard's pin and ref say.
type pinned struct {
	// last is the pin's newest line.
	last pin.Line
	ref  objects.ID
	// whole says that all of the pin was read.
	whole   bool
	missing bool
	damage  []verdict.Finding
	// drops are the lines that lower the pin or claim a truncation.
	drops []pin.Line
}

// readPinned reads a shard's pin and ref. Both are read before the
// packs, so that a writer can only put the packs ahead. Unless whole is set, only
// the pin's newest line is read.
func (s *Files) readPinned(shard string, whole bool) (m pinned, err error) {
	m.whole = whole
	// A ref overwritten during a read could show parts of two IDs.
	for again := m.ref; ; again = m.ref {
		if m.ref, err = refs.Read(s.FS, shard); errors.Is(err, fault.ErrDamaged) {
			break
		} else if err != nil {
			return m, err
		}
		if m.ref == again || !whole {
			break
		}
	}
	lines := pin.Lines(s.FS, shard)
	if !whole {
		lines = func(yield func(pin.Line, error) bool) { yield(pin.Last(s.FS, shard)) }
	}
	for line, err := range lines {
		switch damage, isLine := errors.AsType[*pin.DamageError](err); {
		case disk.Missing(err):
			m.missing = true
		case errors.Is(err, fault.ErrDamaged):
			f := verdict.Finding{Code: "pin_damaged", Message: err.Error(), File: pin.Path(shard), Hint: repairHint(shard)}
			if isLine {
				f.Line = damage.Line
			}
			if isLine && damage.CRLF {
				f.Hint = crlfHint
			}
			if len(m.damage) < 10 && (f.Hint != crlfHint || len(m.damage) == 0) {
				m.damage = append(m.damage, f)
			}
		case err != nil:
			return m, err
		default:
			if whole && (line.Size < m.last.Size || line.Action == pin.Truncate) {
				m.drops = append(m.drops, line)
			}
			m.last = line
		}
	}
	return m, nil
}

// judge adds what the pin and the ref show to a finished check.
func (m *pinned) judge(c *check, cuts []journal.Cut) {
	r, file, hint := c.result, pin.Path(c.shard), repairHint(c.shard)
	if m.missing {
		r.Fail(verdict.Unpinned, verdict.Finding{Code: "pin_missing", File: file, Hint: hintFor("pin_missing", c.shard),
			Message: "the shard has no pin, so a cut tail would not show"})
	}
	for _, f := range m.damage {
		r.Fail(verdict.Tampered, f)
	}
	if m.missing || len(m.damage) > 0 {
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
	if c.want.from == 0 && !c.ref.IsZero() && !c.refSeen && r.Status == verdict.OK {
		r.Fail(verdict.Tampered, refOutsideChain(c))
	}
}

func refOutsideChain(c *check) verdict.Finding {
	return verdict.Finding{Code: "ref_outside_chain", File: refs.Path(c.shard), Hint: hintFor("ref_outside_chain", c.shard),
		Message: fmt.Sprintf("the ref names %s, which is not in the chain: the ref was changed, or the shard rolled back", c.ref)}
}
